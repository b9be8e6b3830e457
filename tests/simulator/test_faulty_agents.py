"""An agent that would give a wrong result in silence stops the simulation, with the cause."""

import importlib
from pathlib import Path

import pandas as pd
import pytest
from harness import JOIN

import dares
from dares.shared.agents.paper.agent import PaperAgent
from dares.shared.data.news import generate_news
from dares.simulator.federation.live import live_driver
from dares.simulator.federation.shard import worker_for
from dares.simulator.federation.worker import Orders
from dares.simulator.rl.a2c import FederatedA2C
from dares.simulator.rl.central import central_driver

NAN = r"[1-4] of [1-4] updates of the faulty agent have a gradient that is NaN, in bias"


@pytest.fixture(scope="module")
def news():
    return generate_news(readers=40, articles=30, days=6)


@pytest.fixture
def agents(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return importlib.import_module("faulty_agents")


def test_a_broken_contract_is_refused_before_training(news, agents):
    for cause, agent in agents.FAULTS.items():
        with pytest.raises(dares.DaresError, match=cause):
            dares.Dares(agent=agent).fit(news, driver=pytest.fail)
    assert dares.Dares(agent=agents.Sound, batch_size=4).fit(news).history.updates["applied"]


@pytest.mark.parametrize(
    "settings",
    [{}, {"plain": True, "clip": None}, {"plain": True, "clip": None, "batch_size": 1}],
    ids=["separate", "summed", "single"],
)
def test_a_later_nan_stops_virtual_time(news, agents, settings):
    with pytest.raises(dares.DaresError, match=NAN):
        dares.Dares(agent=agents.Later, **settings).fit(news)


def test_a_later_nan_stops_a_live_run(news, agents):
    with pytest.raises(dares.DaresError, match=NAN):
        dares.Dares(agent=agents.Later, plain=True, workers=1).fit(news, driver=live_driver)


def test_a_live_worker_checks_a_built_in_agent_too(federation, monkeypatch, tmp_path):
    running = federation(agent="paper", plain=True)
    usual = PaperAgent.gradients

    def spoiled(*given):
        gradients, counters = usual(*given)
        return gradients * float("nan"), counters

    monkeypatch.setattr(PaperAgent, "gradients", spoiled)
    rows = pd.DataFrame({"user": 1, "item": [f"item-{n}" for n in range(20)]})
    orders = Orders(server=running.url, key=JOIN, client={"plain": True}, workers=1)
    with pytest.raises(dares.DaresError, match="the paper agent have a gradient that is NaN"):
        worker_for(orders, dares.load_dataset(rows), tmp_path, print).run()


def test_a_nan_stops_a_centralised_baseline(news):
    class Broken(FederatedA2C):
        def descend(self, optimizer, loss):
            super().descend(optimizer, lambda weights: loss(weights) * float("nan"))

    with pytest.raises(dares.DaresError, match="step 1 made the weights of a2c-f NaN"):
        dares.Dares(agent=Broken).fit(news, driver=central_driver)
