import json
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import small_catalog

import dares
from dares.shared.protocol.update import Update


class Clock:
    now = 2_000_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def solo(federation):
    """Applies each update alone, so that a test can read one device's counters."""
    return federation(plain=True, batch_size=1, episode_length=10, negatives=0)


def synced(running, **options):
    client = running.client(**options)
    client.sync()
    return client


def test_a_visit_becomes_an_episode_with_what_was_shown_and_clicked(solo):
    client = synced(solo)
    shown = client.recommend(4)
    client.recommend(candidates=shown)  # the page is drawn again
    client.record(shown[0].item)
    client.record(shown[0].item, rating=5)
    client.record(shown[1].item, clicked=False)
    client.record(next(r["item"] for r in solo.catalog if r["item"] not in {s.item for s in shown}))
    assert client.sync(wait=30).sent == 1
    client.end_visit()
    assert client.sync(wait=30).sent == 0
    assert solo.status()["arms"]["agent"] == {"steps": 5, "reward": -3, "shown": 4, "clicked": 1}
    (event,) = [e for e in client.export()["events"] if e["item"] == shown[0].item]
    assert (event["clicked"], event["rating"]) == (True, 5)
    assert event["probability"] == shown[0].probability


def test_what_is_on_screen_goes_after_an_idle_time_in_episodes_of_m_steps(solo):
    client = synced(solo, clock=(clock := Clock()), idle_seconds=60)
    client.recommend(23)
    assert client.sync(wait=30).sent == 0
    clock.now += 61
    assert client.sync(wait=30).sent == 3
    assert solo.status()["arms"]["agent"]["shown"] == 23


@pytest.mark.parametrize("already_sent", [False, True])
def test_a_late_click_still_counts(solo, already_sent):
    client = synced(solo)
    shown = client.recommend(3)
    client.end_visit()
    if already_sent:
        client.sync(wait=30)
    client.record(shown[2].item)
    client.end_visit()
    client.sync(wait=30)
    counted = solo.status()["arms"]["agent"]
    assert (counted["shown"], counted["clicked"], counted["reward"]) == (3, 1, -1)


def test_a_control_arm_is_counted_apart_inside_the_mask(federation):
    running = federation()
    clients = [synced(running, arm=arm) for arm in ("agent", "agent", "agent", "control")]
    for client in clients[:3]:
        client.record(client.recommend(2)[0].item)
    for n in range(5):
        clients[3].record(f"item-{n}", clicked=False, shown=True)
    clients[3].record("item-4")
    for client in clients:
        client.end_visit()
        client.sync()
    assert clients[0].settle(30)
    arms = running.status()["arms"]
    assert (arms["agent"]["shown"], arms["agent"]["clicked"]) == (6, 3)
    assert (arms["control"]["shown"], arms["control"]["clicked"]) == (5, 1)


def test_each_click_is_sent_once_whatever_the_server_asks(federation):
    running = federation(plain=True, batch_size=1, passes=5)
    client = running.reader()
    assert client.sync(wait=30).sent == 1
    assert client.import_history(client.export()["events"]) == 0
    assert client.sync(wait=30).sent == 0
    assert running.reader(max_passes=3).sync(wait=30).sent == 3


def test_three_interactions_send_nothing_and_still_get_recommendations(federation):
    running = federation(preset="paper", batch_size=1, passes=1)
    assert running.reader(clicks=4).sync(wait=30).sent == 1
    few = running.reader(clicks=3)
    assert few.sync(wait=30).sent == 0
    assert (len(few.recommend(shown=False)), few.recommend(shown=False).fallback) == (10, None)
    few.record("item-59")
    few.end_visit()
    assert few.sync(wait=30).sent == 1


@pytest.mark.parametrize("settings", [{}, {"preset": "paper", "batch_size": 1, "passes": 1}])
def test_nothing_personal_is_in_what_a_client_sends(federation, settings):
    running = federation(catalog=small_catalog(prefix="zebrafish"), **settings)
    requests = []
    running.http.event_hooks["request"].append(requests.append)
    profile, clock = {"age": 43.21, "town": "Quexbury"}, Clock()
    store = running.folder / "user-8675309.db"
    client = synced(running, http=running.http, profile=profile, store=store, clock=clock)
    for shown in client.recommend(6, context={"screen": "smartfridge"}):
        client.record(shown.item, rating=4.321)
    client.end_visit()
    assert client.sync().sent == 1

    wire = b"".join(r.url.raw_path + repr(r.headers.raw).encode() + r.content for r in requests)
    secrets = [word.encode() for word in ("zebrafish", "Quexbury", "smartfridge", "8675309")]
    secrets += [struct.pack("<d", number) for number in (43.21, 4.321, clock.now)]
    assert not [secret for secret in [*secrets, b"43.21", b"2000000000"] if secret in wire]
    (body,) = [r.content for r in requests if r.content]
    header = json.loads(body[8 : 8 + int.from_bytes(body[:8], "little")])
    assert set(header) - {"proof"} == {"__metadata__", "gradient", "counters", "envelope"}
    assert set(header["__metadata__"]) == {"id", "version", "step", "terms"}
    if not settings:  # masked numbers are spread evenly, whatever the gradient
        assert Update.from_bytes(body).payload.gradient.std() == pytest.approx(
            2**32 / 12**0.5, 0.02
        )


def test_without_consent_there_are_recommendations_and_no_updates(solo):
    solo.train()
    client = solo.reader(store=solo.folder / "kept.db", contribute=False)
    assert client.sync(wait=30).sent == 0
    client.record(client.recommend()[0].item)
    client.end_visit()
    reopened = solo.client(store=solo.folder / "kept.db")
    assert not reopened.contribute
    reopened.contribute = True
    assert reopened.sync(wait=30).sent == 0  # consent does not reach back
    assert reopened.recommend().fallback is None


def test_export_moves_a_history_and_erase_leaves_no_trace(solo):
    client = synced(solo, store=solo.folder / "person" / "history.db", profile={"town": "Quexbury"})
    client.import_history([{"item": "a-secret-item", "time": "2026-01-01T10:00", "rating": 4}])
    client.record("item-3", context={"screen": "smartfridge"})
    exported = json.loads(json.dumps(client.export()))
    assert exported["profile"] == {"town": "Quexbury"}
    other = solo.client()
    assert other.import_history(exported["events"]) == 2
    kept = ("item", "time", "clicked", "rating", "context")
    for before, after in zip(exported["events"], other.export()["events"], strict=True):
        assert [before[name] for name in kept] == [after[name] for name in kept]

    client.erase()
    assert client.export() == {
        "profile": {},
        "contribute": True,
        "arm": "agent",
        "hidden": [],
        "events": [],
    }
    for path in (solo.folder / "person").iterdir():
        assert path.stat().st_mode & 0o077 == 0
        assert not any(word in path.read_bytes() for word in (b"secret", b"Quexb", b"smartfr"))
    assert len(client.recommend()) == 10


def test_threads_and_clients_on_one_store_lose_and_repeat_nothing(solo):
    unlimited = {"daily_updates": None, "daily_bytes": None}
    clients = [synced(solo, store=solo.folder / "shared.db", **unlimited) for _ in range(2)]

    def use(worker):
        for n in range(15):
            clients[worker % 2].record(f"item-{15 * worker + n}")
            clients[worker % 2].sync()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(use, range(4)))
    clients[0].end_visit()
    clients[0].sync(wait=30)
    assert len(clients[1].export()["events"]) == 60
    assert solo.status()["arms"]["agent"]["steps"] == 60


def test_a_killed_process_loses_no_history_and_imports_no_server_library(solo):
    store = solo.folder / "shared.db"
    script = f"""
import sys, dares
client = dares.Client("http://127.0.0.1:1", {str(store)!r})
client.recommend()
print(sorted({{"fastapi", "redis", "duckdb", "pandas", "scipy", "matplotlib"}} & set(sys.modules)))
for n in range(10**9):
    client.record(n)
    print(n, flush=True)
"""
    here = synced(solo, store=store)
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout.readline() == "[]\n"
        for n in range(50):
            child.stdout.readline()
            here.record(f"item-{n}")
        child.kill()
        confirmed = 50 + len(child.stdout.readlines())
    recorded = {event["item"] for event in here.export()["events"]}
    assert recorded >= {*map(str, range(confirmed)), *(f"item-{n}" for n in range(50))}


def test_imported_history_is_split_into_visits_as_in_virtual_time(federation):
    client = federation(visit_gap=100).client()
    client.import_history({"item": f"item-{n}", "time": t} for n, t in enumerate([0, 50, 500, 999]))
    assert client.sync(limit=0).waiting == 3


def test_reading_time_grows_within_a_visit_and_is_exported(tmp_path):
    with dares.Client("http://127.0.0.1:1", tmp_path / "a.db") as client:
        for seconds in (None, 12, 42, 3, None):
            client.record("a", seconds=seconds)
        with pytest.raises(dares.DataError, match="seconds"):
            client.record("a", seconds=-1)
        events = client.export()["events"]
    assert [(event["item"], event["seconds"]) for event in events] == [("a", 42)]
    with dares.Client("http://127.0.0.1:1", tmp_path / "b.db") as client:
        client.import_history(events)
        assert client.export()["events"][0]["seconds"] == 42
