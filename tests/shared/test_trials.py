import math

import numpy as np
import pytest
from rig.trial_site import TrialSite

from dares.shared.trials import GROUPS, ArmCounts, ClickRate, click_rate, lifts, trial_rates


def rate(ctr, margin, clicked=1000):
    return ClickRate(shown=round(clicked / ctr), clicked=clicked, ctr=ctr, margin=margin)


def test_without_noise_a_margin_is_the_binomial_one():
    found = click_rate(10_000, 500, noise=0)
    assert (found.ctr, found.margin) == (0.05, pytest.approx(1.96 * math.sqrt(0.0475 / 10_000)))
    assert click_rate(10, 0, 0).ctr == 0 and click_rate(10, 0, 0).margin > 0.1


@pytest.mark.parametrize(("shown", "clicked"), [(0, 0), (-140, 2430), (900, -30), (90_000, 3900)])
def test_what_noise_swamps_is_withheld(shown, clicked):
    assert click_rate(shown, clicked, noise=1000**2).ctr is None


def test_one_reader_who_makes_all_the_difference_wins_nothing():
    even = ArmCounts(total=(16_000, 800), groups=[(1000, 50)] * GROUPS)
    for extra, winner in [([(0, 25)] * GROUPS, "b"), ([(400, 400)] + [(0, 0)] * 15, None)]:
        groups = np.add(even.groups, extra)
        more = ArmCounts(total=groups.sum(0).tolist(), groups=groups.tolist())
        (lift,) = lifts(trial_rates({"a": even, "b": more}, 0, math.inf))
        assert lift.winner == winner and lift.lift < -0.3


def test_the_verdict_is_a_plain_sentence():
    def verdict(first, second):
        return lifts({"agent": first, "newest": second})[0].verdict

    assert verdict(rate(0.06, 0.001), rate(0.05, 0.001)).startswith(
        "agent wins: the CTR of agent is +20.0% against newest (+1"
    )
    assert verdict(rate(0.05, 0.001), rate(0.06, 0.001)).startswith("newest wins")
    assert verdict(rate(0.06, 0.008), rate(0.05, 0.008)).startswith("No winner yet")
    assert verdict(rate(0.05, 0.0004), rate(0.05, 0.0004)).startswith("No difference")
    assert "50 clicks" in verdict(rate(0.5, 0.1, clicked=20), rate(0.05, 0.001))
    assert "noise" in verdict(click_rate(5000, 300, 10**6), rate(0.05, 0.001))


def test_more_arms_widen_each_interval():
    two = {"a": rate(0.06, 0.002), "b": rate(0.05, 0.002)}
    assert lifts(two | {"c": two["b"]})[0].low < lifts(two)[0].low
    assert lifts({"a": two["a"]}) == []


@pytest.mark.parametrize(
    "site", [TrialSite(), TrialSite(readers=300), TrialSite(share=0.1), TrialSite(noise=300)]
)
def test_equal_arms_seldom_get_a_winner_however_often_one_looks(site):
    rng = np.random.default_rng(0)
    assert sum(site.first_winner(rng, 60_000, 40) is not None for _ in range(100)) <= 5


def test_a_true_lift_is_found():
    rng, site = np.random.default_rng(0), TrialSite(lift=0.2)
    found = [site.first_winner(rng, 200_000, 40) for _ in range(20)]
    assert sum(each is not None and each[0] == "a" for each in found) >= 19
