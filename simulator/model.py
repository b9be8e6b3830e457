"""`Dares`: a federation that is fitted and asked like any other recommender."""

import json
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from threadpoolctl import threadpool_limits

from dares.shared.agents.agent import Agent, Query
from dares.shared.agents.private import is_sound
from dares.shared.agents.ranker import Ranker
from dares.shared.agents.registry import agent_for, named_agent
from dares.shared.arrays import Floats, Ints, Times
from dares.shared.catalog.features import Record
from dares.shared.catalog.items import ItemTable
from dares.shared.data.dataset import Dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.errors import NotFittedError, ProtocolError
from dares.shared.evaluation.one_plus_k import evaluate_one_plus_k
from dares.shared.protocol.model import Model
from dares.simulator.federation.virtual import virtual_driver
from dares.simulator.population import Population
from dares.simulator.settings import SimulatorSettings
from dares.simulator.toolkit import model_files
from dares.simulator.toolkit.recommender import Recommender
from dares.simulator.training import Driver, Job, Progress, TrainingHistory, train

VALIDATION_USERS = 500


class Dares(Recommender):
    """Takes any name in docs/settings.md, such as `seed`, `agent`, `passes` or `preset`.

    Scores are logits: above zero, the agent's most likely action is to recommend. They are for the
    moment `now` (Unix seconds) if that is set, and otherwise for that of the user's last event.
    A protocol that tests items that come and go asks for each test click's own moment.
    """

    def __init__(self, **settings: Any) -> None:
        self.config = SimulatorSettings.of(**settings)
        self.now: float | None = None
        self.history = TrainingHistory()
        self.catalog: list[Record] = []
        self._driver: Driver = virtual_driver
        self._watch: Callable[[Progress], None] | None = None
        self._private: dict[int, Floats] = {}  # each device's own vector, if the agent has one
        self._serving: tuple[Ranker, Population] | None = None

    def fit(
        self,
        data: Any,
        *,
        driver: Driver = virtual_driver,
        watch: Callable[[Progress], None] | None = None,
    ) -> Self:
        """Train with one device per user. `watch` is told of the progress."""
        self._driver, self._watch = driver, watch
        # The arrays are small: more threads only get in each other's way, and change the last bits.
        with threadpool_limits(1):
            return super().fit(data)

    @property
    def model(self) -> Model:
        """The trained model, as a server would publish it."""
        return self._served()[0].model

    @model.setter
    def model(self, model: Model) -> None:
        """Score with another version of this federation's model, such as one seen by `watch`."""
        ranker, people = self._served()
        ranker.agent.check_fits(model)
        self._serve(ranker.agent, model, ranker.items, people)

    def score_users(self, users: Ints) -> Floats:
        return self._scores(map(self._query, users.tolist()), len(users))

    def score_moments(self, users: Ints, times: Times, contexts: list[Record]) -> Floats:
        encoded = self.model.card.encoder.contexts(contexts).dense()
        queries = (
            self._query(user)._replace(time=time, context=context)
            for user, time, context in zip(users.tolist(), times.tolist(), encoded, strict=True)
        )
        return self._scores(queries, len(users))

    def settings(self) -> dict[str, Any]:
        return self.config.keywords()

    def _fit(self, data: Dataset) -> None:
        simulation = self.config.simulation
        fitting, held = leave_k_out(data, share) if (share := simulation.validation) else (data, ())
        job = Job.start(self.config, fitting)
        self.catalog, self._private, agent = job.catalog, job.private, job.learner.agent

        def validate(model: Model) -> float:
            self._serve(agent, model, job.items, job.population)
            return evaluate_one_plus_k(
                self, fitting, cast(Dataset, held), ks=[10], max_users=VALIDATION_USERS
            )["auc"]

        model, self.history = train(job, self._driver, validate if held else None, self._watch)
        people = Population.of(data, agent.encoder) if held else job.population
        self._private = job.private
        self._serve(agent, model, job.items, people)

    def _serve(self, agent: Agent, model: Model, items: ItemTable, people: Population) -> None:
        self._serving = Ranker(agent, model, model.placed(items)), people

    def _served(self) -> tuple[Ranker, Population]:
        if self._serving is None:
            raise NotFittedError("this Dares has no model yet: call fit first")
        return self._serving

    def _scores(self, queries: Iterable[Query], count: int) -> Floats:
        ranker, personalize = self._served()[0], self.config.simulation.personalize
        scores = np.empty((count, len(ranker.items)), np.float32)
        for row, query in enumerate(queries):
            scores[row] = ranker.scores(query, personalize=personalize)
        return scores

    def _query(self, user: int) -> Query:
        population = self._served()[1]
        log = population.log(user)
        latest = log.times[-1] if len(log) else population.latest
        context = log.context[-1] if len(log) else np.zeros(log.context.shape[1], np.float32)
        time = latest if self.now is None else self.now
        return Query(log.take(log.clicked), time, context, private=self._private.get(user))

    def _ruled_out(self, user: int) -> Ints:
        time = self._query(user).time
        if not time:  # a log without a clock says nothing about what has expired
            return np.empty(0, np.int64)
        return np.flatnonzero(~self._served()[0].items.available(time))

    def _state(self) -> dict[str, Any]:
        ranker, population = self._served()
        private = {"owners": [*self._private], "private": [*self._private.values()]}
        arrays = population.arrays() | {k: np.array(v) for k, v in private.items() if v}
        return arrays | {
            "model": np.frombuffer(ranker.model.to_bytes(), np.uint8),
            "catalog": json.dumps(self.catalog),
            "history": vars(self.history),
            "now": self.now,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        model = Model.from_bytes(state["model"].tobytes())
        agent, encoder = agent_for(model.card, self.config.agent), model.card.encoder
        agent.check_fits(model)
        self.catalog, self.now = json.loads(state["catalog"]), state["now"]
        self.history = TrainingHistory(**state["history"])
        owners = map(int, state.get("owners", ()))
        self._private = dict(zip(owners, state.get("private", ()), strict=True))
        if not all(is_sound(agent, vector) for vector in self._private.values()):
            raise ProtocolError(f"the saved private vectors do not fit the {agent.name} agent")
        items = ItemTable.build(self.catalog, encoder)
        self._serve(agent, model, items, Population.from_arrays(state, encoder))

    @classmethod
    def load(cls, path: str | PathLike[str], **settings: Any) -> Self:
        """Read a saved model. One with an agent of your own needs it again: `agent=YourClass`."""
        name = str(model_files.read(Path(path)).get("settings", {}).get("agent", "sequence"))
        return super().load(path, **settings | {"agent": named_agent(name, settings.get("agent"))})
