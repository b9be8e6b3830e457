"""What every agent and every recommender must do, as pytest classes to subclass."""

import pytest

pytest.register_assert_rewrite("dares.testing.agents", "dares.testing.recommenders")

from dares.testing.agents import AgentContract  # noqa: E402
from dares.testing.recommenders import RecommenderContract  # noqa: E402

__all__ = ["AgentContract", "RecommenderContract"]
