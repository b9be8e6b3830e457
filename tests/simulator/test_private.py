"""Private vectors in a simulation, and the agent that factorises with them."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dares
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import next_item
from dares.simulator.experiments.race import Race
from dares.simulator.federation.live import live_driver
from dares.simulator.federation.virtual import virtual_driver
from dares.simulator.toolkit.baselines import Popularity

USERS = np.arange(12)


@pytest.fixture
def agents(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module("faulty_agents")


def as_data(rows):
    return dares.load_dataset(pd.DataFrame(rows, columns=["user", "item"]))


def counts_of(model):
    return model.score_users(USERS)[:, 0].tolist()


@pytest.fixture(scope="module")
def forty_each():
    return as_data([(user, user + n) for user in USERS for n in range(40)])


@pytest.mark.parametrize(
    ("driver", "settings"),
    [
        (virtual_driver, {"max_staleness": 0, "concurrency": 12}),
        (virtual_driver, {"plain": True, "clip": None, "max_staleness": 0}),
        (lambda job: Race(job, synchronous=False, dropout=0.3).reports(), {}),
        (live_driver, {"plain": True, "workers": 1}),
    ],
    ids=["recomputed", "summed", "dropouts", "live"],
)
def test_every_driver_teaches_it_once_an_episode_and_pass(
    forty_each, agents, tmp_path, driver, settings
):
    model = dares.Dares(agent=agents.Counting, passes=2, **settings)
    updates = model.fit(forty_each, driver=driver).history.updates
    assert driver is live_driver or updates["recomputed"] or updates["wasted"]
    # A device that is left alone at the end, without a batch, never starts its last episodes.
    counts = counts_of(model)
    assert (sum(counts), max(counts)) == (updates["sent"], 2 * 5)
    model.save(tmp_path / "saved")
    assert counts_of(dares.Dares.load(tmp_path / "saved", agent=agents.Counting)) == counts


def test_early_stopping_keeps_the_vectors_of_the_best_model(forty_each, agents):
    model = dares.Dares(agent=agents.Counting, passes=20, validation=0.2, patience=10)
    updates = model.fit(forty_each).history.updates
    assert model.history.stopped_early
    assert sum(counts_of(model)) <= 4 * model.model.step + 8 < updates["applied"]


def test_a_vector_that_overflows_later_stops_the_simulation(forty_each, agents):
    with pytest.raises(dares.DaresError, match="`adapt` of the faulty agent"):
        dares.Dares(agent=agents.Overflowing).fit(forty_each)


def test_factorization_finds_tastes_that_popularity_cannot():
    """Synthetic: each of four groups reads its own 30 items."""
    rng = np.random.default_rng(0)
    rows = [(u, 30 * (u % 4) + i) for u in range(128) for i in rng.choice(30, 15, replace=False)]
    train, test = leave_k_out(as_data(rows), 1)
    models = dares.Dares(agent="mf", slots=120, passes=8), Popularity()
    own, usual = (next_item(model.fit(train), train, test)["hr10_full"] for model in models)
    assert own > 0.5 > 2 * usual
