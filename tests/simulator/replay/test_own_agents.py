"""The replay and `dares up` try a user's agent before they train it."""

import importlib

import pytest
from harness import ROOT

import dares
from dares.cli.devices import up
from dares.shared.data.news import generate_news
from dares.simulator.replay.clicks import ClickLog
from dares.simulator.replay.clock import replay
from dares.simulator.replay.settings import ReplaySettings


@pytest.fixture
def agents(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests" / "simulator")
    return importlib.import_module("faulty_agents")


def test_a_replay_refuses_a_broken_contract_and_stops_at_a_later_nan(agents):
    news = generate_news(readers=40, articles=30, days=6)
    for agent, cause in [(agents.Whole, "query.candidates"), (agents.Later, "NaN, in bias")]:
        with pytest.raises(dares.DaresError, match=cause):
            replay(ClickLog.of(news), ReplaySettings.of(agent=agent))


def test_a_replay_refuses_an_agent_with_a_private_vector():
    log = ClickLog.of(generate_news(readers=40, articles=30, days=6))
    with pytest.raises(dares.DaresError, match="no private vectors"):
        replay(log, ReplaySettings.of(agent="mf"))


def test_up_refuses_a_broken_contract_before_it_starts_anything(agents):
    with pytest.raises(dares.DaresError, match=r"query\.candidates"):
        up(agent="faulty_agents:Whole", port=0)
