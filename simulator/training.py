"""Following a federation while it trains: learning curves, and early stopping."""

import math
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from dares.server.learning.learner import Learner
from dares.shared.agents.contract import check_agent
from dares.shared.arrays import Floats
from dares.shared.catalog.features import Record
from dares.shared.catalog.items import ItemTable
from dares.shared.data.dataset import Dataset
from dares.shared.protocol.model import Model
from dares.shared.protocol.terms import REPLAY_ARM
from dares.shared.trials import click_rate
from dares.simulator.population import Population, catalog_of
from dares.simulator.settings import Simulation, SimulatorSettings

CURVE_POINTS = 40
VALIDATIONS = 20


class Progress(NamedTuple):
    """What a driver reports as it goes. The last report's `model` outlives the driver."""

    planned: int  # episodes in the whole run
    updates: Mapping[str, int]  # sent, applied, discarded, recomputed
    counters: Mapping[str, Mapping[str, int]]  # by arm, since the start
    model: Callable[[], Model]
    time: float = 0.0  # of the latest step, in virtual time: 1 is the median delay of a device
    noise: float = 0.0  # the variance of each counter's privacy noise, which `train` adds


@dataclass
class Job:
    """What a driver is given. Once `stop` is set, it starts no further episode."""

    learner: Learner
    catalog: list[Record]
    data: Dataset
    items: ItemTable  # of `catalog`
    population: Population  # of `data`
    simulation: Simulation
    stop: bool = False
    private: dict[int, Floats] = field(default_factory=dict)  # the driver fills it, by device

    @classmethod
    def start(cls, settings: SimulatorSettings, data: Dataset) -> Self:
        """An untrained federation, with one device for each user."""
        catalog, fields = catalog_of(data, click_counts=settings.simulation.click_counts)
        learner = Learner.start(settings, fields, catalog)
        check_own_agent(learner, data)
        encoder = learner.card.encoder
        items, people = ItemTable.build(catalog, encoder), Population.of(data, encoder)
        return cls(learner, catalog, data, items, people, settings.simulation)


def check_own_agent(learner: Learner, data: Dataset) -> None:
    """Try an agent that is not ours on a short, a usual and a long log."""
    if type(learner.agent).__module__.startswith("dares."):
        return
    catalog, encoder = catalog_of(data, click_counts=False)[0], learner.card.encoder
    items, people = ItemTable.build(catalog, encoder), Population.of(data, encoder)
    sizes = np.diff(people.starts)
    by_size = np.argsort(sizes, kind="stable")[np.count_nonzero(sizes == 0) :]
    chosen = by_size[(np.array([0.1, 0.5, 0.95]) * len(by_size)).astype(int)]
    check_agent(learner.agent, learner.model(), items, [*map(people.log, chosen.tolist())])


Driver = Callable[[Job], Generator[Progress, None, None]]


@dataclass
class TrainingHistory:
    """`curve` has, at each number of applied `updates`, the figures since the point before.

    A point has no `ctr` or `reward` while privacy noise swamps them. Its counts go to the next.
    """

    updates: dict[str, int] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list)
    stopped_early: bool = False


def train(
    job: Job,
    driver: Driver,
    validate: Callable[[Model], float] | None,
    watch: Callable[[Progress], None] | None = None,
) -> tuple[Model, TrainingHistory]:
    """Run the driver. With `validate`, keep the best model, and stop when none has come lately."""
    history, patience = TrainingHistory(), job.simulation.patience
    terms = job.learner.terms
    before: Mapping[str, int] = {}
    noise_before = 0.0
    best: tuple[float, Model, dict[int, Floats]] | None = None
    drawn = validated = misses = 0

    def add_point(progress: Progress, *, validating: bool) -> None:
        nonlocal before, noise_before, best, misses
        now = progress.counters[REPLAY_ARM]
        new = {name: now[name] - before.get(name, 0) for name in now}
        if figures := _figures(new, progress.noise - noise_before):
            before, noise_before = now, progress.noise
        point = {"updates": progress.updates["applied"], **figures}
        if validating and validate:
            model = progress.model()
            point["validation_auc"] = score = validate(model)
            misses = 0 if best is None or score > best[0] else misses + 1
            best = best if misses else (score, model, dict(job.private))
        history.curve.append(point)

    with closing(driver(job)) as run:
        for progress in run:
            batches = progress.updates["applied"] // terms.batch_size
            progress = progress._replace(noise=batches * terms.counter_noise)
            if watch:
                watch(progress)
            done = progress.updates["applied"] / max(progress.planned, 1)
            if not job.stop and int(done * CURVE_POINTS) > drawn:
                add_point(progress, validating=int(done * VALIDATIONS) > validated)
                drawn, validated = int(done * CURVE_POINTS), int(done * VALIDATIONS)
                job.stop = history.stopped_early = misses >= patience and done < 1
    history.updates, final = dict(progress.updates), progress.model()
    if best and validate and not job.stop and validate(final) > best[0]:
        best = None
    if best:
        _, final, job.private = best  # vectors fit only the rows that they were learned with
    return final, history


def _figures(counts: Mapping[str, int], noise: float) -> dict[str, float]:
    """With their 95% margins. That of the reward allows only for privacy noise."""
    rate, steps = click_rate(counts["shown"], counts["clicked"], noise), max(counts["steps"], 1)
    if noise and rate.ctr is None:
        return {}
    reward = counts["reward"] / steps
    figures = {"reward": reward, "reward_margin": 1.96 * math.sqrt(noise * (1 + reward**2)) / steps}
    if rate.ctr is not None and rate.margin is not None:
        figures |= {"ctr": rate.ctr, "ctr_margin": rate.margin}
    return figures
