"""Every agent here keeps the contract that `dares.testing` ships. The built-in ones do more."""

import runpy

import numpy as np
import pytest
from harness import ROOT
from rig.closeness import assert_close

from dares.shared.agents.agent import Agent
from dares.shared.agents.registry import BUILT_IN, chosen_agent, named_agent
from dares.shared.errors import ProtocolError, SettingsError
from dares.simulator.rl.local_steps import LocalStepsAgent
from dares.simulator.rl.ratings import RatingAgent
from dares.testing.agents import AgentContract


class BuiltInContract(AgentContract):
    def test_gradients_are_those_of_the_loss(self):
        sample = self.sample()
        agent, episodes = sample.agent, sample.episodes(sample.log(12), sample.log(25))
        agent.options = agent.options.model_copy(update={"row_noise": 0})
        own = agent.gradients(sample.weights, sample.items, episodes)[0]
        assert np.linalg.norm(own, axis=1).all()
        assert_close(own, Agent.gradients(agent, sample.weights, sample.items, episodes)[0])

    @pytest.mark.parametrize("changed", ["loss", "gradients"])
    def test_a_subclass_that_changes_a_method_gets_no_shortcut(self, changed):
        def doubled(own, *arguments, **named):
            found, counters = getattr(self.agent, changed)(own, *arguments, **named)
            return 2 * found, counters

        subclass = AgentContract()
        subclass.settings = self.settings
        subclass.agent = type("Doubled", (self.agent,), {changed: doubled})
        subclass.test_the_simulators_shortcuts_give_what_devices_send()
        sample, agent = self.sample(), subclass.sample().agent
        given = sample.weights, sample.items, sample.episodes(sample.log(25))
        (found, counts), (usual, counters) = agent.gradients(*given), sample.agent.gradients(*given)
        assert_close(found, 2 * usual)
        assert counts.tolist() == counters.tolist()


class TestSequence(BuiltInContract):
    agent = BUILT_IN["sequence"]


class TestSequenceOnNews(BuiltInContract):
    agent = BUILT_IN["sequence"]
    settings = {"news": True, "slots": 16, "softmax_items": 8, "dropout": 0.2}  # noqa: RUF012


class TestPaper(BuiltInContract):
    agent = BUILT_IN["paper"]


class TestFactorization(BuiltInContract):
    agent = BUILT_IN["mf"]
    settings = {"slots": 40}  # noqa: RUF012


class TestRatings(AgentContract):
    agent = RatingAgent


class TestLocalSteps(AgentContract):
    agent = LocalStepsAgent


class TestTheExample(AgentContract):
    agent = runpy.run_path(ROOT / "examples" / "own_agent.py")["TasteAgent"]


def test_the_contract_catches_a_loss_that_mixes_devices():
    class Mixing(TestTheExample.agent):
        def loss(self, weights, items, episodes):
            losses, counters = super().loss(weights, items, episodes)
            return losses / len(episodes), counters

    suite = AgentContract()
    suite.agent = Mixing
    with pytest.raises(AssertionError):
        suite.test_stacked_gradients_equal_per_device_ones()


def test_a_path_that_a_model_names_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ProtocolError, match="pass its class"):
        named_agent("planted:Agent")


@pytest.mark.parametrize("choice", ["nonesuch", "json:loads", "no.such:Module", ":", 3])
def test_an_unknown_agent_is_a_clear_error(choice):
    with pytest.raises(SettingsError, match="agent"):
        chosen_agent(choice)
