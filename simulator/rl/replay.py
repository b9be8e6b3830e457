"""A log as the paper's decision process. The environment and every baseline read it from here.

An action changes no later state of a log, so a whole episode's states are built at once.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from dares.shared.agents.agent import Query
from dares.shared.agents.paper_state import StateBuilder, history_mean
from dares.shared.agents.steps import StackedSteps
from dares.shared.arrays import Flags, Floats
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode, EpisodeRules
from dares.simulator.federation.turns import cuts_for
from dares.simulator.population import Population


class Steps(NamedTuple):
    states: Floats  # [steps, width]
    clicked: Flags  # [steps]
    next_states: Floats  # [steps, width]; zero after a person's last step
    last: Flags  # [steps] whether the person's log ends here

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Replay:
    def __init__(
        self,
        builder: StateBuilder,
        items: ItemTable,
        population: Population,
        rules: EpisodeRules,
        rng: np.random.Generator,
        *,
        whole_pool: bool = False,
    ) -> None:
        self.builder, self.rules, self.rng = builder, rules, rng
        self._items, self._population, self._whole_pool = items, population, whole_pool
        self._cuts = cuts_for(population, rules, rng)
        self._sizes = np.array([len(cuts) for cuts in self._cuts])
        self.users = np.flatnonzero(self._sizes)  # those who have a step to take
        self.planned = int(self._sizes.sum()) * rules.passes
        self.served = 0  # episodes so far

    def of_user(self, user: int) -> Iterator[Steps]:
        """The user's episodes, oldest first."""
        return (self._episode(user, number) for number in range(self._sizes[user]))

    def by_user(self) -> Iterator[Iterator[Steps]]:
        """Every user, in random order, once for each pass."""
        for _ in range(self.rules.passes):
            yield from map(self.of_user, self.rng.permutation(self.users).tolist())

    def shuffled(self, together: int) -> Iterator[Steps]:
        """So many episodes at a time, as in a federation: users mixed, each in time order."""

        def episodes() -> Iterator[Steps]:
            for _ in range(self.rules.passes):
                own = [self.of_user(user) for user in range(len(self._sizes))]
                owners = self.rng.permutation(np.repeat(np.arange(len(own)), self._sizes))
                yield from (next(own[user]) for user in owners.tolist())

        stream = episodes()
        while group := list(islice(stream, together)):
            yield Steps.joined(group)

    def _episode(self, user: int, number: int) -> Steps:
        self.served += 1
        cut = self._cuts[user][number]
        episode = Episode(self._population.log(user), cut, int(self.rng.integers(2**63)))
        steps = StackedSteps.of([episode], self._items, whole_pool=self._whole_pool)
        (states,), (clicked,) = self.builder.of_steps(steps, self._items), steps.clicked
        exists = steps.offered[0] >= 0  # a person who has touched every item has no negatives
        taken = int(exists[: len(cut.steps)].sum())
        states = np.concatenate([states[exists], np.zeros_like(states[:1])])
        last = (np.arange(taken) == taken - 1) & (cut.following is None)
        return Steps(states[:taken], clicked[exists][:taken], states[1 : taken + 1], last)


def candidate_states(builder: StateBuilder, items: ItemTable, query: Query) -> Floats:
    """[candidates, width]: the state in which the person would be offered each item."""
    wanted = items.content if query.candidates is None else items.content.take(query.candidates)
    content, mean = wanted.dense(), history_mean(items, query.history.items)
    person = np.concatenate([query.history.profile, query.context, mean])
    cosines = (builder.directions(content) * builder.directions(mean)) @ builder.field_of_column
    parts = [np.broadcast_to(person, (len(content), len(person))), content, cosines]
    return np.concatenate(parts, axis=1, dtype=np.float32)
