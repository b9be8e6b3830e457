"""Ranking on the device: which items are eligible, their scores, and the fallbacks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from dares.client.inputs import contexts_of
from dares.client.options import ClientOptions
from dares.client.public.view import View
from dares.client.ranking.choosing import choose, promise_of
from dares.shared.agents.agent import Query
from dares.shared.arrays import Array, Ints
from dares.shared.episodes import Log
from dares.shared.errors import DataError
from dares.shared.protocol.catalog import item_id


class Fallback(NamedTuple):
    reason: str
    ranking: str  # what was used instead


NO_CATALOG = Fallback("no catalogue yet", "nothing")
NO_MODEL = Fallback("no model yet", "the operator's priority, then the newest items")
NO_HISTORY = Fallback("no history yet", "what the model expects of a new person")


@dataclass(frozen=True)
class Recommendation:
    item: str
    score: float  # the logit of *recommend*, less the penalty for skips; 0 if there is no model yet
    probability: float  # that this call would show this item
    explored: bool  # drawn at random, not for its score
    fields: Mapping[str, Any]  # all of the item's catalogue fields. They are text, not markup
    fallback: Fallback | None

    @property
    def title(self) -> str:
        return str(self.fields.get("title", self.item))

    @property
    def link(self) -> str | None:
        """The item's address, unless following it would run a script."""
        link = str(self.fields.get("link", ""))
        return link if link.lower().startswith(("https://", "http://", "/")) else None


class Recommendations(list[Recommendation]):
    """A list, best first. `fallback` says when, and to what, ranking fell back."""

    def __init__(self, shown: Iterable[Recommendation], fallback: Fallback | None) -> None:
        super().__init__(shown)
        self.fallback = fallback


class Request(NamedTuple):
    n: int
    time: float
    context: str  # JSON
    candidates: list[str] | None
    exclude: list[str]
    include_seen: bool
    clicks: Log
    skips: Sequence[tuple[str, int]]  # item, and how often


def id_of(item: object) -> str:
    return item.item if isinstance(item, Recommendation) else item_id(item)


def ids_of(name: str, items: Iterable[object]) -> list[str]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise DataError(f"{name} takes a list of item ids, not {items!r:.60}")
    return list(map(id_of, items))


def recommend(
    view: View, request: Request, options: ClientOptions, rng: np.random.Generator
) -> Recommendations:
    items, positions, clicks = view.items, view.items.positions, request.clicks
    if not len(items):
        return Recommendations([], NO_CATALOG)

    def known(ids: Iterable[str]) -> Ints:
        return np.array([positions[item] for item in ids if item in positions], np.int64)

    barred = ~items.available(request.time) if items.timed else np.zeros(len(items), bool)
    barred[known(request.exclude)] = True
    if not request.include_seen:
        barred[clicks.items] = True
    pool = None if request.candidates is None else known(dict.fromkeys(request.candidates))
    if pool is not None:
        pool = pool[~barred[pool]]

    fallback = NO_MODEL if view.ranker is None else None if len(clicks) else NO_HISTORY
    if pool is not None and not len(pool):
        return Recommendations([], fallback)
    if view.ranker is None:
        scores = view.standing.copy() if pool is None else view.standing[pool]
    else:
        query = Query(clicks, request.time, contexts_of(view, [request.context])[0], pool)
        scores = view.ranker.scores(query, personalize=options.personalize)
        if not math.isfinite(scores.sum()):  # finite weights can still overflow
            scores = np.nan_to_num(scores)
        # The agent sees only clicks, and would offer what was skipped again and again.
        skips = {positions[item]: count for item, count in request.skips if item in positions}
        if skips and pool is None:
            scores[list(skips)] -= options.skip_penalty * np.array(list(skips.values()))
        elif skips and pool is not None:
            scores -= options.skip_penalty * np.array([skips.get(p, 0) for p in pool.tolist()])
    eligible = len(scores)
    if pool is None:
        scores[barred] = -np.inf
        eligible -= int(np.count_nonzero(barred))

    def promise(places: Ints) -> Array:
        return promise_of(items, places if pool is None else pool[places], request.time)

    choice = choose(scores, eligible, request.n, options.explore, rng, promise)
    places, probabilities, explored = choice
    ids = [items.ids[position] for position in (places if pool is None else pool[places]).tolist()]
    values = scores[places].tolist() if view.ranker else [0.0] * len(ids)
    rows = zip(ids, values, probabilities.tolist(), explored.tolist(), strict=True)
    shown = (Recommendation(*row, from_json(view.records[row[0]]), fallback) for row in rows)
    return Recommendations(shown, fallback)
