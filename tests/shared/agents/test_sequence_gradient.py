"""The backward pass that is written by hand, against finite differences of the loss."""

import base64

import numpy as np
import pytest
from rig.closeness import assert_close

from dares.server.learning.learner import Learner
from dares.shared.agents.sequence import softmax
from dares.shared.agents.sequence.agent import MYOPIC
from dares.shared.agents.sequence.worth import WORTH_TENSORS
from dares.shared.catalog.counts import ClickCounts
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Cut, Episode, Log
from dares.shared.settings import Settings

NOW, SIZE = 1e9, 60
FIELDS = Schema(item={"title": "text"})
SMALL = {"width": 8, "units": 8, "memory": 6, "slots": 20, "policy_weight": 0, "row_noise": 0}
CASES = {
    "whole": {},
    "sampled": {"softmax_items": 8},
    "regularised": {"dropout": 0.3, "lookahead": 0.5, "softmax_items": 8},
}


def start(timed, **settings):
    """Some items have a row, some counts, some an embedding, and some nothing."""
    rng, records = np.random.default_rng(0), []
    for n in range(SIZE):
        record = {"item": str(n), "title": f"family{n % 8} word{n % 5}"}
        if n % 4:
            record["embedding"] = base64.b64encode(bytes([n % 3 * 51]) * 24 + rng.bytes(8)).decode()
        if timed and n % 7:
            record |= {"published": NOW + 500 - 600 * 1.2**n, "expires": NOW + 400 * (n + 1)}
        records.append(record)
    learner = Learner.start(Settings.of(**SMALL | MYOPIC | settings, news=True), FIELDS, records)
    items, clicks = ItemTable.build(records, learner.card.encoder), rng.pareto(1, (20, 6)) * 20
    counts = ClickCounts.of(items.keys[::3], clicks, 1.5 * clicks.sum(0), NOW - 100)
    parts = learner.agent.layout.split(noise := np.zeros(learner.agent.layout.size, np.float32))
    for name in (name for name in parts if name not in WORTH_TENSORS):
        parts[name][:] = rng.normal(0, 0.1, parts[name].shape)
    parts["fresh"][:] += np.linspace(0, 9, 16)  # so that all items count
    return learner.agent, learner.optimizer.weights + noise, items.with_slots(learner.slots, counts)


def episodes():
    """Whole logs: a click from before an episode passes no gradient back, on purpose."""
    rng, made = np.random.default_rng(1), []
    for length in (9, 1, 14, 3):
        clicked, times = np.arange(length) % 5 != 4, NOW + 30.0 * np.arange(length) ** 2
        nothing = np.zeros((length, 0), "f")
        log = Log(rng.integers(SIZE, size=length), clicked, times, nothing, nothing[0])
        steps = np.r_[~0, np.arange(length)]
        made.append(Episode(log, Cut(steps, None, np.arange(0)), 2**100 + length))
    return made


def losses(agent, weights, items):
    views = {name: part.expand(4, *part.shape) for name, part in agent.tensors(weights).items()}
    return agent.loss(views, items, episodes())[0].numpy().astype(np.float64)


@pytest.mark.parametrize("timed", [True, False], ids=["timed", "untimed"])
@pytest.mark.parametrize("case", CASES)
def test_every_tensor_of_every_stacked_device(case, timed):
    agent, weights, items = start(timed, **CASES[case])
    gradients, moved = agent.gradients(weights, items, episodes())[0], set()
    rng = np.random.default_rng(2)
    for device, gradient in enumerate(gradients):
        for name, part in agent.layout.split(gradient).items():
            # Along the gradient, and at random: that finds what a gradient leaves out.
            for direction in (part, rng.normal(size=part.shape)):
                step = np.zeros_like(weights)
                agent.layout.split(step)[name][:] = direction / (np.linalg.norm(direction) or 1)
                up, down = (losses(agent, weights + h * step, items) for h in (0.004, -0.004))
                slope = (up - down)[device] / 0.008
                assert slope == pytest.approx(gradient @ step, rel=0.02, abs=2e-3), (device, name)
            moved |= {name} if np.linalg.norm(part) > 0.02 else set()
    off = {"heads", "chance", *WORTH_TENSORS}  # their losses hold constants, and have own tests
    assert agent.layout.shapes.keys() - moved == (off if timed else {*off, "age"})


@pytest.mark.parametrize("cells", [1, 1000, 2**16])
@pytest.mark.parametrize("case", CASES)
def test_a_gradient_is_the_same_in_any_stack(case, cells, monkeypatch):
    agent, weights, items = start(timed=True, **CASES[case] | {"policy_weight": 0.1})
    monkeypatch.setattr(softmax, "GROUP_CELLS", cells)
    stacked = agent.gradients(weights, items, episodes())[0]
    for episode, gradient in zip(episodes(), stacked, strict=True):
        assert_close(agent.gradients(weights, items, [episode])[0][0], gradient)
