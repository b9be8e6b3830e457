"""Making one list on the device: pinned items, then the best that are varied, with exploration."""

from collections.abc import Callable

import numpy as np

from dares.client.options import ClientOptions
from dares.client.public.records import Gist
from dares.client.public.view import View
from dares.client.ranking.choosing import Choice, explore, promise_of
from dares.client.ranking.reasons import Reasons
from dares.client.ranking.request import Request, eligible, positions_of
from dares.client.ranking.results import (
    NO_CATALOG,
    Fallback,
    ReasonKind,
    Recommendation,
    Recommendations,
)
from dares.client.ranking.scoring import scored
from dares.client.ranking.variety import repeats, varied
from dares.shared.arrays import Array, Ints
from dares.shared.sorting import top


def recommend(
    view: View, request: Request, options: ClientOptions, rng: np.random.Generator
) -> Recommendations:
    items, records = view.items, view.records
    fit = eligible(view, request)
    if not len(items):
        return Recommendations([], NO_CATALOG)
    for name in request.where or ():
        if not len(records.field(name)[0]):
            return Recommendations([], Fallback(f"no item has the field {name!r}", "nothing"))

    pool = None
    if request.candidates is not None:  # an agent may score a few much faster than all
        pool = positions_of(view, dict.fromkeys(request.candidates))
        pool = pool[fit[pool]]
    if pool is not None and not len(pool):
        return Recommendations([], None)
    values, fallback, learned = scored(view, request, options, pool)
    if pool is None:
        scores = np.where(fit, values, -np.inf)
    else:
        scores = np.full(len(items), -np.inf)
        scores[pool] = values

    pins, choice = _arranged(view, request, scores, 0 if request.by else options.explore, rng)
    positions = [*pins.tolist(), *choice.places.tolist()]
    chances = [1.0] * len(pins) + choice.probabilities.tolist()
    kinds: list[ReasonKind | None] = ["pinned"] * len(pins)
    kinds += ["exploring" if drawn else None for drawn in choice.explored.tolist()]
    listed = {items.ids[position]: kind for position, kind in zip(positions, kinds, strict=True)}
    reasons, told = Reasons(view, request, listed), scores[positions].tolist()
    shown = (
        Recommendation(
            item, score * learned, chance, kind == "exploring", records.fields_of(item), fallback
        ).explained_by(reasons)
        for (item, kind), score, chance in zip(listed.items(), told, chances, strict=True)
    )
    return Recommendations(shown, fallback)


def _arranged(
    view: View, request: Request, scores: Array, rate: float, rng: np.random.Generator
) -> tuple[Ints, Choice]:
    """The pinned items, and the rest of the list. Scores are minus infinity for what is barred."""
    items, records = view.items, view.records
    on_page = (request.on_page or {}) if request.varied else {}
    elsewhere = positions_of(view, on_page)
    elsewhere = elsewhere[scores[elsewhere] > -np.inf]

    pins = records.pinned if request.pins else elsewhere[:0]
    if len(pins):
        pins = np.setdiff1d(pins[scores[pins] > -np.inf], elsewhere)
        pins, scores = pins[top(scores[pins], request.n)], scores.copy()
        scores[pins] = -np.inf

    def gist_of(position: int) -> Gist:
        return records.gist_of(items.ids[position])

    def promise(positions: Ints) -> Array:
        return promise_of(items, positions, request.time)

    others, n = scores > -np.inf, request.n - len(pins)
    count = int(np.count_nonzero(others))
    if not request.varied:
        return pins, explore(top(scores, min(n, count)), others, rate, rng, promise)
    earlier = [*on_page.values(), *map(gist_of, pins.tolist())]
    earlier += [Gist.of(request.related_to)] if request.related_to else []
    best, repeated = varied(scores, count, n, gist_of, earlier, elsewhere)
    others[repeated] = False
    return pins, _without_repeats(
        explore(best, others, rate, rng, promise), best, gist_of, earlier, rate
    )


def _without_repeats(
    choice: Choice, best: Ints, gist_of: Callable[[int], Gist], earlier: list[Gist], rate: float
) -> Choice:
    """A near-duplicate that was drawn gives its place back. To rule all out would be slow."""
    places, probabilities, explored = choice
    for at in np.flatnonzero(explored).tolist():
        rivals = {*best.tolist(), *places.tolist()} - {places[at]}
        if repeats(gist_of(places[at]), [*earlier, *map(gist_of, rivals)]):
            places[at], probabilities[at], explored[at] = best[at], 1 - rate, False
    return choice
