"""The rules of docs/agents.md that would spoil a result in silence, as checks that say why."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dares.shared.agents.agent import Agent, Query
from dares.shared.agents.private import adapted, is_same, is_sound
from dares.shared.agents.ranker import Ranker
from dares.shared.arrays import Array, Floats, Ints, Tensor
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode, Log, cut_episodes
from dares.shared.errors import DaresError
from dares.shared.privacy.rounding import clip_factor
from dares.shared.protocol.model import Model
from dares.shared.protocol.terms import COUNTERS

NUDGE = 0.02  # of the weights that are tried, since zeros would hide most faults


def check_gradients(agent: Agent, weights: Floats, gradients: Floats) -> None:
    """Raise for rows that a device would send as zeros.

    A real device goes on, since whether it sends must not depend on what it has read.
    """
    if not (bad := [row for row in gradients if not clip_factor(row, None)]):
        return
    parts = agent.layout.split(bad[0]).items()
    names = [name for name, part in parts if not clip_factor(part.ravel(), None)]
    kind = "NaN" if np.isnan(bad[0]).any() else "infinite"
    raise DaresError(
        f"{len(bad)} of {len(gradients)} updates of the {agent.name} agent have a gradient that is "
        f"{kind}, in {', '.join(names) or 'its length'}: look in its loss for a log or root of 0 "
        f"or a division by 0, or lower learning_rate (the largest weight is "
        f"{np.abs(weights).max():.3g})"
    )


def bad_private(agent: Agent) -> DaresError:
    """For a vector that a real device would not keep."""
    return DaresError(
        f"`adapt` of the {agent.name} agent must give {agent.private_size} finite numbers: look "
        "for a division by 0, or shorten its steps"
    )


def with_checked_gradients(kind: type[Agent]) -> type[Agent]:
    """For the real clients of a simulation: the same agent, which raises where a device goes on."""

    def gradients(self: Agent, flat: Floats, *given: Any, **named: Any) -> tuple[Floats, Ints]:
        found = kind.gradients(self, flat, *given, **named)
        check_gradients(self, flat, found[0])
        return found

    def adapt(self: Agent, *given: Any, **named: Any) -> Floats:
        if not is_sound(self, private := kind.adapt(self, *given, **named)):
            raise bad_private(self)
        return private

    return type(kind.__name__, (kind,), {"gradients": gradients, "adapt": adapt})


def check_agent(agent: Agent, model: Model, items: ItemTable, logs: Sequence[Log]) -> None:
    """Before training: try an agent on the first and last episode of each of these logs."""
    rng, rules, episodes = np.random.default_rng(0), model.card.episodes, list[Episode]()
    for log in logs:
        cuts = cut_episodes(log.clicked, np.arange(len(log)), rules, rng)
        episodes += [
            Episode(log, cut, int(rng.integers(2**63))) for cut in cuts[:1] + cuts[1:][-1:]
        ]
    first, noise = model.training, rng.normal(0, NUDGE, agent.layout.size).astype(np.float32)
    weights = np.where(first == 0, noise, first * (1 + noise))
    model = replace(model, training=weights, ranking=weights)
    check = AgentCheck(agent, model, model.placed(items), tolerance=0.01)
    check.first_weights()
    if episodes and not getattr(agent, "centralised", False):
        episodes = check.adapting(episodes)
        check.losses(episodes)
        check.stacking(episodes)
        check.shortcuts(episodes)
    for log in logs[-1:]:
        check.scores(Query(log.take(log.clicked), log.times[-1], log.context[-1]))


@dataclass(frozen=True)
class AgentCheck:
    """`items` is already `model.placed`."""

    agent: Agent
    model: Model
    items: ItemTable
    tolerance: float = 1e-4  # for the order in which float32 numbers are added
    error: type[Exception] = DaresError

    def first_weights(self) -> None:
        agent = self.agent
        first, again = (agent.layout.join(agent.initial(np.random.default_rng(1))) for _ in "12")
        self._need(np.isfinite(first).all(), "`initial` must give finite weights")
        self._need((first == again).all(), "`initial` must draw only from its `rng`")

    def adapting(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Gives them as `gradients` gets them, each with a vector that has learned it twice."""
        if not self.agent.private_size:
            unused = type(self.agent).adapt is not Agent.adapt
            self._need(not unused, "`adapt` is never called unless `private_size` is above 0")
            return list(episodes)
        return [self._adapted(self._adapted(episode)) for episode in episodes]

    def losses(self, episodes: Sequence[Episode]) -> None:
        if type(self.agent).gradients is not Agent.gradients:  # its loss may never be called
            return

        def loss(*given: Any) -> tuple[Tensor, Ints]:
            losses, counters = self.agent.loss(*given)
            bad = int((~losses.isfinite()).sum())
            self._need(not bad, f"its loss is NaN or infinite in {bad} of {len(episodes)} episodes")
            self._need(losses.requires_grad, "its loss must be a tensor made from the weights")
            return losses, counters

        self.agent.differentiate(loss, self.model.training, self.items, episodes)

    def stacking(self, episodes: Sequence[Episode]) -> Floats:
        """Gives the gradients."""
        stacked, counters = self._gradients(self.model.training, episodes)
        self._need(stacked.any(), "its gradient is zero for every episode, so it cannot learn")
        for episode, gradient, counts in zip(episodes, stacked, counters, strict=True):
            (alone,), (own,) = self._gradients(self.model.training, [episode])
            self._need(
                self._close(alone, gradient) and own.tolist() == counts.tolist(),
                "a device's gradient and counters must be the same alone as stacked with others: "
                "use only its own weights and episode, and draw only from `episode.seed`",
            )
        return stacked

    def shortcuts(self, episodes: Sequence[Episode]) -> None:
        agent, items, weights = self.agent, self.items, self.model.training
        halves = [(weights, episodes[:2]), (weights / np.float32(2), episodes[2:])]
        cohorts = [(flat, own) for flat, own in halves if own]
        sent = [self._gradients(*cohort) for cohort in cohorts]
        gradients, counters = (np.concatenate(parts) for parts in zip(*sent, strict=True))
        total, counts = agent.gradient_sum(cohorts, items)
        same = self._close(total, gradients.sum(0)) and counts.tolist() == counters.tolist()
        self._need(same, "`gradient_sum` must give the sum of `gradients`, and its counters")
        flats = [flat for flat, own in cohorts for _ in own]
        jobs = zip(agent.deferred_gradients(items, episodes), flats, strict=True)
        same = self._close(np.concatenate([job(flat)[0] for job, flat in jobs]), gradients)
        self._need(same, "`deferred_gradients` must give what `gradients` does")

    def scores(self, query: Query) -> Floats:
        """Gives those of the whole catalogue."""
        ranker, size = Ranker(self.agent, self.model, self.items), len(self.items)
        whole = np.asarray(ranker.scores(query))
        self._need(whole.shape == (size,), f"it must score {size} items, not {whole.shape}")
        self._need(not np.isnan(whole).any(), "its scorer gives NaN")
        wanted = np.array([7, 3, 3, size - 1]) % size
        some = np.asarray(ranker.scores(query._replace(candidates=wanted)))
        margins = self.tolerance / 1000, self.tolerance  # relative, and absolute
        same = some.shape == wanted.shape and np.allclose(some, whole[wanted], *margins)
        self._need(same, "`query.candidates` must get the scores that they have among all items")
        return whole

    def _adapted(self, episode: Episode) -> Episode:
        agent, weights, before = self.agent, self.model.training.copy(), deepcopy(episode.private)
        first, again = (adapted(agent, weights, self.items, episode) for _ in "12")
        if first is None or again is None:
            raise self.error(str(bad_private(agent)))
        kept = is_same(before, episode.private) and (weights == self.model.training).all()
        self._need(kept, "`adapt` must change neither `episode.private` nor the weights in place")
        same = is_same(first.private, again.private)
        self._need(same, "`adapt` must keep nothing itself, and draw only from `episode.seed`")
        return first

    def _gradients(self, flat: Floats, episodes: Sequence[Episode]) -> tuple[Floats, Ints]:
        gradients, counters = self.agent.gradients(flat, self.items, episodes)
        shapes = gradients.shape, np.shape(counters)
        wanted = (len(episodes), self.agent.layout.size), (len(episodes), len(COUNTERS))
        self._need(shapes == wanted, f"its gradients and counters have {shapes}, not {wanted}")
        check_gradients(self.agent, flat, gradients)
        return gradients, counters

    def _close(self, found: Array, wanted: Array) -> bool:
        return bool(np.linalg.norm(found - wanted) <= self.tolerance * np.linalg.norm(wanted))

    def _need(self, holds: object, rule: str) -> None:
        if not holds:
            raise self.error(f"the {self.agent.name} agent breaks docs/agents.md: {rule}")
