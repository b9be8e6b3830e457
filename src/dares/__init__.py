"""Recommendations without collecting anyone's history."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dares.client.client import Client
    from dares.client.ranking.results import Fallback, Reason, Recommendation, Recommendations
    from dares.client.sending.sender import SyncReport
    from dares.shared.agents.agent import Agent, Options, Query
    from dares.shared.data.dataset import Dataset
    from dares.shared.data.loading import load_dataset
    from dares.shared.evaluation.off_policy import CtrEstimates, estimate_ctr
    from dares.shared.evaluation.results import Comparison, Result
    from dares.simulator.model import Dares
    from dares.simulator.toolkit.recommender import Scored
from dares.shared.errors import (
    DaresError,
    DataError,
    NotFittedError,
    PrivacyError,
    ProtocolError,
    ServiceError,
    SettingsError,
    UnknownIdError,
    UpgradeError,
)

__version__ = "0.1.0"
__all__ = ["Client", "Fallback", "Reason", "Recommendation", "Recommendations", "SyncReport"]
__all__ += ["Agent", "Comparison", "Dares", "Dataset", "Options", "Query", "Result", "Scored"]
__all__ += ["DaresError", "DataError", "NotFittedError", "PrivacyError", "ProtocolError"]
__all__ += ["ServiceError", "SettingsError", "UnknownIdError", "UpgradeError", "load_dataset"]
__all__ += ["CtrEstimates", "estimate_ctr"]

# Loaded on first use, so that a device never imports the simulator's libraries.
_HOMES = {
    "client.client": ("Client",),
    "client.sending.sender": ("SyncReport",),
    "client.ranking.results": ("Fallback", "Reason", "Recommendation", "Recommendations"),
    "shared.agents.agent": ("Agent", "Options", "Query"),
    "shared.data.dataset": ("Dataset",),
    "shared.data.loading": ("load_dataset",),
    "shared.evaluation.off_policy": ("CtrEstimates", "estimate_ctr"),
    "shared.evaluation.results": ("Comparison", "Result"),
    "simulator.model": ("Dares",),
    "simulator.toolkit.recommender": ("Scored",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"dares.{module}"), name)
    raise AttributeError(f"module 'dares' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
