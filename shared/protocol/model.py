"""The model that a server publishes, and its file format."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field

from dares.shared.agents.agent import Agent
from dares.shared.agents.registry import named_agent
from dares.shared.arrays import Array, Floats, Keys
from dares.shared.catalog.features import Encoder
from dares.shared.episodes import EpisodeRules
from dares.shared.errors import ProtocolError
from dares.shared.io.parsing import metadata_of, pack, parse, unpack
from dares.shared.protocol.layout import Layout
from dares.shared.protocol.terms import Terms

SLOTS, SCALES = "slots", "offset_scales"
TRAINING, OFFSET = "training/", "offset/"
HALF_MAX = 65504.0
OFFSET_MAX = 127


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
    format: Literal[1, 2] = 1  # 2 has offsets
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
        """For a file: it gives back exactly the model of a learner."""
        if self.training is self.ranking:
            return self._packed(1, self._named("", self.ranking))
        ranking, training = to_half(self.ranking), to_half(self.training)
        return self._packed(1, self._named("", ranking) | self._named(TRAINING, training))

    def to_download(self, row_tensors: Sequence[str]) -> bytes:
        """For devices: the exact training weights, and the ranking ones as a byte's offset each.

        No score or gradient reads a row that no item owns, so those are zeros, which compress.
        """
        training, offsets, scales = self.training.copy(), self.ranking - self.training, []
        for name, weights in product(row_tensors, (training, offsets)):
            self.layout.split(weights)[name][self.slots == 0] = 0
        if self.training is self.ranking:
            return self._packed(1, self._named("", training))
        for tensor in self.layout.split(offsets).values():
            scales.append(np.abs(tensor).max(initial=0) / OFFSET_MAX)
            tensor /= scales[-1] or 1
        tensors = self._named(OFFSET, np.rint(offsets).astype(np.int8))
        tensors[SCALES] = np.array(scales, np.float32)
        return self._packed(2, self._named("", to_half(training)) | tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """What `to_bytes` or `to_download` gave."""
        tensors, header = unpack(data, "the model")[0], read_header(data)
        prefix, kind = (TRAINING, "f") if header.format == 1 else (OFFSET, "i")
        slots, scales = tensors.pop(SLOTS, np.empty(())), tensors.pop(SCALES, np.empty(0))
        apart = {
            name.removeprefix(prefix): tensors.pop(name)
            for name in list(tensors)
            if name.startswith(prefix)
        }
        layout = Layout.of(tensors)
        if (
            slots.dtype != np.uint64
            or slots.ndim != 1
            or layout.size != header.card.terms.size
            or (apart and Layout.of(apart) != layout)
            or scales.shape != (len(apart) if prefix == OFFSET else 0,)
            or any(part.dtype.kind != "f" for part in [*tensors.values(), scales])
            or any(part.dtype.kind != kind for part in apart.values())
        ):
            raise ProtocolError("the model's tensors do not match its header")
        ranking = training = _joined(layout, tensors)
        if len(scales):
            ranking = layout.join(apart)
            with np.errstate(all="ignore"):
                for tensor, scale in zip(layout.split(ranking).values(), scales, strict=True):
                    tensor *= scale
                ranking += training
        elif apart:
            training = _joined(layout, apart)
        if not (np.isfinite(ranking).all() and np.isfinite(training).all()):
            raise ProtocolError("the model has weights that are not finite")
        return cls(header.card, header.version, header.step, layout, ranking, training, slots)

    def check_fits(self, agent: Agent) -> None:
        if agent.layout != self.layout or agent.capacity != len(self.slots):
            raise ProtocolError(f"the model's tensors do not fit the {agent.name} agent")

    def _named(self, prefix: str, weights: Array) -> dict[str, Array]:
        return {prefix + name: tensor for name, tensor in self.layout.split(weights).items()}

    def _packed(self, form: Literal[1, 2], tensors: dict[str, Array]) -> bytes:
        header = Header(format=form, version=self.version, step=self.step, card=self.card)
        metadata = {"version": str(self.version), "dares": header.model_dump_json()}
        return pack({**tensors, SLOTS: self.slots}, metadata)


def read_header(data: bytes) -> Header:
    return parse(Header, metadata_of(data, "the model").get("dares", ""), "the model's header")


def to_half(weights: Floats) -> Array:
    """A model with two sets of weights travels in half precision."""
    return torch.from_numpy(weights).clamp(-HALF_MAX, HALF_MAX).half().numpy()


def as_downloaded(weights: Floats) -> Floats:
    return torch.from_numpy(to_half(weights)).float().numpy()


def _joined(layout: Layout, tensors: dict[str, Array]) -> Floats:
    """torch widens half precision many times faster than NumPy."""
    flat = np.concatenate([tensors[name].ravel() for name in layout.shapes])
    return torch.from_numpy(flat).float().numpy()
