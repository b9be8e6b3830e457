"""When a device sends, and what it does about faults. Each scenario runs against both clients."""

import time

import httpx
import numpy as np
import pytest
from rig.gateway import passing
from rig.sites import ALONE, click, items, node, site, solo

import dares
from dares.client.sending.rules import MAX_OUTSTANDING
from dares.shared.io.parsing import pack, unpack
from dares.shared.protocol.update import Update
from dares.shared.times import DAY, HOUR

__all__ = ["node", "site", "solo"]


def test_a_reader_who_opens_one_article_and_leaves_has_contributed(site):
    news = site()
    for number in range(4):
        assert click(reader := news.client(), number, wait=0).sent == 1
    assert reader.settle(30)
    assert (news.running.status()["step"], news.running.status()["arms"]["agent"]["steps"]) == (
        1,
        4,
    )


def test_the_list_on_screen_is_not_sent_as_skips_before_it_is_clicked(solo):
    client = solo.client()
    client.sync()
    client.record((first := client.recommend(3))[0])
    second = client.recommend(4, exclude=first)
    client.sync(30)
    assert solo.counted() == {"steps": 3, "reward": -1, "shown": 3, "clicked": 1}
    client.record(second[1])
    client.recommend(2, exclude=[*first, *second])
    client.sync(30)
    client.end_visit()
    client.sync(30)
    assert solo.steps() == [3, 4, 2]
    assert solo.counted() == {"steps": 9, "reward": -5, "shown": 9, "clicked": 2}


def test_a_second_click_does_not_wait_for_the_batch_of_the_first(site):
    news = site()
    client = news.client()
    assert [click(client, number, wait=0).sent for number in (1, 2)] == [1, 1]
    for _ in range(6):  # three others for each, since a batch takes one update of a device
        news.reader().sync()
    assert client.settle(30)
    assert news.running.status()["arms"]["agent"]["steps"] == 2


def test_clicks_gather_while_the_outbox_is_full(site):
    client = (slow := site(plain=True, batch_size=MAX_OUTSTANDING + 1)).client()
    assert click(client, *range(MAX_OUTSTANDING + 3), wait=0)[1:] == (0, 1, True)
    slow.running.reader().sync(30)
    assert client.sync()[1:] == (1, 0, True)
    assert slow.steps() == [1] * MAX_OUTSTANDING + [3]


def test_clicks_gather_at_the_daily_limit_and_the_report_says_why(solo):
    client = solo.client(daily_updates=2, idle_seconds=2 * DAY)
    report = click(client, *range(5))
    assert (report[1:], report.held) == ((0, 0, False), "daily limit")
    assert "held='daily limit'" in repr(report)
    solo.now += DAY
    assert client.sync(30).held is None
    assert solo.steps() == [1, 1, 3]


@pytest.mark.parametrize("updates", [0.5, 3.5])
def test_bytes_are_limited_but_one_update_always_goes(site, updates):
    solo = site(**ALONE, width=16, slots=512)
    click(solo.client(), 0)
    click(solo.client(daily_bytes=int(updates * len(solo.uploads[0]))), *range(6))
    assert len(solo.uploads) == 1 + max(1, int(updates))


def test_an_import_goes_one_at_a_time_and_a_click_passes_it(site):
    client = (slow := site(plain=True, batch_size=8)).client()
    client.import_history(f"item-{n}" for n in range(50))
    assert [client.sync()[1:3] for _ in range(2)] == [(1, 4), (0, 4)]
    assert click(client, 55, wait=0)[1:3] == (1, 4)
    assert slow.steps() == [10, 1]


def test_an_import_leaves_a_third_of_the_limit_and_a_loop_over_it_ends(solo):
    client = solo.client(daily_updates=3)
    client.import_history(f"item-{n}" for n in range(40))
    while (report := client.sync(30, limit=1)).waiting:
        pass
    assert (report.held, click(client, 55).sent) == ("daily limit", 1)
    solo.now += DAY
    assert client.sync(30).held is None
    assert solo.steps() == [10, 10, 1, 10, 10]


def test_a_budget_is_not_spent_on_single_clicks(site):
    client = site(epsilon=4, contributions=2).client()
    assert click(client, 1, 2, 3, wait=0)[1:] == (0, 0, False)
    for number, sent in (4, 1), (5, 0), (6, 0):  # and one at a time, so that none is overspent
        client.record(f"item-{number}")
        client.end_visit()
        assert client.sync().sent == sent


def test_a_visit_that_is_not_asked_is_never_sent_and_does_not_pile_up(solo):
    client = solo.client()
    solo.share = "0"
    report = click(client, 1)
    assert (report[1:], report.held) == ((0, 0, False), "not asked")
    solo.share = "1"
    click(client, 2)
    client.end_visit()
    client.sync(30)
    assert (solo.uploads, client.sync().waiting) == ([], 0)
    click(client, 3)
    solo.share = "0"
    click(client, 4)
    assert solo.steps() == [1, 1]
    assert len(client.export()["events"]) == 4


def test_an_import_waits_for_an_hour_in_which_the_device_is_asked(solo):
    client = solo.client()
    client.import_history(["item-1", "item-2"])
    for solo.share in "01":
        report = client.sync(30)
        assert (report[1:], report.held) == ((0, 0, False), "not asked")
    solo.now += HOUR
    assert client.sync(30).sent == 1


def test_a_budget_that_is_spent_ends_the_sending(site):
    news = site(epsilon=4, contributions=1)
    client = news.client()
    for number, sent in (1, 1), (2, 0):
        client.record(*items(number))
        client.end_visit()
        assert client.sync()[1:3] == (sent, 0)
        for _ in range(3 * sent):
            news.running.reader().sync()
        assert client.settle(30)


def test_clicks_gather_while_the_server_is_away_and_only_real_uploads_count(solo):
    client = solo.synced(daily_updates=2)

    def leave(request, send):
        solo.stop()
        return send()

    solo.meddle = leave
    for number in range(4):
        with pytest.raises(dares.ServiceError, match="cannot reach"):
            click(client, number)
        assert len(client.recommend(shown=False)) == 10
    solo.meddle = passing
    solo.start()
    assert client.sync(30).sent == 2
    assert solo.steps() == [1, 3]


@pytest.mark.parametrize("status", [409, 503])
def test_refused_attempts_count_against_the_limit(solo, status):
    client = solo.client(daily_updates=2)
    solo.refuse_uploads(status)
    assert [click(client, n).held for n in range(3)] == ["daily limit"] * 3
    assert len(solo.uploads) == 2
    solo.meddle, solo.now = passing, solo.now + DAY
    client.sync(30)
    assert solo.counted()["steps"] == 3


def test_a_retry_sends_the_same_bytes_and_counts_once(site):
    solo = site(**ALONE, max_staleness=1)
    solo.on_upload(lambda request, send: send() and None)
    with pytest.raises(dares.ServiceError, match="cannot reach"):
        solo.reader("person").sync()
    assert len(solo.uploads) == 3
    solo.running.train(batches=3)  # by now the update is too old to be admitted anew
    solo.meddle = passing
    assert solo.client("person").sync(wait=30)[1:] == (1, 0, False)
    assert (len(set(solo.uploads)), solo.running.status()["accepted"]) == (1, 4)


def test_a_stale_update_is_computed_again(site):
    solo = site(**ALONE, max_staleness=1)

    def dawdle(request, send):
        solo.running.train(batches=2 if len(solo.uploads) == 1 else 0)
        return send()

    solo.on_upload(dawdle)
    assert solo.reader().sync(wait=30) == (3, 1, 0, False)
    assert len(set(solo.uploads)) == 2


def test_an_update_that_was_altered_on_its_way_is_computed_again(site):
    news = site()

    def alter(request, send):
        body = request.content[:-5] + bytes(5) if len(news.uploads) == 1 else request.content
        return news.running.request("POST", "/v1/updates", content=body)

    news.on_upload(alter)
    assert click(news.client(), 1, wait=0)[1:] == (1, 0, True)
    assert len(set(news.uploads)) == 2


def test_an_update_that_the_server_cannot_read_is_an_error_and_is_made_anew(solo):
    solo.refuse_uploads(422)
    with pytest.raises(dares.ServiceError, match="refused an update"):
        click(client := solo.client(), 1)
    solo.meddle = passing
    assert (client.sync(30).sent, len(set(solo.uploads)), solo.counted()["steps"]) == (1, 2, 1)


def test_an_episode_is_not_sent_again_once_the_keyholder_could_have_forgotten_it(solo):
    solo.refuse_uploads(409)
    client = solo.reader()
    assert client.sync()[1:3] == (0, 1)
    solo.ahead = 2 * DAY
    report = client.sync()
    assert (report[1:3], report.discarded, len(solo.uploads)) == ((0, 0), ("expired",), 3)


def test_a_server_that_asks_for_a_pause_gets_it(solo):
    times = []

    def busy_once(request, send):
        times.append(time.monotonic())
        return httpx.Response(429, headers={"Retry-After": "1"}) if len(times) == 1 else send()

    solo.on_upload(busy_once)
    assert click(client := solo.client(), 1).sent == 1
    assert times[1] - times[0] >= 0.99
    solo.refuse_uploads(429, {"Retry-After": "600"})
    assert click(client, 2)[1:] == (0, 1, True)
    assert (client.settle(), len(solo.uploads)) == (False, 3)


def test_a_bad_download_is_dropped_whole(solo):
    solo.running.train()
    client = solo.synced(explore=0)
    before = client.recommend(shown=False)
    solo.running.train()
    solo.running.request("PATCH", "/v1/catalog", json={"items": [{"item": "new"}]})
    for spoiled in "/v1/model", "/v1/catalog":
        page = httpx.Response(200, text="<html>Sign in to the network</html>")
        solo.meddle = lambda r, send, path=spoiled, page=page: (
            page if r.url.path == path else send()
        )
        with pytest.raises(dares.ProtocolError):
            client.sync()
        assert client.recommend(shown=False) == before
    solo.meddle = passing
    assert (client.sync().version, client.item("new")) == (2, {"item": "new"})
    assert solo.requests[-1].url.params["since"] == "1"


def test_a_batch_size_that_is_lowered_later_is_refused(site):
    news = site(policy={"min_batch_size": 2})
    (reader := news.reader()).sync(limit=0)
    news.running.host.stop()
    news.running.start_server(batch_size=2)
    with pytest.raises(dares.PrivacyError, match="batches of 2"):
        reader.sync()
    assert (news.uploads, len(reader.recommend(3))) == ([], 3)


def test_short_episodes_cut_under_noise_are_not_sent_without_it(site):
    noised, usual = site(epsilon=4, episode_length=2), site(episode_length=80)
    reader = noised.reader("person", max_epsilon=4, weak_episodes=False)
    assert reader.sync(limit=0).waiting == 3
    assert usual.client("person", weak_episodes=False).sync()[1:3] == (0, 0)


def test_equally_seeded_clients_explore_alike_and_add_different_noise(site):
    solo, shown = site(plain=True, batch_size=8, dropout=0, policy_weight=0), []
    for _ in range(2):
        click(twin := solo.client(seed=0, explore=1), 1, wait=0)
        click(twin, 2, wait=0)
        shown.append([each.item for each in twin.recommend()])
    gradients = [Update.from_bytes(body).payload.gradient for body in solo.uploads]
    assert shown[0] == shown[1]
    assert not np.array_equal(gradients[1], gradients[3])


@pytest.mark.parametrize(
    ("server", "client", "words"),
    [
        ({"plain": True}, {"plain": False}, "plain.{1,2}true"),
        ({}, {"min_batch_size": 5}, "min_?batch_?size.{1,2}5"),
        ({}, {"max_epsilon": 3}, "budget is none"),
        ({"epsilon": 4}, {"max_epsilon": 3}, "max_?epsilon.{1,2}3"),
        ({"epsilon": 1, "delta": 0.01}, {"max_epsilon": 3}, "delta"),
        ({}, {"keyholder": None}, "public key"),
        ({}, {"weak_episodes": False}, "episode_length to"),
    ],
)
def test_nothing_is_sent_on_weaker_terms(site, server, client, words):
    reader = (news := site(**server)).reader(**client)
    with pytest.raises(dares.PrivacyError, match=f"(?i){words}"):
        reader.sync()
    assert (news.uploads, len(reader.recommend(3))) == ([], 3)


@pytest.mark.parametrize(
    ("field", "later"), [('"format":3', '"format":4'), ('"terms":{', '"terms":{"witness":2,')]
)
def test_a_later_release_gets_nothing_and_the_episode_is_kept(solo, field, later):
    def upgraded(request, send):
        if (response := send()).status_code != 200 or request.url.path != "/v1/model":
            return response
        tensors, metadata = unpack(response.content, "the model")
        body = pack(tensors, {"dares": metadata["dares"].replace(field, later)})
        stamp = {"X-Dares-Catalog": response.headers["X-Dares-Catalog"]}
        return httpx.Response(200, content=body, headers=stamp)

    solo.meddle = upgraded
    with pytest.raises(dares.UpgradeError):
        solo.reader("person").sync()
    assert (solo.uploads, len((client := solo.client("person")).recommend(3))) == ([], 3)
    solo.meddle = passing
    assert client.sync(30).sent == 1
