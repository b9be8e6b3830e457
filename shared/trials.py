"""What the arms' summed counters say: click-through rates, and which arm of a trial does better.

The server sees no single reader, so each device of a trial draws one of a few groups for good.
Groups share no reader. Their spread therefore includes all that one reader's clicks have in common.
"""

import math
from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel, Field

GROUPS = 16  # in each arm
MAX_TRIAL_ARMS = 4  # a device's arm and group are six bits at most
ERROR = 0.05  # the chance that any interval of a trial ever misses its true lift
USUAL_LIFT = 0.25  # intervals are at their best for telling a lift of about this size from none
SWAMPED = 4.0  # a count under so many deviations of its noise says nothing
FEW_CLICKS = 50  # in an arm: below that, the groups' spread is no guide
SLIGHT = 0.05  # a lift that is known to be smaller either way is no clear difference


class ClickRate(BaseModel):
    """`shown` and `clicked` include any privacy noise."""

    shown: int
    clicked: int
    ctr: float | None = Field(description="Null if nothing was shown, or noise swamps the clicks.")
    margin: float | None = Field(description="Half the width of its 95% interval, at one look.")


class Lift(BaseModel):
    """How much higher the CTR of `arm` is than that of `over`: 0.2 is 20% higher."""

    arm: str
    over: str
    lift: float | None = Field(
        default=None, description="Null, with its bounds, while it is too early."
    )
    low: float | None = Field(default=None, description="95% sure, however often anyone looks.")
    high: float | None = None
    winner: str | None = None
    verdict: str = Field(description="In a sentence.")


class ArmCounts(BaseModel):
    """Pairs of shown and clicked."""

    total: tuple[int, int] = (
        0,
        0,
    )  # sent apart, since the groups' sum has `GROUPS` times the noise
    groups: list[tuple[int, int]] = [(0, 0)] * GROUPS


def click_rate(shown: int, clicked: int, noise: float, spread: float = 0.0) -> ClickRate:
    """`noise` is the variance of each count's noise, and `spread` that of clicks among readers."""
    if shown <= 0 or min(shown, clicked) < SWAMPED * math.sqrt(noise):
        return ClickRate(shown=shown, clicked=clicked, ctr=None, margin=None)
    ctr = min(1.0, clicked / shown)
    variance = max(spread, max(clicked * (1 - ctr), 1)) + noise * (1 + ctr**2)
    return ClickRate(shown=shown, clicked=clicked, ctr=ctr, margin=1.96 * variance**0.5 / shown)


def trial_rates(arms: Mapping[str, ArmCounts], noise: float, most: float) -> dict[str, ClickRate]:
    """One reader counts `most` clicks at most, which bounds the spread where noise hides it.

    A small arm may lack the keenest readers, and look steadier than it is. So no arm's clicks count
    as less spread than those of all arms.
    """
    spreads = {arm: _spread(counts) for arm, counts in arms.items()}
    usual = sum(spreads.values()) / max(1, sum(counts.total[1] for counts in arms.values()))
    rates = {}
    for arm, counts in arms.items():
        shown, clicked = counts.total
        spread = min(max(spreads[arm], usual * clicked), most * clicked)
        rates[arm] = click_rate(shown, clicked, noise, spread)
    return rates


def _spread(counts: ArmCounts) -> float:
    """The variance of an arm's clicks, given how much it showed."""
    (shown, clicked), (showings, clicks) = counts.total, np.array(counts.groups, float).T
    return float(GROUPS * (clicks - showings * clicked / max(shown, 1)).var(ddof=1))


def lifts(rates: Mapping[str, ClickRate]) -> list[Lift]:
    """Of the first arm over each of the others."""
    first, *others = rates
    return [_lift(first, other, rates, ERROR / len(others)) for other in others]


def _lift(arm: str, over: str, rates: Mapping[str, ClickRate], error: float) -> Lift:
    early = f"Too early to compare {arm} with {over}"
    logs, variances = [], []
    for rate in (rates[arm], rates[over]):
        if rate.ctr is None and rate.clicked:
            return Lift(arm=arm, over=over, verdict=f"{early}: privacy noise swamps the clicks.")
        if not (rate.ctr and rate.margin and rate.clicked >= FEW_CLICKS):
            return Lift(arm=arm, over=over, verdict=f"{early}: each needs {FEW_CLICKS} clicks.")
        logs.append(math.log(rate.ctr))
        variances.append((rate.margin / 1.96 / rate.ctr) ** 2)
    if (width := _half_width(variances, error)) > math.log(100):
        return Lift(arm=arm, over=over, verdict=f"{early}: a few readers made most of the clicks.")
    lift, low, high = (math.expm1(logs[0] - logs[1] + side * width) for side in (0, -1, 1))
    winner = arm if low > 0 else over if high < 0 else None
    opening = f"{winner} wins" if winner else "No winner yet"
    if not winner and max(-low, high) < SLIGHT:
        opening = "No difference that matters"
    verdict = (
        f"{opening}: the CTR of {arm} is {lift:+.1%} against {over} ({low:+.1%} to {high:+.1%})."
    )
    return Lift(arm=arm, over=over, lift=lift, low=low, high=high, winner=winner, verdict=verdict)


def _half_width(variances: list[float], error: float) -> float:
    """Of a confidence sequence for the logarithm of the ratio of two rates.

    It holds the values against which the t-test's Bayes factor, with a normal prior of deviation
    `USUAL_LIFT`, is under 1 / `error`. Welch's formula gives the degrees of freedom.
    """
    variance = sum(variances)
    freedom = (GROUPS - 1) * variance**2 / sum(each**2 for each in variances)
    doubt = variance / (variance + USUAL_LIFT**2)
    reach = (error**2 * doubt) ** (1 / (freedom + 1))
    return (
        math.sqrt(variance * freedom * (1 - reach) / (reach - doubt)) if reach > doubt else math.inf
    )
