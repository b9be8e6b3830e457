"""The scores that order a list: the agent's, related items', the most read and the newest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dares.client.inputs import contexts_of, joined
from dares.client.options import ClientOptions
from dares.client.public.view import View
from dares.client.ranking import results
from dares.client.ranking.request import Request, positions_of
from dares.client.ranking.results import Fallback
from dares.shared.agents.agent import Query
from dares.shared.arrays import Array, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.likeness import Likeness
from dares.shared.episodes import Log

# A related list keeps POPULAR of the gap between an item and everyone's favourite, and less the
# closer its cosine is to CLOSE: in news that gap is so wide that nothing old could be related.
POPULAR, CLOSE = 0.5, 0.3
ALIKE = 8.0  # added for a cosine of 1
AgentScores = Callable[[Log, Ints | None], Floats]  # with these clicks, of these items or of all


class Scores(NamedTuple):
    values: Array  # of the pool
    fallback: Fallback | None
    learned: bool = False  # whether they are the model's


def agent_scores(
    view: View, request: Request, skips: Ints, *, personalize: bool = False
) -> AgentScores:
    ranker, context = view.ranker, contexts_of(view, [request.context])[0]
    assert ranker is not None

    def scores(clicks: Log, pool: Ints | None) -> Floats:
        private = request.private if len(clicks) else None  # no clicks stand for a new person
        query = Query(clicks, request.time, context, pool, skips, private)
        values = ranker.scores(query, personalize=personalize)
        # Finite weights can still overflow.
        return values if np.isfinite(values.sum()) else np.nan_to_num(values)

    return scores


def scored(view: View, request: Request, options: ClientOptions, pool: Ints | None) -> Scores:
    """`pool` is None for all items."""
    items, among = view.items, slice(None) if pool is None else pool
    if request.by:
        newest, ranks = items.derived(_newness)[among], items.counts.ranks[items.counted[among]]
        if request.by == "newest" or (items.counted < 0).all():
            return Scores(newest, None if request.by == "newest" else results.NO_COUNTS)
        return Scores(np.where(ranks < 0, newest, 2 + len(items.counts.keys) - ranks), None)

    related, fallback = request.related_to, None
    if related and related.keys() == {"item"} and related["item"] not in view.records:
        related, fallback = None, results.UNKNOWN_ITEM
    alike = likeness(view, request)[among] if related else 0.0
    if view.ranker is None:
        values = alike + 1e-3 * view.standing[among] / len(items)
        return Scores(values, results.ONLY_CONTENT if related else results.NO_MODEL)

    clicks, skips = clicks_for(view, request), skipped(view, request)
    score = agent_scores(view, request, skips, personalize=options.personalize)
    values = score(clicks, pool)
    if related:
        usual = score(clicks.take(slice(0)), None)
        kept = POPULAR * np.clip(1 - alike / CLOSE, 0, 1)
        values += ALIKE * alike + (1 - kept) * (usual.max() - usual[among])
    elif not len(clicks):
        fallback = fallback or results.NO_HISTORY
    if len(view.records.field("priority")[0]):
        values += boosts(view.records.priorities[among])
    if len(skips):  # or an agent might offer them again and again
        penalties = np.zeros(len(items), np.float32)
        np.add.at(penalties, skips, np.float32(1))
        values -= options.skip_penalty * penalties[among]
    return Scores(values, fallback, learned=True)


def boosts(priorities: Array) -> Array:
    """A priority of 1 doubles an item's odds, 9 makes them tenfold, and -1 halves them."""
    logits: Array = np.sign(priorities) * np.log1p(np.abs(priorities))
    return logits


def likeness(view: View, request: Request) -> Floats:
    assert request.related_to is not None
    return view.items.derived(Likeness).to(ItemTable.build([request.related_to], view.encoder))


def clicks_for(view: View, request: Request) -> Log:
    """The person's, with one just now on the item that the list is related to."""
    clicks, related = request.clicks, request.related_to
    if not related or not len(read := positions_of(view, [related["item"]])):
        return clicks
    context = contexts_of(view, [request.context])
    click = Log(read, np.ones(1, bool), np.array([request.time]), context, clicks.profile)
    return joined(clicks.take(clicks.items != read), click)


def skipped(view: View, request: Request) -> Ints:
    return positions_of(view, (item for item, count in request.skips for _ in range(count)))


def _newness(items: ItemTable) -> Array:
    """From 0 to 1. Of equals, the one that came last is the newer."""
    return items.published.argsort(kind="stable").argsort() / len(items)
