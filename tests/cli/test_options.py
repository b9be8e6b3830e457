"""KEY=VALUE options, as a variable gives them."""

import pytest

from dares.cli.options import pairs
from dares.shared.errors import SettingsError


def test_json_in_a_variable_may_hold_spaces():
    variable = 'arms={ "agent": 0.5, "most_read": 0.5 } batch_size=2'
    wanted = {"arms": {"agent": 0.5, "most_read": 0.5}, "batch_size": 2}
    assert pairs("--set", variable.split()) == wanted
    with pytest.raises(SettingsError, match="not 'plain'"):
        pairs("--set", [*variable.split(), "plain"])
