"""Recommendations without collecting anyone's history."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dares.shared.errors import DaresError

if TYPE_CHECKING:
    from dares.client.client import Client
    from dares.shared.agents.agent import Agent
    from dares.shared.data.dataset import Dataset
    from dares.shared.data.loading import load_dataset
    from dares.simulator.model import Dares

__all__ = ["Agent", "Client", "Dares", "DaresError", "Dataset", "load_dataset"]
__version__ = "0.1.0"

# Loaded on first use, so that a device never imports the simulator's libraries.
_HOMES = {
    "Agent": "dares.shared.agents.agent",
    "Client": "dares.client.client",
    "Dares": "dares.simulator.model",
    "Dataset": "dares.shared.data.dataset",
    "load_dataset": "dares.shared.data.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dares' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
