"""Checks of what a caller passes: a count, a flag, or the hyperparameters of a model."""

import math
from collections.abc import Collection
from numbers import Integral, Real

from dares.shared.errors import DaresError, SettingsError


def at_least(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingsError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(value)


def as_flag(name: str, value: object, error: type[DaresError] = SettingsError) -> bool:
    """1 and 0 will do, as a table has them. The text "false" would count as true."""
    if value not in (True, False):
        raise error(f"{name} must be True or False, not {value!r:.60}")
    return bool(value)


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
