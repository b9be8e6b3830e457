import pytest
from rig.devices import ITEMS

from dares.server.first_start import Pretrained, first_start
from dares.shared.agents.sequence.agent import MYOPIC


@pytest.mark.parametrize("given", [{}, {"horizon": 5}])
def test_a_budget_that_is_turned_on_later_makes_the_model_myopic_too(bench, given):
    running, changes = bench(), {"epsilon": 4} | given
    stored = running.checkpoint().learner()
    past = Pretrained(stored.model(), stored.settings, ITEMS, None)
    from_run = first_start(None, lambda: past, changes, {}, {}).learner(ITEMS)
    restarts = running.establish(**changes), running.establish(epsilon=4)
    for learner in (from_run, *restarts):
        assert learner.settings.flat().items() >= (MYOPIC | given).items()
