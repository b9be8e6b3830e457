"""The model that a server publishes, and its file format."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field

from dares.shared.agents.agent import Agent
from dares.shared.agents.registry import named_agent
from dares.shared.arrays import Array, Floats, Keys
from dares.shared.episodes import EpisodeRules
from dares.shared.errors import ProtocolError
from dares.shared.features import Encoder
from dares.shared.layout import Layout
from dares.shared.parsing import metadata_of, pack, parse, unpack
from dares.shared.terms import Terms

SLOTS = "slots"
TRAINING = "training/"
HALF_MAX = 65504.0


class Card(BaseModel):
    """All that a device must know besides the weights."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    agent: str
    options: dict[str, Any]
    encoder: Encoder
    episodes: EpisodeRules
    terms: Terms

    def build_agent(self, own: str | type[Agent] | None = None) -> Agent:
        kind = named_agent(self.agent, own)
        return kind(parse(kind.options_type, self.options, "the model's options"), self.encoder)


class Header(BaseModel):
    format: Literal[1] = 1
    version: int = Field(ge=0, lt=2**63)
    step: int = Field(ge=0, lt=2**63)
    card: Card


@dataclass(frozen=True, eq=False)
class Model:
    card: Card
    version: int  # rises whenever anything here changes
    step: int  # optimiser steps so far, the unit of staleness
    layout: Layout
    ranking: Floats  # the weights that rank
    training: Floats  # the weights that gradients are taken at; `ranking` itself unless averaged
    slots: Keys  # the key of the item that owns each row; 0 for a free one

    def to_bytes(self) -> bytes:
        tensors = self.layout.split(self.ranking)
        if self.training is not self.ranking:
            tensors = self.layout.split(to_half(self.ranking))
            training = self.layout.split(to_half(self.training))
            tensors |= {TRAINING + name: tensor for name, tensor in training.items()}
        header = Header(version=self.version, step=self.step, card=self.card)
        metadata = {"version": str(self.version), "dares": header.model_dump_json()}
        return pack({**tensors, SLOTS: self.slots}, metadata)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors, header = unpack(data, "the model")[0], read_header(data)
        slots = tensors.pop(SLOTS, np.empty(()))
        apart = {
            name.removeprefix(TRAINING): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(TRAINING)
        }
        layout = Layout.of(tensors)
        if (
            slots.dtype != np.uint64
            or slots.ndim != 1
            or layout.size != header.card.terms.size
            or (apart and Layout.of(apart) != layout)
            or any(part.dtype.kind != "f" for part in [*tensors.values(), *apart.values()])
        ):
            raise ProtocolError("the model's tensors do not match its header")
        ranking = layout.join(tensors)
        training = layout.join(apart) if apart else ranking
        if not (np.isfinite(ranking).all() and np.isfinite(training).all()):
            raise ProtocolError("the model has weights that are not finite")
        return cls(header.card, header.version, header.step, layout, ranking, training, slots)

    def check_fits(self, agent: Agent) -> None:
        if agent.layout != self.layout or agent.capacity != len(self.slots):
            raise ProtocolError(f"the model's tensors do not fit the {agent.name} agent")


def read_header(data: bytes) -> Header:
    return parse(Header, metadata_of(data, "the model").get("dares", ""), "the model's header")


def to_half(weights: Floats) -> Array:
    """A model with two sets of weights travels in half precision."""
    return torch.from_numpy(weights).clamp(-HALF_MAX, HALF_MAX).half().numpy()


def as_downloaded(weights: Floats) -> Floats:
    return torch.from_numpy(to_half(weights)).float().numpy()
