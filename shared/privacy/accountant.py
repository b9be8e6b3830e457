"""Exact privacy accounting for repeated Gaussian noise, with no credit for sampling.

`n` releases at noise multiplier `z` are one release at `z / sqrt(n)` (Dong, Roth and Su, 2022),
whose (epsilon, delta) curve has a closed form (Balle and Wang, 2018).
"""

import math
from collections.abc import Callable
from functools import lru_cache

from dares.shared.protocol.terms import Budget


def epsilon_spent(noise: float, contributions: int, delta: float) -> float:
    if not contributions:
        return 0.0
    mu = math.sqrt(contributions) / noise
    return _least(lambda epsilon: _delta(epsilon, mu) <= delta)


@lru_cache(16)
def noise_for(budget: Budget) -> float:
    """The least multiplier, to six decimals, that keeps a device within `budget`."""
    scale = math.sqrt(budget.contributions)
    exact = _least(lambda noise: _delta(budget.epsilon, scale / noise) <= budget.delta)
    return math.ceil(exact * 1e6) / 1e6


def _delta(epsilon: float, mu: float) -> float:
    above = _log_normal_cdf(mu / 2 - epsilon / mu)
    below = epsilon + _log_normal_cdf(-mu / 2 - epsilon / mu)
    return -math.exp(above) * math.expm1(min(below - above, 0.0))


def _log_normal_cdf(x: float) -> float:
    if x > -35:
        return math.log(math.erfc(-x / math.sqrt(2)) / 2)
    # erfc underflows out here, where the asymptotic series is good to ten digits.
    series = 1 - x**-2 + 3 * x**-4 - 15 * x**-6
    return -x * x / 2 - math.log(-x * math.sqrt(2 * math.pi)) + math.log(series)


def _least(is_enough: Callable[[float], bool]) -> float:
    """Bisect for the least positive number that is enough, erring upwards."""
    low, high = 0.0, 1.0
    while not is_enough(high):
        low, high = high, 2 * high
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
