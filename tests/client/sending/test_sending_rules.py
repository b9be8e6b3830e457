"""The rules of sending, as the tables that a port must match."""

import numpy as np
import pytest

from dares.client.sending import rules
from dares.client.sending.rules import DailyLimit, Draw
from dares.shared.episodes import EpisodeRules
from dares.shared.times import DAY

SECRET = bytes(range(32))


@pytest.mark.parametrize(
    ("events", "given", "ready"),
    [
        ("..x..", {}, 3),
        ("x.x", {}, 3),
        (".........", {}, 0),
        ("..x..", {"ended": True}, 5),
        ("..x..", {"reading": True}, 0),
        (".x.x.", {"reading": True}, 2),
        (".x.x.", {"reading": True, "ended": True}, 5),
        ("x.", {"budgeted": True}, 0),
        ("x.xx..", {"budgeted": True}, 3),
        ("x.", {"budgeted": True, "ended": True}, 2),
        ("x.x.", {"warmup": 2}, 0),
        ("x.x.", {"warmup": 2, "earlier": 1}, 3),
    ],
)
def test_what_is_ready(events, given, ready):
    cutting = EpisodeRules(episode_length=5, negatives=1, warmup=given.get("warmup", 0))
    flags = {name: given.get(name, False) for name in ("ended", "budgeted", "reading")}
    clicked = np.array([event == "x" for event in events])
    assert rules.ready_events(clicked, given.get("earlier", 0), cutting, **flags) == ready


@pytest.mark.parametrize(
    ("uploading", "live", "budgeted", "room"),
    [(0, 1, 0, 4), (0, 0, 0, 1), (0, 1, 1, 1), (1, 1, 0, 0)],
)
def test_room_in_the_outbox(uploading, live, budgeted, room):
    given = {"uploading": uploading, "live": live, "budgeted": budgeted}
    assert sum(rules.has_room(outstanding, **given) for outstanding in range(10)) == room


@pytest.mark.parametrize("seed", range(5))
def test_no_24_hours_exceed_the_limit(seed):
    rng, limit, sent = np.random.default_rng(seed), DailyLimit(12, 4000), []
    for now in np.cumsum(rng.exponential(1000, 600)).tolist():
        size = int(rng.integers(1, 200 * (seed + 1)))
        if rules.within_limit(sent, now, size, limit, live=rng.random() < 0.5):
            sent.append((now, size))
    days = [[size for time, size in sent if 0 <= time - start < DAY] for start, _ in sent]
    assert max(map(len, days)) <= 12
    assert max(map(sum, days)) <= 4000
    assert max(map(len, days)) == 12 or max(map(sum, days)) > 3600


def test_a_clock_that_was_far_ahead_does_not_stop_a_device():
    assert rules.within_limit([(9 * DAY, 1)], 0, 1, DailyLimit(1, None), live=True)
    assert not rules.within_limit([(60, 1)], 0, 1, DailyLimit(1, None), live=True)


@pytest.mark.parametrize("header", [None, "", "half", "nan", "inf", "-0.1", "2", "0.1, 0.2"])
def test_a_missing_or_nonsensical_share_means_everyone(header):
    assert rules.asked_share(header) == 1


def test_devices_are_asked_at_the_share_and_anew_for_each_visit():
    share, devices = rules.asked_share("2.5e-01"), [n.to_bytes(32) for n in range(200)]
    asked = np.array(
        [[rules.draw(own, "visit", n, share, None).asked for n in range(100)] for own in devices]
    )
    assert asked.mean() == pytest.approx(0.25, abs=0.01)
    assert (asked[:, 1:] & asked[:, :-1]).mean() == pytest.approx(0.25**2, abs=0.01)
    assert 0.08 < asked.mean(1).min() < asked.mean(1).max() < 0.45


@pytest.mark.parametrize("first", [0.0, 1.0])
def test_varying_the_share_within_a_visit_reveals_nothing_more(first):
    drawn = rules.draw(SECRET, "visit", 7, first, None)
    assert {rules.draw(SECRET, "visit", 7, n / 20, drawn) for n in range(21)} == {Draw(7, first)}
    assert rules.draw(SECRET, "visit", 8, 1 - first, drawn) == Draw(8, not first)


@pytest.mark.parametrize("share", [0, 0.15, 1])
def test_a_share_of_clicks_waits_and_only_the_secret_says_which(share):
    own, other = (
        np.array([rules.waits_for_read(secret, click, share) for click in range(4000)])
        for secret in (SECRET, SECRET[::-1])
    )
    assert (own.mean(), (own & other).mean()) == pytest.approx((share, share**2), abs=0.015)
