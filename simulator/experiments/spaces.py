"""Search spaces: a class's own or the command line's, and the trials that are drawn from one."""

import json
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from dares.shared.errors import SettingsError
from dares.shared.settings import with_preset
from dares.simulator.experiments import entrants
from dares.simulator.experiments.cells import Json


class LogRange(NamedTuple):
    low: float
    high: float
    whole: bool = False

    def at(self, share: float) -> float:
        value: float = self.low * (self.high / self.low) ** share
        if self.whole:
            return round(value)
        digits = 2 + max(0, -math.floor(math.log10(self.high / self.low - 1)))  # more if narrow
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)


Space = Mapping[str, LogRange | list[Any]]  # a list holds the values to choose from


def space_of(model: str, kind: type | None = None) -> Space:
    """The `search_space` of its class, which is `kind` for a central policy."""
    space = getattr(kind or entrants.kind_of(model), "search_space", {})
    if not isinstance(space, Mapping):
        raise SettingsError(f"the search_space of {model} must map each setting to its values")
    return {name: _checked(f"{model}.{name}", values) for name, values in space.items()}


def read_space(given: Mapping[str, Any]) -> Space:
    """From `--space`, whose values are `LOW:HIGH`, `A,B,C` or a JSON list."""

    def read(values: Any) -> Any:
        if not isinstance(values, str):
            return values if isinstance(values, list) else [values]
        if ":" in values:
            return tuple(map(_value, values.split(":")))
        return [_value(text) for text in values.split(",") if text.strip()]

    return {key: _checked(key, read(values)) for key, values in given.items()}


def unfixed(space: Space, fixed: Json) -> Space:
    """Without the settings that the user, or a preset, has fixed."""
    return {name: values for name, values in space.items() if name not in with_preset(fixed)}


def trials_in(space: Space, count: int) -> list[Json]:
    """The defaults, then a Latin hypercube: each setting's range is covered evenly.

    A small space gives fewer, since none is tried twice.
    """
    rng, trials = np.random.default_rng(0), [dict[str, Any]() for _ in range(count - 1)]
    for name, values in space.items():
        for trial, stratum in zip(trials, rng.permutation(len(trials)), strict=True):
            share = (int(stratum) + 0.5) / len(trials)
            if isinstance(values, LogRange):
                trial[name] = values.at(share)
            else:
                trial[name] = values[int(share * len(values))]
    return [*{repr(trial): trial for trial in ({}, *trials)}.values()]


def published(space: Space) -> Json:
    return {
        name: {"log_range": values[:2]} if isinstance(values, LogRange) else {"choices": values}
        for name, values in space.items()
    }


def _checked(name: str, values: Any) -> LogRange | list[Any]:
    if isinstance(values, LogRange):
        return values
    if isinstance(values, list) and values:
        try:
            json.dumps(values, allow_nan=False)
        except (TypeError, ValueError):
            raise SettingsError(f"the choices of {name} must be plain JSON values") from None
        return values
    if isinstance(values, tuple) and [isinstance(end, Real) for end in values] == [True, True]:
        low, high = map(float, values)
        if 0 < low < high < math.inf:
            return LogRange(low, high, all(isinstance(end, Integral) for end in values))
    raise SettingsError(
        f"{name} cannot be searched in {values!r:.60}: give a list of choices, or the two ends of "
        "a logarithmic range, with 0 < low < high"
    )


def _value(text: str) -> Any:
    try:
        return None if text.strip().lower() == "none" else json.loads(text)
    except (ValueError, RecursionError):
        return text.strip()
