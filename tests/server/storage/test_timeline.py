"""The counts over time: what thinning keeps, and when the queue is written."""

import numpy as np
import pytest
from rig.devices import TINY
from rig.traffic import send_clicks

from dares.server.storage.queue import Commit
from dares.server.storage.timeline import (
    DAY,
    SPANS,
    TIMELINE,
    CountSample,
    extended,
    stored_samples,
    take_sample,
    thinned,
    timeline_of,
)

START = 1_800_000_123.0


def sample(time, applied, shown=0, clicked=0, noise=0.0):
    arms = {"agent": (shown, clicked)}
    return CountSample(time=time, applied=applied, discarded=0, queued=0, arms=arms, noise=noise)


@pytest.mark.parametrize("age", [300, 3000, 3 * DAY, 40 * DAY, 3000 * DAY])
def test_thinning_bounds_the_size_and_changes_no_period(age):
    ages = age * np.random.default_rng(0).random(1200) ** 6  # dense where periods are short
    every = [sample(START + age - own, n, 9 * n, n) for n, own in enumerate(sorted(ages)[::-1])]
    kept = []
    for each in every:
        kept = thinned(extended(kept, each))
        assert len(kept) <= 200
    for later in (0, 500, 2 * DAY):
        now = every[-1].model_copy(update={"time": every[-1].time + later})
        for span in (*SPANS, "all"):
            timeline = timeline_of(extended(kept, now), span, ["agent"])
            assert timeline == timeline_of(extended(every, now), span, ["agent"])
            assert len(timeline.periods) <= 62
    assert sum(period.applied for period in timeline.periods) == 1199


def test_a_period_has_only_its_own_clicks_and_noise():
    samples = [
        sample(0, 500, 90_000, 45_000, 1e6),
        sample(20, 504, 91_000, 45_100, 1e6 + 25),
        sample(40, 508, 92_000, 45_200, 2e6),
        sample(200, 508, 92_000, 45_200, 2e6),
    ]
    timeline = timeline_of(samples, "minutes", ["agent", "added later"])
    rates = [period.rates["agent"] for period in timeline.periods]
    assert [rate.ctr for rate in rates[:4]] == [None, 0.1, None, None]
    assert rates[1].margin == pytest.approx(0.021, abs=0.001)
    assert rates[2].clicked == 100
    assert timeline.updates_per_second == 0
    assert timeline_of(samples[:3], "minutes", None).updates_per_second == 8 / 40


def test_it_is_written_only_when_counts_change_and_outlives_damage(federation, backend):
    running = federation(plain=True, redis_url=backend, **TINY)
    send_clicks(running, {"item-1": 4})
    running.host.stop()
    queue = running.queue
    now = stored_samples(queue)[1][-1].time + 1000
    take_sample(queue, now)
    revision, samples = stored_samples(queue)
    assert [own.applied for own in (samples[0], samples[-1])] == [0, 4]
    take_sample(queue, now + 1000)
    assert stored_samples(queue) == (revision, samples)

    assert queue.commit(Commit(TIMELINE, revision, {TIMELINE: b"{oops"}))
    take_sample(queue, now)
    assert [own.applied for own in stored_samples(queue)[1]] == [4]


def test_a_clock_that_is_behind_loses_nothing():
    samples = thinned(extended([sample(1000, 0), sample(2000, 4)], sample(1500, 8)))
    assert [(own.time, own.applied) for own in samples] == [(1000, 0), (2000, 8)]


@pytest.mark.parametrize("began", [1000, 9000])
def test_samples_from_a_clock_that_was_fast_do_not_stop_the_timeline(began):
    samples = extended([sample(began, 0), sample(9500, 4)], sample(2000, 8))
    timeline = timeline_of(samples, "hour", None)
    assert (timeline.end, sum(period.applied for period in timeline.periods)) == (2000, 8)
