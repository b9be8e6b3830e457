"""What is fresh, and then what is read, reaches a real client's list through a masked server."""

import time

import numpy as np
import pytest

HOUR, DAY = 3600, 86_400


def articles(now, *, expiring):
    """One every three hours, newest first, and one from last month."""
    ages = {f"story-{n}": 600 + 3 * HOUR * n for n in range(60)} | {"old": 30 * DAY}
    lives = {"story-1": 60, "old": 60 * DAY}
    return [
        {"item": item, "title": item.replace("-", ""), "published": now - age}
        | ({"expires": now - age + lives.get(item, 10 * DAY)} if expiring else {})
        for item, age in ages.items()
    ]


def read(running, items):
    """Each by a new device, which syncs after its click."""
    devices = [running.client() for _ in items]
    for device, item in zip(devices, items, strict=True):
        device.sync()
        device.record(item)
        assert device.sync().sent == 1
    assert all(device.settle(30) for device in devices)


def best(running, n):
    newcomer = running.client(explore=0)
    newcomer.sync()
    return [shown.item for shown in newcomer.recommend(n)]


@pytest.mark.parametrize("expiring", [False, True], ids=["lasting", "expiring"])
def test_fresh_articles_come_first_until_an_old_one_is_suddenly_read(federation, expiring):
    running = federation(catalog=articles(time.time(), expiring=expiring), slots=16, width=8)
    assert running.status()["privacy"]["masked"]
    fresh = ["story-0", "story-2", "story-3"] if expiring else ["story-0", "story-1", "story-2"]
    assert best(running, 3) == fresh
    read(running, ["story-0"] * 4)
    assert best(running, 1) == fresh[:1]
    assert np.mean([int(item.removeprefix("story-")) for item in best(running, 5)]) < 6
    assert "old" not in best(running, 30)

    read(running, ["old"] * 8)
    assert set(best(running, 2)) == {"old", "story-0"}
    assert (running.status()["version"], running.status()["discarded"]) == (3, 0)
