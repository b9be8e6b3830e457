import json
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import small_catalog

import dares
from dares.client.history import Event, Source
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


OPEN, END = {}, "end_visit"


@pytest.mark.parametrize(
    ("steps", "clicks"),
    [
        # A number is a pause in seconds, and a mapping the options of `record("item-1")`.
        ([OPEN, 2400, {"seconds": 2400}], [(2400, None)]),
        ([OPEN, END, {"seconds": 30}, {"seconds": 35}, {"seconds": 35}], [(35, None)]),
        ([{"seconds": 0}, 2400, {"seconds": 2300}, 2400, {"seconds": 4700}], [(4700, None)]),
        ([OPEN, "another click", 9000, {"seconds": 30}], [(30, None)]),
        ([OPEN, "shown again", {"seconds": 30}], [(30, None)]),
        ([OPEN, END, "shown again", {"seconds": 30}], [(30, None)]),
        ([OPEN, 9000, {"rating": 4}], [(None, 4)]),
        ([OPEN, 9000, {"seconds": 30, "rating": 4}], [(30, 4)]),
        # Each of these is a second read.
        ([OPEN, 9000, OPEN, {"seconds": 30}], [(None, None), (30, None)]),
        ([OPEN, 9000, {"seconds": 0}], [(None, None), (0, None)]),
        ([{"seconds": 30}, 9000, {"seconds": 45}], [(30, None), (45, None)]),
        ([{"seconds": 30}, END, {"seconds": 10}], [(30, None), (10, None)]),
        ([{"rating": 4}, 9000, {"rating": 2}], [(None, 4), (None, 2)]),
        ([OPEN, 8 * 86_400, {"seconds": 30}], [(None, None), (30, None)]),
    ],
)
def test_a_later_reading_time_or_rating_completes_its_click(tmp_path, steps, clicks):
    with dares.Client("http://127.0.0.1:1", tmp_path / "a.db", clock=(clock := Clock())) as client:
        for step in steps:
            if isinstance(step, dict):
                client.record("item-1", **step)
            elif step == END:
                client.end_visit()
            elif step == "another click":
                client.record("item-2")
            elif step == "shown again":
                shown = Event("item-1", clock.now, clicked=False, source=Source.SHOWN)
                client._events.show([shown])
            else:
                clock.now += step
        own = [e for e in client.export()["events"] if e["item"] == "item-1" and e["clicked"]]
    assert [(event["seconds"], event["rating"]) for event in own] == clicks


def test_a_time_that_follows_a_sent_click_is_not_counted_again(solo):
    client = synced(solo)
    client.record(item := client.recommend(1)[0].item)
    client.end_visit()
    assert client.sync(wait=30).sent == 1
    client.record(item, seconds=42)
    client.end_visit()
    assert client.sync(wait=30).sent == 0
    assert [event["seconds"] for event in client.export()["events"]] == [42]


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


def test_erase_leaves_no_trace_in_the_files(solo):
    client = synced(solo, store=solo.folder / "person" / "history.db", profile={"town": "Quexbury"})
    client.import_history([{"item": "a-secret-item", "time": "2026-01-01T10:00", "rating": 4}])
    client.record("item-3", context={"screen": "smartfridge"})
    assert json.loads(json.dumps(client.export()))["profile"] == {"town": "Quexbury"}
    client.erase()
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
