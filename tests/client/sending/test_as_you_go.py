"""Devices send as they go, within a daily limit, and only if they are asked."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import dares
from dares.client.sending.rules import DAY, HOUR, MAX_OUTSTANDING
from dares.shared.protocol.update import Update

SMALL = {"width": 4, "slots": 64, "units": 2, "episode_length": 10, "negatives": 0}


class Site(httpx.HTTPTransport):
    """The way to a real server, with a clock, a share to announce, and a fault for uploads."""

    def __init__(self, running):
        super().__init__(verify=False)
        self.running, self.uploads = running, []
        self.now, self.share, self.fault = 1_800_000_000.0, None, None

    def handle_request(self, request):
        if request.method == "POST":
            if isinstance(self.fault, Exception):
                raise self.fault
            self.uploads.append(request.content)
            if self.fault:
                return httpx.Response(self.fault)
        response = super().handle_request(request)
        if self.share is not None:
            response.headers["X-Dares-Share"] = self.share
        return response

    def client(self, **options):
        http = httpx.Client(transport=self)
        return self.running.client(http=http, clock=lambda: self.now, **options)

    def steps(self):
        """In each plain upload."""
        return [int(Update.from_bytes(b).payload.counters[::4].sum()) for b in self.uploads]

    def counted(self):
        return self.running.status()["arms"]["agent"]


@pytest.fixture
def site(federation):
    return lambda **settings: Site(
        federation(**SMALL | {"plain": True, "batch_size": 1} | settings)
    )


def click(client, *numbers, wait=30):
    for number in numbers:
        client.record(f"item-{number}")
        report = client.sync(wait)
    return report


def test_a_reader_who_opens_one_article_and_leaves_has_contributed(federation):
    running = federation()
    for number in range(4):
        assert click(reader := running.client(), number, wait=0).sent == 1
    assert reader.settle(30)
    assert (running.status()["step"], running.status()["arms"]["agent"]["steps"]) == (1, 4)


def test_the_list_on_screen_is_not_sent_as_skips_before_it_is_clicked(site):
    client = (solo := site()).client()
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


def test_a_second_click_does_not_wait_for_the_batch_of_the_first(federation):
    running = federation(**SMALL)
    client = running.client()
    assert [click(client, number, wait=0).sent for number in (1, 2)] == [1, 1]
    for _ in range(6):  # three others for each, since a batch takes one update of a device
        running.reader().sync()
    assert client.settle(30)
    assert running.status()["arms"]["agent"]["steps"] == 2


def test_clicks_gather_while_the_outbox_is_full(site):
    client = (slow := site(batch_size=MAX_OUTSTANDING + 1)).client()
    assert click(client, *range(MAX_OUTSTANDING + 3), wait=0)[1:] == (0, 1, True)
    slow.running.reader().sync(30)
    assert client.sync()[1:] == (1, 0, True)
    assert slow.steps() == [1] * MAX_OUTSTANDING + [3]


def test_clicks_gather_while_the_server_is_away(site):
    client = (solo := site()).client()
    solo.fault = httpx.ConnectError("no network")
    for number in range(4):
        with pytest.raises(dares.ServiceError, match="no network"):
            click(client, number)
    solo.fault = None
    assert client.sync(30).sent == 2
    assert solo.steps() == [1, 3]
    assert len(client.store.fact("uploads")) == 2, "what never left the device was counted"


def test_clicks_gather_at_the_daily_limit_and_the_report_says_why(site):
    client = (solo := site()).client(daily_updates=2, idle_seconds=2 * DAY)
    report = click(client, *range(5))
    assert (report[1:], report.held) == ((0, 0, False), "daily limit")
    assert "held='daily limit'" in repr(report)
    solo.now += DAY
    assert client.sync(30).held is None
    assert solo.steps() == [1, 1, 3]


@pytest.mark.parametrize("updates", [0.5, 3.5])
def test_bytes_are_limited_but_one_update_always_goes(site, updates):
    solo = site(width=16, slots=512)
    click(solo.client(), 0)
    click(solo.client(daily_bytes=int(updates * len(solo.uploads.pop()))), *range(6))
    assert len(solo.uploads) == max(1, int(updates))


@pytest.mark.parametrize("status", [409, 413, 503])
def test_refused_attempts_count_against_the_limit(site, status):
    client = (solo := site()).client(daily_updates=2)
    solo.fault = status
    assert [click(client, n).held for n in range(3)] == ["daily limit"] * 3
    assert len(solo.uploads) == 2
    solo.fault, solo.now = None, solo.now + DAY
    client.sync(30)
    assert solo.counted()["steps"] == 3


def test_clients_on_one_store_share_the_limit(site):
    solo = site()
    clients = [solo.client(store=solo.running.folder / "one.db", daily_updates=5) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: click(clients[n], *range(8 * n, 8 * n + 8)), range(3)))
    assert len(solo.uploads) == 5


def test_an_import_goes_one_at_a_time_and_a_click_passes_it(site):
    client = (slow := site(batch_size=8)).client()
    client.import_history(f"item-{n}" for n in range(50))
    assert [client.sync()[1:3] for _ in range(2)] == [(1, 4), (0, 4)]
    assert click(client, 55, wait=0)[1:3] == (1, 4)
    assert slow.steps() == [10, 1]


def test_an_import_leaves_a_third_of_the_limit_and_a_loop_over_it_ends(site):
    client = (solo := site()).client(daily_updates=3)
    client.import_history(f"item-{n}" for n in range(40))
    while (report := client.sync(30, limit=1)).waiting:
        pass
    assert (report.held, click(client, 55).sent) == ("daily limit", 1)
    solo.now += DAY
    assert client.sync(30).held is None
    assert solo.steps() == [10, 10, 1, 10, 10]


def test_a_budget_is_not_spent_on_single_clicks(federation):
    client = federation(epsilon=4, contributions=2, **SMALL).client()
    assert click(client, 1, 2, 3, wait=0)[1:] == (0, 0, False)
    for number, sent in (4, 1), (5, 0), (6, 0):  # and one at a time, so that none is overspent
        client.record(f"item-{number}")
        client.end_visit()
        assert client.sync().sent == sent


def test_a_warm_up_is_collected_before_anything_is_cut(federation):
    client = federation(preset="paper", batch_size=1, passes=1).client()
    assert [click(client, number).sent for number in range(5)] == [0, 0, 0, 1, 1]


def test_a_visit_that_is_not_asked_is_never_sent_and_does_not_pile_up(site):
    client = (solo := site()).client()
    solo.share = "0"
    report = click(client, 1)
    assert (report[1:], report.held) == ((0, 0, False), "not asked")
    solo.share = "1"
    click(client, 2)
    client.end_visit()
    client.sync(30)
    assert client.store.run("SELECT * FROM episodes") == solo.uploads == []
    click(client, 3)
    solo.share = "0"
    click(client, 4)
    assert solo.steps() == [1, 1]
    assert len(client.export()["events"]) == 4


def test_an_import_waits_for_an_hour_in_which_the_device_is_asked(site):
    client = (solo := site()).client()
    client.import_history(["item-1", "item-2"])
    for solo.share in "01":
        report = client.sync(30)
        assert (report[1:], report.held) == ((0, 0, False), "not asked")
    solo.now += HOUR
    assert client.sync(30).sent == 1


def test_equally_seeded_clients_explore_alike_and_add_different_noise(site):
    solo, shown = site(batch_size=8, dropout=0, policy_weight=0), []
    for _ in range(2):
        click(twin := solo.client(seed=0, explore=1), 1, wait=0)
        click(twin, 2, wait=0)
        shown.append([each.item for each in twin.recommend()])
    gradients = [Update.from_bytes(body).payload.gradient for body in solo.uploads]
    assert shown[0] == shown[1]
    assert not np.array_equal(gradients[1], gradients[3])


@pytest.mark.parametrize("agent", ["sequence", "paper"])
def test_an_episodes_seed_is_128_bits_from_secrets(federation, monkeypatch, agent):
    running, seeds = federation(agent=agent), []
    gradients = running.settings.agent.gradients

    def watched(self, weights, items, episodes):
        seeds.extend(episode.seed for episode in episodes)
        return gradients(self, weights, items, episodes)

    monkeypatch.setattr(running.settings.agent, "gradients", watched)
    monkeypatch.setattr("secrets.randbits", lambda bits: 2**bits - 1)
    assert running.reader(seed=0).sync().sent == 1
    assert seeds == [2**128 - 1]


@pytest.mark.parametrize("option", ["daily_updates", "daily_bytes"])
def test_a_limit_of_nothing_is_refused(tmp_path, option):
    with pytest.raises(dares.SettingsError, match=option):
        dares.Client("http://127.0.0.1:1", tmp_path / "store.db", **{option: 0})
