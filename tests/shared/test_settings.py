"""A server's settings are apart from a simulation's."""

import pytest
from rig.devices import TINY

import dares
from dares.shared.errors import SettingsError
from dares.shared.settings import SIMULATOR_NAMES, Settings
from dares.simulator.settings import Simulation, SimulatorSettings
from dares.testing.recommenders import tastes


def test_a_server_knows_which_names_are_the_simulators():
    assert {*SIMULATOR_NAMES, "seed"} == Simulation.model_fields.keys()


def test_a_checkpoint_holds_none_of_them(bench):
    stored = bench(workers=7, patience=9, order="time").checkpoint().facts.settings
    assert not stored.keys() & SIMULATOR_NAMES
    assert stored == Settings.of(**TINY, news=False).flat()


def test_the_papers_preset_takes_a_larger_batch():
    assert Settings.of(preset="paper", batch_size=32).batching.batch_size == 32
    model = dares.Dares(preset="paper", batch_size=32, warmup=2).fit(tastes())
    assert model.model.step > 0


def test_a_concurrency_that_can_fill_no_batch_is_refused_only_in_a_simulation():
    assert Settings.of(batch_size=32, concurrency=5) == Settings.of(batch_size=32)
    with pytest.raises(SettingsError, match="can never fill"):
        SimulatorSettings.of(batch_size=32, concurrency=5)


def test_a_misspelt_name_gets_a_hint_from_either():
    for kind in (Settings, SimulatorSettings):
        with pytest.raises(SettingsError, match="did you mean 'workers'"):
            kind.of(worker=2)
