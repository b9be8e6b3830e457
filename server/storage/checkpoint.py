"""The learner's whole state as bytes."""

import zlib
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from dares.server.learning.arms import ArmSums
from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Agent
from dares.shared.agents.registry import agent_for, named_agent
from dares.shared.arrays import Array
from dares.shared.errors import ProtocolError, ServiceError, SettingsError
from dares.shared.io.parsing import pack, parse, unpack
from dares.shared.protocol.model import Card
from dares.shared.settings import Settings, with_changes

OPTIMIZER, COUNTER = "optimizer/", "counter/"


class Facts(ArmSums):
    format: Literal[1, 2] = 2  # 2 has click counts
    settings: dict[str, Any]
    card: Card
    version: int
    step: int
    staleness: float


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
            **dict(learner.sums),
        )
        arrays = {OPTIMIZER + name: array for name, array in learner.optimizer.state.items()}
        arrays |= {COUNTER + name: array for name, array in learner.counter.state.items()}
        return cls(facts, arrays | {"slots": learner.slots, "slot_since": learner.slot_since})

    def to_bytes(self) -> bytes:
        facts = self.facts.model_dump_json()
        return pack(self.arrays, {"dares": facts, "crc32": _checksum(facts, self.arrays)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays, metadata = unpack(data, "the checkpoint")
        if metadata.get("crc32") != _checksum(metadata.get("dares", ""), arrays):
            raise ProtocolError("the checkpoint does not match its checksum")
        # It is whole, so falling back on an older one would throw good training away.
        what = "the checkpoint is from a later release"
        return cls(parse(Facts, metadata.get("dares", ""), what, ServiceError), arrays)

    def learner(
        self, own: str | type[Agent] | None = None, changes: Mapping[str, Any] | None = None
    ) -> Learner:
        """Carry on from here. `changes` may alter any setting that leaves the model's shape."""
        facts = self.facts
        stored = facts.settings | {"agent": named_agent(facts.card.agent, own)}
        settings = Settings.of(**with_changes(stored, changes or {}))
        learner = Learner(settings, facts.card.encoder, facts.card)
        before, after = agent_for(facts.card, own), learner.agent
        if (before.name, before.layout) != (after.name, after.layout):
            raise SettingsError(
                f"the stored model is of the {facts.card.agent} agent with {facts.card.options}, "
                "and these settings change its shape: use a new state folder"
            )
        learner.optimizer.start_from(self.arrays[OPTIMIZER + "weights"])
        learner.optimizer.restore({n.removeprefix(OPTIMIZER): a for n, a in self.arrays.items()})
        if facts.format > 1:
            learner.counter.state = {n: self.arrays[COUNTER + n] for n in learner.counter.state}
        learner.slots = np.array(self.arrays["slots"])
        learner.slot_since = np.array(self.arrays["slot_since"])
        learner.version, learner.step = facts.version, facts.step
        learner.staleness = facts.staleness
        learner.sums = ArmSums.under(learner.terms, facts, facts.step)
        return learner


def _checksum(facts: str, arrays: Mapping[str, Array]) -> str:
    value = zlib.crc32(facts.encode())
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        value = zlib.crc32(
            array.data, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), value)
        )
    return str(value)
