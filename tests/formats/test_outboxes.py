"""Updates that were on their way when release 0.1.0 stopped. make_outboxes.py has their story."""

import json
import shutil
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from harness import Federation, eventually, small_catalog


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """This release on that one's folders, a minute later."""
    shutil.unpack_archive(Path(__file__).parent / "outboxes" / "0.1.0.zip", tmp_path)
    then, real = json.loads((tmp_path / "facts.json").read_text())["time"], time.time
    behind = real() - then - 60
    monkeypatch.setattr(time, "time", lambda: real() - behind)
    monkeypatch.setattr("harness.Keyholder.__init__.__defaults__", (time.time,))
    with ExitStack() as stack:

        def start(name):
            made = Federation(tmp_path / name, catalog=small_catalog()[:20], plain=name == "plain")
            running = stack.enter_context(closing(made))
            running.device = lambda own: running.client(
                running.folder / f"{own}.db", clock=time.time
            )
            return running

        yield start


def fill_batch(running, count):
    for _ in range(count):
        assert running.reader(clock=time.time).sync().sent == 1


def outcomes(running):
    status = running.status()
    return {"applied": status["applied"], "queued": status["queued"]} | status["discard_reasons"]


def test_an_update_in_an_outbox_is_computed_again_and_a_queued_one_is_counted(upgraded):
    running = upgraded("masked")
    eventually(lambda: running.status()["version"] == 3)  # for its terms, and for its formula
    assert outcomes(running) == {"applied": 4, "queued": 0, "other_terms": 1}
    devices = [running.device(name) for name in ("unsent", "unheard", "waiting")]
    assert [device.sync().sent for device in devices] == [1, 1, 0]
    assert outcomes(running) == {"applied": 4, "queued": 1, "other_terms": 1}
    fill_batch(running, 3)
    assert all(device.settle(30) for device in devices)
    assert outcomes(running) == {"applied": 8, "queued": 0, "other_terms": 1}


def test_no_episode_is_unmasked_twice_even_if_the_server_denies_its_receipt(upgraded):
    running = upgraded("masked")
    eventually(lambda: running.status()["version"] == 3)
    running.queue._db.run("DELETE FROM receipts")
    assert (device := running.device("unheard")).sync().sent == 1
    fill_batch(running, 3)
    assert device.settle(30)
    assert outcomes(running) == {"applied": 4, "queued": 3, "other_terms": 1, "replayed": 1}


def test_plain_updates_are_applied_as_they_are_and_then_the_model_is_upgraded(upgraded):
    running = upgraded("plain")

    def cells():
        return running.request("GET", "/v1/card").json()["terms"]["cells"]

    assert not cells()
    assert running.device("unsent").sync().sent == 1
    fill_batch(running, 2)
    eventually(cells)
    assert outcomes(running) == {"applied": 8, "queued": 0}
