"""The click rate that another policy would have had, from a log of what was shown.

The unit is one item in one visit, so a click must not depend on the rest of the list. The
estimates hold for the visits in the log: they do not see how that policy would change readers.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dares.shared.arrays import Array, Ints
from dares.shared.catalog.text import as_text
from dares.shared.errors import DataError, OverlapError

PRIOR_SHOWINGS = 5  # at the overall click rate, which each kind's rate starts from
MIN_EFFECTIVE = 30  # rows, and readers or visits; with fewer, a standard error means little
OVERLAP_ERRORS = 4  # standard errors by which the overlap may miss 1
ROUNDING = 0.005  # and a little more, for probabilities that were logged with few digits


class Estimated(NamedTuple):
    value: float
    error: float  # standard error, with users, or else visits, as the independent units


class CtrEstimates(NamedTuple):
    ips: Estimated  # inverse propensity scoring
    snips: Estimated  # the same, self-normalised
    dr: Estimated | None  # doubly robust; None unless the target is a table
    effective_size: float  # rows: (sum of weights)² / sum of squared weights
    overlap: Estimated  # the share of the target's showings that the log stands for


class _Rows(NamedTuple):
    """Of the log, or of the target."""

    units: Ints  # independent of each other
    probability: Array  # that the target shows the row
    guess: Array | None = None  # a model's chance of a click


def estimate_ctr(log: Any, target: Any) -> CtrEstimates:
    """`log` has a row for each item shown: `visit`, `item`, `clicked` and `probability`.

    `target` is a table of what the other policy would show in those visits: `visit`, `item` and,
    unless it is certain, `probability`. Or it names a column of `log` with that probability, for a
    policy whose lists are as long as the log's. docs/off-policy.md has the optional columns.
    It raises `DataError` where the log says too little about that policy.
    """
    log = _table(log, "the log", ["clicked", "probability"])
    clicked, logged = _shares(log, "clicked", "the log"), _shares(log, "probability", "the log")
    if not logged.all():
        raise DataError("the log has a row with probability 0, which cannot have been shown")
    unit = next((name for name in ("user", "visit") if name in log), None)
    units = _codes(log, [unit], "the log") if unit else np.arange(len(log))
    if isinstance(target, str):
        shown = _Rows(units, _shares(_table(log, "the log", [target]), target, "the log"))
        wanted = _Rows(units, np.ones(len(log)))
    else:
        shown, wanted = _matched(log, _table(target, "the target", ["visit", "item"]), units)

    def total(rows: _Rows, values: Array) -> Array:
        return np.bincount(rows.units, values, units.max() + 1)

    weights = shown.probability / logged
    weighed, showings = total(shown, weights), total(wanted, wanted.probability)
    if not weights.any():
        raise OverlapError("no overlap: the target would have shown none of the log's rows")
    overlap, size = _ratio(weighed, showings), _effective(weights)
    _check_support(overlap, min(size, _effective(weighed)))

    def estimate(above: Array, below: Array) -> Estimated:
        """The error allows for one more click, or a log with none would give 0 ± 0."""
        value, error = _ratio(above, below)
        return Estimated(value, float(np.hypot(error, 1 / size)))

    clicks, robust = total(shown, weights * clicked), None
    if shown.guess is not None and wanted.guess is not None:
        modelled = total(wanted, wanted.probability * wanted.guess)
        robust = estimate(modelled + clicks - total(shown, weights * shown.guess), showings)
    return CtrEstimates(
        estimate(clicks, showings), estimate(clicks, weighed), robust, size, overlap
    )


def _check_support(overlap: Estimated, effective: float) -> None:
    """Weights average to 1 if the logger could show all that the target shows, and else to less."""
    if effective < MIN_EFFECTIVE:
        raise OverlapError(
            f"too little overlap: the effective sample size is {effective:.1f}, and an estimate "
            f"needs {MIN_EFFECTIVE}: log more readers, or explore more"
        )
    if abs(overlap.value - 1) <= OVERLAP_ERRORS * overlap.error + ROUNDING:
        return
    if overlap.value < 1:
        raise OverlapError(
            f"too little overlap: the log stands for {overlap.value:.1%} of what the target would "
            "show, and says nothing of the rest: log with exploration, or change the target"
        )
    raise DataError(
        f"the weights average {overlap.value:.3g}, and true ones average 1: each probability must "
        "be that of the item being anywhere in its list, unless both tables have a position"
    )


def _matched(log: pd.DataFrame, target: pd.DataFrame, units: Ints) -> tuple[_Rows, _Rows]:
    _table(log, "the log", ["visit", "item"])
    if "position" in target and "position" not in log:
        raise DataError(
            "the target has positions, and the log has none: log them, or drop that column if "
            "clicks do not depend on it"
        )
    keys = ["visit", "item", *["position"] * ("position" in target)]
    kind = "kind" if "kind" in log and "kind" in target else "item"

    def codes(columns: list[str]) -> list[Ints]:
        both = pd.concat([log[columns], target[columns]])
        return np.split(_codes(both, columns, "the log or the target"), [len(log)])

    pairs, visits, kinds = codes(keys), codes(["visit"]), codes([kind])
    for own, name in zip(pairs, ("log", "target"), strict=True):
        if len(np.unique(own)) < len(own):
            raise DataError(f"the {name} has an item twice in a visit: give each list its own id")
    if lone := len(np.setxor1d(visits[0], visits[1])):
        raise DataError(f"the log and the target must have the same visits: {lone} are in only one")
    owners = np.zeros(visits[0].max() + 1, np.int64)
    owners[visits[0]] = units
    if (owners[visits[0]] != units).any():
        raise DataError("two users share a visit in the log: give each list its own id")

    chances = np.ones(len(target))
    if "probability" in target:
        chances = _shares(target, "probability", "the target")
    if "predicted" in target:
        guesses = _shares(target, "predicted", "the target")
    else:
        clicked = _shares(log, "clicked", "the log")
        guesses = _rates_by_kind(kinds, units, clicked)[owners[visits[1]] % 2, kinds[1]]
    places = pd.Index(pairs[1]).get_indexer(pd.Index(pairs[0]))  # -1 takes the 0 appended below
    shown = _Rows(units, np.append(chances, 0)[places], np.append(guesses, 0)[places])
    return shown, _Rows(owners[visits[1]], chances, guesses)


def _rates_by_kind(kinds: list[Ints], units: Ints, clicked: Array) -> Array:
    """[2, kinds]: for even units, fitted on odd ones, and the reverse. So no row guesses itself."""
    size, rates = max(own.max() for own in kinds) + 1, []
    for others in (units % 2 == 1, units % 2 == 0):
        seen, clicks = kinds[0][others], clicked[others]
        prior = PRIOR_SHOWINGS * clicks.sum() / max(len(clicks), 1)
        showings = np.bincount(seen, minlength=size) + PRIOR_SHOWINGS
        rates.append((np.bincount(seen, clicks, size) + prior) / showings)
    return np.array(rates)


def _ratio(above: Array, below: Array) -> Estimated:
    """Of two sums over units, with its error by the delta method."""
    value = above.sum() / below.sum()
    return Estimated(float(value), float(np.linalg.norm(above - value * below) / below.sum()))


def _effective(weights: Array) -> float:
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled @ scaled))


def _table(given: Any, what: str, needed: list[str]) -> pd.DataFrame:
    try:
        table = pd.DataFrame(given)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must be a table, such as a DataFrame: {error}") from None
    if not len(table):
        raise DataError(f"{what} has no rows")
    if missing := [name for name in needed if name not in table]:
        raise DataError(f"{what} needs the column {missing[0]!r}: see docs/off-policy.md")
    return table


def _shares(table: pd.DataFrame, column: str, what: str) -> Array:
    values = pd.to_numeric(table[column], errors="coerce").to_numpy(float, na_value=np.nan)
    if not ((values >= 0) & (values <= 1)).all():
        raise DataError(f"every {column!r} of {what} must be a number from 0 to 1")
    return values


def _codes(table: pd.DataFrame, columns: list[str], what: str) -> Ints:
    if table[columns].isna().to_numpy().any():
        raise DataError(f"{what} has a row with no {' or no '.join(columns)}")
    ids = pd.DataFrame({name: _as_ids(table[name]) for name in columns})
    return np.asarray(ids.groupby(columns, sort=False).ngroup(), np.int64)


def _as_ids(values: "pd.Series[Any]") -> Ints:
    """A number for each id. As in a data set, 196, 196.0 and "196" are one."""
    places, distinct = pd.factorize(values)
    texts = np.array([as_text(value) for value in distinct], object)
    return np.asarray(pd.factorize(texts)[0][places], np.int64)
