"""What a device remembers and counts. Each scenario runs against both clients."""

import pytest
from rig.sites import ALONE, UNLIMITED, click, items, node, site, solo

import dares
from dares.shared.times import DAY

__all__ = ["node", "site", "solo"]


def test_a_visit_becomes_an_episode_with_what_was_shown_and_clicked(solo):
    client = solo.synced()
    shown = client.recommend(4)
    client.recommend(candidates=shown)  # the page is drawn again
    client.record(shown[0].item)
    client.record(shown[0].item, rating=5)
    client.record(shown[1].item, clicked=False)
    client.record(
        next(r["item"] for r in solo.running.catalog if r["item"] not in {s.item for s in shown})
    )
    assert client.sync(wait=30).sent == 1
    client.end_visit()
    assert client.sync(wait=30).sent == 0
    assert solo.counted() == {"steps": 5, "reward": -3, "shown": 4, "clicked": 1}
    (event,) = [e for e in client.export()["events"] if e["item"] == shown[0].item]
    assert (event["clicked"], event["rating"]) == (True, 5)
    assert event["probability"] == shown[0].probability


def test_what_is_on_screen_goes_after_an_idle_time_in_episodes_of_m_steps(solo):
    client = solo.synced(idle_seconds=60)
    client.recommend(23)
    assert client.sync(wait=30).sent == 0
    solo.now += 61
    assert client.sync(wait=30).sent == 3
    assert solo.counted()["shown"] == 23


@pytest.mark.parametrize("already_sent", [False, True])
def test_a_late_click_still_counts(solo, already_sent):
    client = solo.synced()
    shown = client.recommend(3)
    client.end_visit()
    if already_sent:
        client.sync(wait=30)
    client.record(shown[2].item)
    client.end_visit()
    client.sync(wait=30)
    counted = solo.counted()
    assert (counted["shown"], counted["clicked"], counted["reward"]) == (3, 1, -1)


def test_a_control_arm_is_counted_apart_inside_the_mask(site):
    news = site()
    clients = [news.synced(arm=arm) for arm in ("agent", "agent", "agent", "control")]
    for client in clients[:3]:
        client.record(client.recommend(2)[0].item)
    for n in range(5):
        clients[3].record(f"item-{n}", clicked=False, shown=True)
    clients[3].record("item-4")
    for client in clients:
        client.end_visit()
        client.sync()
    assert clients[0].settle(30)
    arms = news.running.status()["arms"]
    assert (arms["agent"]["shown"], arms["agent"]["clicked"]) == (6, 3)
    assert (arms["control"]["shown"], arms["control"]["clicked"]) == (5, 1)


def test_each_click_is_sent_once_whatever_the_server_asks(site):
    news = site(**ALONE, passes=5)
    client = news.reader()
    assert client.sync(wait=30).sent == 1
    assert client.import_history(client.export()["events"]) == 0
    assert client.sync(wait=30).sent == 0
    assert news.reader(max_passes=3).sync(wait=30).sent == 3


def test_imported_history_is_split_into_visits_as_in_virtual_time(site):
    client = site(visit_gap=100).client()
    client.import_history({"item": f"item-{n}", "time": t} for n, t in enumerate([0, 50, 500, 999]))
    assert client.sync(limit=0).waiting == 3


def test_a_click_after_a_week_is_not_credited(solo):
    client = solo.synced()
    first, second = client.recommend(2)
    solo.now += 7 * DAY - 1
    client.record(first)
    solo.now += 2
    client.record(second)
    clicks = {e["item"]: e["source"] for e in client.export()["events"] if e["clicked"]}
    assert clicks == {first.item: "shown", second.item: "found"}


def test_a_hidden_item_is_a_skip_and_stays_away_until_it_is_let_back(solo):
    client = solo.synced("person")
    client.hide("item-3")

    def listed():
        return {each.item for each in solo.client("person").recommend(60, shown=False)}

    assert (len(listed()), "item-3" in listed(), client.export()["hidden"]) == (59, False, items(3))
    client.end_visit()
    client.sync(30)
    assert solo.counted() == {"steps": 1, "reward": 1, "shown": 0, "clicked": 0}
    client.hide("item-3", False)
    assert "item-3" in listed()


def test_a_showing_lowers_a_score_from_its_visits_end_for_a_week(solo):
    solo.running.train()
    client, free = solo.synced(explore=0, skip_penalty=3), solo.synced(explore=0)

    def penalty():
        scores = [c.recommend(candidates=items(5), shown=False)[0].score for c in (free, client)]
        return round(scores[0] - scores[1], 3)

    client.recommend(candidates=items(5))
    assert penalty() == 0
    client.end_visit()
    assert penalty() == 3
    solo.now += 7 * DAY
    assert penalty() == 0


def test_a_trial_draws_lasting_arms_by_their_shares_and_counts_only_its_own_lists(site):
    trial = site(**ALONE, arms={"agent": 1, "newest": 3})
    arms = [trial.synced(f"person-{n}", contribute=False).arm for n in range(40)]
    assert 18 < arms.count("newest") < 40
    assert [trial.client(f"person-{n}").arm for n in range(40)] == arms
    client = trial.client(f"person-{arms.index('newest')}", contribute=True)
    newest = [each.item for each in client.recommend(3, by="newest", shown=False)]
    assert [each.item for each in client.recommend(3)] == newest
    client.recommend(2, by="most_read", exclude=newest)
    client.record(newest[0])
    client.sync(30)
    assert trial.counted("newest") == {"steps": 3, "reward": -1, "shown": 3, "clicked": 1}
    groups = trial.counters()[0][-32:].reshape(16, 2).tolist()
    assert sorted(groups) == [[0, 0]] * 15 + [[3, 1]]
    client.erase()
    assert (client.arm, trial.synced(arm="agent").arm) == ("newest", "agent")


def test_what_was_shown_before_a_trial_counts_in_no_arm(solo):
    client = solo.synced()
    shown = client.recommend(3)
    solo.running.host.stop()
    solo.running.start_server(arms={"agent": 1})
    client.sync()
    client.record(shown[0])
    assert client.sync(30).sent == 1
    assert [event["arm"] for event in client.export()["events"]] == [None] * 3
    assert not solo.counters()[0].any()


def test_a_refusal_lasts_and_consent_does_not_reach_back(solo):
    solo.running.train()
    client = solo.reader("person", contribute=False)
    assert client.sync(wait=30).sent == 0
    client.record((shown := client.recommend(3))[0])
    client.end_visit()
    reopened = solo.client("person")
    assert not reopened.contribute
    reopened.contribute = True
    assert reopened.sync(wait=30).sent == 0
    assert reopened.recommend(shown=False).fallback is None
    reopened.record(shown[1])
    reopened.sync(30)
    assert solo.counted() == {"steps": 1, "reward": -1, "shown": 0, "clicked": 0}


def test_a_refusal_drops_what_is_unsent(solo):
    client = solo.reader()
    solo.refuse_uploads(429, {"Retry-After": "0"})
    assert click(client, 20).outstanding
    client.contribute = False
    client.contribute = True
    solo.requests.clear()
    assert (client.sync(30)[1:], solo.uploads) == ((0, 0, False), [])
    assert len(client.export()["events"]) == 7


def test_an_export_moves_a_history_to_the_other_client(solo):
    client = solo.synced(profile={"town": "Quexbury"})
    client.import_history([{"item": 196, "time": "2026-01-01T10:00", "rating": 4, "seconds": 9}])
    client.import_history([{"item": "a", "timestamp": 1_780_000_000_500, "clicked": False}])
    client.record("item-3", context={"screen": "phone", "unset": None})
    exported = client.export()
    assert exported["profile"] == {"town": "Quexbury"}
    assert [(e["item"], e["time"], e["context"]) for e in exported["events"]] == [
        ("196", 1_767_261_600, {}),
        ("a", 1_780_000_000.5, {}),
        ("item-3", solo.now, {"screen": "phone"}),
    ]
    imported = [e | {"source": "imported", "arm": None} for e in exported["events"]]
    for other in solo.client(), solo.running.client():
        assert [other.import_history(exported["events"]) for _ in range(2)] == [3, 0]
        assert other.export()["events"] == imported


@pytest.mark.parametrize("contribute", [True, False])
def test_erasing_leaves_only_the_choice_and_the_arm(solo, contribute):
    client = solo.reader("person", profile={"age": 34}, arm="control", contribute=contribute)
    client.sync(limit=0)
    client.hide("item-9")
    solo.client("person").erase()
    left = {"profile": {}, "contribute": contribute, "arm": "control", "hidden": [], "events": []}
    assert client.export() == left
    assert (client.sync(30)[1:], len(client.recommend(60))) == ((0, 0, False), 60)


def test_months_of_history_are_all_sent_exported_and_erased(site):
    solo = site(**ALONE, episode_length=200)
    client = solo.synced(**UNLIMITED)
    for day in range(12):
        client.record(client.recommend(candidates=items(*range(20, 60)), n=40)[0].item)
        client.record(*items(day))
        solo.now += 8 * DAY
    events = client.export()["events"]
    assert client.sync(30)[1:] == (12, 0, False)
    shown = sum(event["source"] == "shown" for event in events)
    assert (solo.counted()["shown"], solo.counted()["clicked"]) == (shown, 12) == (414, 12)
    assert (client.export()["events"], client.import_history(events)) == (events, 0)
    assert len(client.recommend(60, shown=False)) == 60 - 24
    client.erase()
    assert (client.export()["events"], client.import_history(events)) == ([], len(events))


def test_reading_time_grows_within_a_visit(solo):
    client = solo.client()
    for seconds in (None, 12, 42, 3, None):
        client.record("a", seconds=seconds)
    assert [(e["item"], e["seconds"]) for e in client.export()["events"]] == [("a", 42)]


def test_bad_input_is_refused_and_changes_nothing(solo):
    client = solo.synced()
    for call in [
        lambda: client.record(""),
        lambda: client.record("a", seconds=-1),
        lambda: client.record("a", rating="good"),
        lambda: client.record("a", clicked="yes"),
        lambda: client.record("a", context={"screen": "x" * 20_000}),
        lambda: client.hide(None),
        lambda: client.recommend(exclude="item-1"),
        lambda: client.import_history("item-1"),
        lambda: client.import_history(["a", {"item": "b", "time": "last-week"}]),
        lambda: client.import_history(["a", {"time": 3}]),
    ]:
        with pytest.raises(dares.DataError):
            call()
    for options in {"n": -1}, {"by": "best"}, {"by": "newest", "related_to": "item-1"}:
        with pytest.raises(dares.SettingsError):
            client.recommend(**options)
    assert client.export()["events"] == []
    bad = {"daily_updates": 0, "daily_bytes": 0, "explore": 2, "min_batch_size": 1, "arm": "a b"}
    for name, value in (bad | {"keyholder": "00" * 32, "identity": "me", "key": "\n\x01"}).items():
        with pytest.raises(dares.SettingsError):
            solo.client(**{name: value})
