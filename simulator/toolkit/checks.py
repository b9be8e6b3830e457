"""Checks of hyperparameters, made when a model is built."""

import math
from collections.abc import Collection
from numbers import Real

from dares.shared.checks import at_least
from dares.shared.errors import SettingsError


def counts(model: object, *names: str, least: int = 1) -> None:
    for name in names:
        at_least(name, getattr(model, name), least)


def number(model: object, name: str, interval: str) -> None:
    """`interval` is written as in mathematics: "[0, 1)", "(0, inf)"."""
    value = getattr(model, name)
    low, high = map(float, interval[1:-1].split(","))
    found = float(value) if isinstance(value, Real) else math.nan
    above = found >= low if interval[0] == "[" else found > low
    below = found <= high if interval[-1] == "]" else found < high
    if not (above and below):
        raise SettingsError(f"{name} must be a number in {interval}, not {value!r}")


def choice(model: object, name: str, options: Collection[str]) -> None:
    value = getattr(model, name)
    if not isinstance(value, str) or value not in options:
        raise SettingsError(f"{name} must be one of {', '.join(options)}, not {value!r}")
