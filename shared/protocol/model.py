"""The model that a server publishes, and its file format."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, ValidationInfo

from dares.shared.arrays import Array, Floats, Keys
from dares.shared.catalog.counts import HALF_LIVES, NO_COUNTS, ClickCounts
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.text import TOKENIZER_VERSION
from dares.shared.episodes import EpisodeRules
from dares.shared.errors import ProtocolError, UpgradeError
from dares.shared.io.parsing import Checked, metadata_of, pack, parse, unknown_fields, unpack
from dares.shared.protocol.layout import Layout
from dares.shared.protocol.terms import Terms
from dares.shared.protocol.update import Label

SLOTS, SCALES = "slots", "offset_scales"
TRAINING, OFFSET = "training/", "offset/"
COUNTS = "counts/"
EXTRA = "extra/"  # tensors that a later release may add, and that this one need not understand
COUNT_TYPES = {"keys": np.uint64, "levels": np.uint8, "totals": np.float64, "time": np.float64}
HALF_MAX = 65504.0
OFFSET_MAX = 127


def up_to(latest: int, what: str) -> AfterValidator:
    def check(version: int) -> int:
        if version > latest:
            raise UpgradeError(f"the model has {what} {version}, after {latest}: upgrade dares")
        return version

    return AfterValidator(check)


def _with_tokenizer(encoder: Encoder, card: ValidationInfo) -> Encoder:
    version = card.data.get("tokenizer_version", encoder.version)  # absent if it is invalid
    if "version" in encoder.model_fields_set and encoder.version != version:
        raise ValueError(f"it has tokeniser {encoder.version}, and its card has {version}")
    return encoder.model_copy(update={"version": version})


class Card(Checked):
    """All that a device must know besides the weights."""

    agent: str
    agent_version: int = Field(default=1, ge=1)  # `Agent.formula_version`
    tokenizer_version: Annotated[int, Field(ge=1), up_to(TOKENIZER_VERSION, "tokeniser")] = 1
    options: dict[str, Any]
    encoder: Annotated[Encoder, AfterValidator(_with_tokenizer)]
    episodes: EpisodeRules
    terms: Terms


class Header(BaseModel):
    format: Annotated[int, Field(ge=1), up_to(3, "format")] = 1  # 2 has offsets, 3 has counts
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
    counts: ClickCounts = NO_COUNTS
    unknown: Sequence[str] = ()  # a later release's fields in the card, such as `terms.proof`

    def label(self, update: str) -> Label:
        """For an update with this id, computed on this model."""
        terms = self.card.terms.short_digest
        return Label(id=update, version=self.version, step=self.step, terms=terms)

    def placed(self, items: ItemTable) -> ItemTable:
        """`items` with this model's rows and counts."""
        return items.with_slots(self.slots, self.counts)

    def to_bytes(self) -> bytes:
        """For a file: it gives back exactly the model of a learner."""
        if self.training is self.ranking:
            return self._packed(1, self._named("", self.ranking))
        ranking, training = to_half(self.ranking), to_half(self.training)
        return self._packed(1, self._named("", ranking) | self._named(TRAINING, training))

    def to_download(self, row_tensors: Sequence[str], levels: int = OFFSET_MAX) -> bytes:
        """For devices: the exact training weights, and the ranking ones as a byte's offset each.

        No score or gradient reads a row that no item owns, so those are zeros, which compress.
        So do offsets with fewer `levels` on each side of zero.
        """
        training, offsets, scales = self.training.copy(), self.ranking - self.training, []
        for name, weights in product(row_tensors, (training, offsets)):
            self.layout.split(weights)[name][self.slots == 0] = 0
        if self.training is self.ranking:
            return self._packed(1, self._named("", training))
        for tensor in self.layout.split(offsets).values():
            scales.append(np.abs(tensor).max(initial=0) / levels)
            tensor /= scales[-1] or 1
        tensors = self._named(OFFSET, np.rint(offsets).astype(np.int8))
        tensors[SCALES] = np.array(scales, np.float32)
        return self._packed(2, self._named("", to_half(training)) | tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """What `to_bytes` or `to_download` gave."""
        header, (tensors, metadata) = read_header(data), unpack(data, "the model")
        tensors = {name: part for name, part in tensors.items() if not name.startswith(EXTRA)}
        prefix, kind = (OFFSET, "i") if SCALES in tensors else (TRAINING, "f")
        counts = _read_counts(tensors) if header.card.terms.cells else NO_COUNTS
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
            or layout.size != header.card.terms.size - header.card.terms.cells
            or (apart and Layout.of(apart) != layout)
            or scales.shape != (len(apart) if prefix == OFFSET else 0,)
            or any(part.dtype.kind != "f" for part in [*tensors.values(), scales])
            or any(part.dtype.kind != kind for part in apart.values())
        ):
            raise ProtocolError("the model's tensors do not match its header")
        ranking = training = layout.join(tensors)
        if len(scales):
            ranking = layout.join(apart)
            with np.errstate(all="ignore"):
                for tensor, scale in zip(layout.split(ranking).values(), scales, strict=True):
                    tensor *= scale
                ranking += training
        elif apart:
            training = layout.join(apart)
        if not (np.isfinite(ranking).all() and np.isfinite(training).all()):
            raise ProtocolError("the model has weights that are not finite")
        unknown = [path.removeprefix("card.") for path in unknown_fields(Header, metadata["dares"])]
        card, version, step = header.card, header.version, header.step
        return cls(card, version, step, layout, ranking, training, slots, counts, unknown)

    def _named(self, prefix: str, weights: Array) -> dict[str, Array]:
        return {prefix + name: tensor for name, tensor in self.layout.split(weights).items()}

    def _packed(self, form: int, tensors: dict[str, Array]) -> bytes:
        if self.card.terms.cells:
            parts = {name: np.atleast_1d(getattr(self.counts, name)) for name in COUNT_TYPES}
            form, tensors = 3, tensors | {COUNTS + name: part for name, part in parts.items()}
        header = Header(format=form, version=self.version, step=self.step, card=self.card)
        metadata = {"version": str(self.version), "dares": header.model_dump_json()}
        return pack({**tensors, SLOTS: self.slots}, metadata)


def read_header(data: bytes) -> Header:
    text = metadata_of(data, "the model").get("dares", "")
    return parse(Header, text, "the model's header", extra="ignore")


def _read_counts(tensors: dict[str, Array]) -> ClickCounts:
    """It takes them out of `tensors`."""
    keys, levels, totals, time = parts = [
        tensors.pop(COUNTS + n, np.empty(())) for n in COUNT_TYPES
    ]
    shapes = [(keys.size,), (keys.size, len(HALF_LIVES)), HALF_LIVES.shape, (1,)]
    forms = zip(parts, COUNT_TYPES.values(), shapes, strict=True)
    if any(part.dtype != kind or part.shape != shape for part, kind, shape in forms):
        raise ProtocolError("the model's counts do not have the form that the protocol sets")
    if not all(0 <= number < 1e30 for number in (*totals, *time)):
        raise ProtocolError("the model has counts that are negative or not finite")
    return ClickCounts(keys, levels, totals, float(time[0]))


def to_half(weights: Floats) -> Array:
    """A model with two sets of weights travels in half precision."""
    # NumPy takes forty times as long over a number that it must round as it underflows.
    clipped = weights.clip(-HALF_MAX, HALF_MAX)
    tiny = np.flatnonzero(np.abs(clipped) < 2**-14)
    clipped[tiny] = np.rint(clipped[tiny] * 2**24) / 2**24
    return clipped.astype(np.float16)
