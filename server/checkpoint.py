"""The learner's whole state as bytes, and the copies of it that are kept in the state folder."""

import logging
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from dares.server.learner import Learner
from dares.shared.agents.agent import Agent
from dares.shared.agents.registry import named_agent
from dares.shared.arrays import Array
from dares.shared.errors import ProtocolError, SettingsError
from dares.shared.files import write_private
from dares.shared.model import Card
from dares.shared.parsing import pack, parse, unpack
from dares.shared.settings import Settings

KEPT_FILES = 5
OPTIMIZER = "optimizer/"
log = logging.getLogger(__name__)


class Facts(BaseModel):
    format: Literal[1] = 1
    settings: dict[str, Any]
    card: Card
    version: int
    step: int
    staleness: float
    arms: dict[str, dict[str, int]]


class Checkpoint(NamedTuple):
    facts: Facts
    arrays: Mapping[str, Array]

    @classmethod
    def of(cls, learner: Learner) -> Self:
        facts = Facts(
            settings=learner.settings.flat(),
            card=learner.card,
            version=learner.version,
            step=learner.step,
            staleness=learner.staleness,
            arms=learner.totals(),
        )
        arrays = {OPTIMIZER + name: array for name, array in learner.optimizer.state.items()}
        return cls(facts, arrays | {"slots": learner.slots, "slot_since": learner.slot_since})

    def to_bytes(self) -> bytes:
        facts = self.facts.model_dump_json()
        return pack(self.arrays, {"dares": facts, "crc32": _checksum(facts, self.arrays)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays, metadata = unpack(data, "the checkpoint")
        if metadata.get("crc32") != _checksum(metadata.get("dares", ""), arrays):
            raise ProtocolError("the checkpoint does not match its checksum")
        return cls(parse(Facts, metadata["dares"], "the checkpoint"), arrays)

    def learner(
        self, own: str | type[Agent] | None = None, changes: Mapping[str, Any] | None = None
    ) -> Learner:
        """Carry on from here. `changes` may alter any setting that leaves the model's shape."""
        facts = self.facts
        stored = facts.settings | {"agent": named_agent(facts.card.agent, own)}
        learner = Learner(Settings.of(**stored | dict(changes or {})), facts.card.encoder)
        state = learner.optimizer.state
        same_shape = (
            learner.agent.layout == facts.card.build_agent(own).layout
            and learner.agent.name == facts.card.agent
        )
        if not same_shape:
            raise SettingsError(
                f"the stored model is of the {facts.card.agent} agent with {facts.card.options}, "
                "and these settings change its shape: use a new state folder"
            )
        learner.optimizer.start_from(self.arrays[OPTIMIZER + "weights"])
        for name in state:
            if OPTIMIZER + name in self.arrays:
                state[name][...] = self.arrays[OPTIMIZER + name]
        learner.slots = np.array(self.arrays["slots"])
        learner.slot_since = np.array(self.arrays["slot_since"])
        learner.version, learner.step = facts.version, facts.step
        learner.staleness = facts.staleness
        for row, arm in zip(learner.counters, learner.terms.arms, strict=True):
            row[:] = list(facts.arms[arm].values()) if arm in facts.arms else 0
        return learner


class CheckpointFiles:
    """The last few checkpoints, for when the one in the queue is lost or damaged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob("*.safetensors"), reverse=True)

    def keep(self, version: int, data: bytes) -> None:
        write_private(self.folder / f"{version:016}.safetensors", data)
        for path in self.paths()[KEPT_FILES:]:
            path.unlink(missing_ok=True)

    def newest_good(self) -> Checkpoint | None:
        for path in self.paths():
            try:
                return Checkpoint.from_bytes(path.read_bytes())
            except (ProtocolError, OSError) as error:
                log.warning("skipping %s: %s", path, error)
        return None


def _checksum(facts: str, arrays: Mapping[str, Array]) -> str:
    value = zlib.crc32(facts.encode())
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        value = zlib.crc32(
            array.data, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), value)
        )
    return str(value)
