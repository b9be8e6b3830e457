"""The share of devices that is asked, against simulated traffic on a virtual clock."""

import numpy as np
import pytest

from dares.server.learning.throttle import Reading, Throttle

MOST, QUEUE, MINUTE = 32, 20_000, 60


def run(traffic, minutes, *, most=MOST, lag=120, speed=lambda _: 1000, seed=0):
    """Each second's share, arrivals and queue. `traffic(second)` is in multiples of `most`.

    A visit is asked as it starts. Half of the updates come at once, and the rest `lag` later on
    average, whatever the share has become. A full queue turns updates away uncounted.
    """
    rng, throttle, rows = np.random.default_rng(seed), Throttle(most), []
    share, accepted, queued, later = 1.0, 0, 0, traffic(0) * most / 2 * lag
    for second in range(minutes * MINUTE):
        first, due = share * traffic(second) * most / 2, later / lag
        later += first - due
        arrivals = min(int(rng.poisson(first + due)), QUEUE - queued)
        accepted, queued = accepted + arrivals, max(0, queued + arrivals - speed(second))
        share = throttle.share(Reading(second, accepted - queued, queued))
        rows.append((share, arrivals, queued))
    return np.array(rows).T


def by_minute(arrivals):
    return arrivals.reshape(-1, MINUTE).mean(1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("lag", "minutes"), [(1, 4), (120, 25)])
def test_it_converges_from_a_thousand_times_too_much_and_stays(seed, lag, minutes):
    share, arrivals, _ = run(lambda _: 1000, 120, lag=lag, seed=seed)
    assert share[3 * MINUTE :].max() < 1.5e-3
    assert by_minute(arrivals)[minutes:] == pytest.approx(MOST, rel=0.2)
    assert share[(minutes + 10) * MINUTE :] == pytest.approx(1e-3, rel=0.1)


@pytest.mark.parametrize(("most", "times"), [(32, 2), (32, 30), (1, 1000), (0.2, 10)])
def test_it_settles_at_other_rates(most, times):
    share, arrivals, _ = run(lambda _: times, 240, most=most)
    assert arrivals[120 * MINUTE :].mean() == pytest.approx(most, rel=0.15)
    assert share[120 * MINUTE :] == pytest.approx(1 / times, rel=0.25)


@pytest.mark.parametrize("start", range(100, 115, 3))
def test_a_burst_of_half_a_minute_changes_nothing(start):
    share, _, _ = run(lambda t: 30 if start <= t < start + 30 else 0.1, 10, lag=1)
    assert share.min() == 1


def test_everyone_is_asked_just_below_the_limit():
    assert run(lambda _: 0.9, 120)[0].min() == 1


@pytest.mark.parametrize("left", [0, 0.5])
def test_it_recovers_when_traffic_drops_even_to_nothing(left):
    share, _, _ = run(lambda t: 1000 if t < 40 * MINUTE else left, 60)
    assert share[40 * MINUTE] < 2e-3
    assert share[52 * MINUTE :].min() == 1


def test_it_backs_off_for_a_slow_learner_and_returns_once_that_is_fast():
    share, arrivals, queued = run(
        lambda _: 0.9, 300, speed=lambda t: 10 if t < 180 * MINUTE else 99
    )
    slow = slice(30 * MINUTE, 180 * MINUTE)
    assert queued[slow].max() < 30 * 10, "more than half a minute's work waits"
    assert 7 < arrivals[slow].mean() < 10
    assert share[240 * MINUTE :].min() == 1


def test_an_outage_is_not_taken_for_a_lull():
    throttle = Throttle(MOST, share=0.01)
    for second in range(600):
        throttle.pause()
        assert throttle.share(Reading(second, 500, 0)) == 0.01
