"""Wrong clocks, and a server that lies about the time. Each scenario runs against both clients."""

import time
from email.utils import formatdate

import httpx
import pytest
from harness import small_catalog
from rig.desk import vouchers_of
from rig.devices import Forger
from rig.gateway import passing
from rig.sites import ALONE, click, items, node, site, solo, system_clock

import dares
from dares.shared.privacy.envelope import unseal
from dares.shared.privacy.pine import PUBLIC_BYTES
from dares.shared.protocol.keyholder import Offer
from dares.shared.protocol.model import Card
from dares.shared.protocol.update import Update
from dares.shared.times import DAY, HOUR

__all__ = ["node", "site", "solo", "system_clock"]
YEAR = 365 * DAY
SLOW, FUTURE, EPOCH = -26 * HOUR, 72 * YEAR, DAY - time.time()


def claims(news):
    """What the keyholder reads in each upload."""
    keys, updates = news.running.keyholder.keyring.private_keys(), news.uploads
    return [
        unseal(own.envelope, own.label.id, own.proof[-PUBLIC_BYTES:], keys)[0]
        for own in map(Update.from_bytes, updates)
    ]


def history(client):
    """The items in order of time, and whether each time is about now."""
    events = client.export()["events"]
    return [e["item"] for e in events], all(abs(e["time"] - time.time()) < 60 for e in events)


def test_devices_with_wrong_clocks_train_and_list_what_is_new(site, system_clock):
    hours = {"published": time.time() - HOUR, "expires": time.time() + HOUR}
    news = site(catalog=[record | hours for record in small_catalog()])
    for number, system_clock.wrong_by in enumerate([SLOW, FUTURE, EPOCH, 3 * HOUR]):
        report = click(news.synced(f"device-{number}", clock=None), 1, wait=0)
        assert (report.sent, report.discarded) == (1, ())
        reopened = news.client(f"device-{number}", clock=None)
        assert len(reopened.recommend(shown=False)) == 10
        assert history(reopened) == (items(1), True)
    assert reopened.settle(30)
    assert news.running.status()["applied"] == 4


def test_an_answer_from_a_cache_does_not_undo_the_correction(solo, system_clock):
    system_clock.wrong_by = FUTURE
    client = solo.synced(clock=None)
    solo.ahead = -10
    client.sync()
    client.record("item-1")
    assert history(client) == (items(1), True)


def test_a_clock_that_is_put_right_offline_is_not_corrected_twice(site, system_clock):
    hours = {"published": time.time() - HOUR, "expires": time.time() + HOUR}
    news = site(**ALONE, catalog=[record | hours for record in small_catalog()])
    for system_clock.wrong_by in SLOW - 10 * YEAR, FUTURE:
        client = news.synced(clock=None)
        system_clock.wrong_by = 0
        assert len(client.recommend(shown=False)) == 10


@pytest.mark.parametrize("checked", [True, False])
def test_clicks_under_a_wrong_clock_keep_their_place(solo, system_clock, checked):
    """Unless `checked`, the store is as an earlier release left it: it has never had the time."""
    for wrong in FUTURE, EPOCH:
        client = (solo.synced if checked else solo.client)(clock=None, contribute=False)
        for number, system_clock.wrong_by in enumerate([0, wrong, 0]):
            client.record(*items(number))
        if not checked:
            client.sync()
        assert history(client) == (items(0, 1, 2), True)


def test_a_click_in_2099_does_not_change_later_lists(solo):
    solo.running.train(batches=3)
    start, lists = solo.now, []
    for wrong in 0, FUTURE:
        client = solo.synced(explore=0, contribute=False)
        for number, solo.now in enumerate([start, start + wrong]):
            client.record(*items(number))
        client.recommend(shown=False)
        solo.now = start
        client.recommend(shown=False)
        client.record("item-5")
        lists.append([(each.item, each.score) for each in client.recommend(shown=False)])
    assert lists[0] == lists[1]


def test_no_single_wrong_clock_rewrites_the_history(solo, system_clock):
    click(client := solo.synced(clock=None), 1, 2)
    for solo.ahead, system_clock.wrong_by in (
        (EPOCH, 0),
        (EPOCH, 0),
        (FUTURE, 0),
        (0, 0),
        (0, EPOCH),
    ):
        client.recommend(shown=False)
        client.sync()
        assert history(client) == (items(1, 2), True)


def test_no_lie_about_the_time_has_an_episode_unmasked_twice(site):
    news = site()
    keyholder, reader = news.running.keyholder, news.reader(clock=None, daily_updates=None)
    news.refuse_uploads(409)  # and it keeps each of them
    for news.ahead in 0, 23 * HOUR, -9 * DAY, 2 * DAY, 0:
        reader.sync()
    assert len(set(news.uploads)) == 9
    assert len({(claim.tag, claim.expires) for claim in claims(news)}) == 1

    terms = Card.model_validate_json(news.running.request("GET", "/v1/card").text).terms
    attempts = vouchers_of(map(Update.from_bytes, news.uploads), terms, keyholder)
    fates = []
    for late, name in zip([0, HOUR, 2 * DAY, 2 * DAY], attempts, strict=False):
        keyholder.clock = lambda late=late: time.time() + late
        forger = Forger(terms, news.running.public_key, clock=keyholder.clock)
        others = vouchers_of([forger.update(version=1) for _ in range(4)], terms, keyholder)
        answer = keyholder.answer(Offer(terms=terms, vouchers={name: attempts[name]} | others))
        fates.append(name in answer.verdict.members or answer.verdict.unusable[name])
    assert fates == [True, "replayed", "expired", "expired"]


def test_an_envelope_shows_no_time_that_the_server_gave_earlier(site, system_clock):
    news = site()
    news.ahead = 5 * DAY
    marked = news.synced(clock=None)
    for news.ahead, news.headers in (0, {"Date": None}), (0, {}):
        click(marked, len(news.uploads), wait=0)
    assert all(abs(claim.expires - time.time() - DAY) <= HOUR + 60 for claim in claims(news))
    assert len(news.uploads) == 2


def test_the_servers_time_renews_no_limit_no_draw_and_no_visit(solo):
    limited, unasked = solo.client(clock=None, daily_updates=1), solo.reader(clock=None)
    for days in range(3):
        solo.ahead, solo.share = 2 * days * DAY, None
        click(limited, days)
        solo.share = "1" if days else "0"
        assert click(unasked, 10 + days).held == "not asked"
    assert len(solo.uploads) == 1


def test_a_server_and_a_keyholder_that_disagree_cost_one_episode_and_say_so(site):
    news = site()
    news.ahead = -2 * DAY
    with pytest.raises(dares.ServiceError, match="server's clock or the keyholder's"):
        (reader := news.reader(clicks=30)).sync()
    news.ahead = 0
    report = reader.sync()
    assert (report.sent, report.waiting, report.discarded) == (1, 1, ("expired",))


def test_a_date_that_the_server_doubts_spoils_no_list_and_no_update(site):
    news = site(catalog=[record | {"published": time.time() - HOUR} for record in small_catalog()])
    news.ahead = -2 * DAY
    news.headers = {"X-Dares-Doubtful-Date": "1"}
    client = news.synced(clock=None)
    assert len(client.recommend(shown=False)) == 10
    report = click(client, 1, wait=0)
    assert (report.sent, report.discarded) == (1, ())


def test_a_pause_until_a_date_goes_by_the_servers_clock(solo):
    then = time.time() - YEAR
    dates = {
        "Date": formatdate(then, usegmt=True),
        "Retry-After": formatdate(then + 600, usegmt=True),
    }
    solo.on_upload(lambda request, send: httpx.Response(429, headers=dates))
    assert click(client := solo.client(), 1)[1:] == (0, 1, True)
    solo.meddle = passing
    assert (client.settle(), len(solo.uploads)) == (False, 1)
