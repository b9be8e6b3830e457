"""Field values as vectors of a fixed width.

Categories and words are hashed, so new ones need no refit. Item numbers and word weights are
scaled by the public catalogue; user and context numbers by a fixed curve, because nobody may look
at their spread.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from dares.shared.arrays import Array, Ints
from dares.shared.catalog.excerpts import excerpt, excerpted
from dares.shared.catalog.schema import Kind, Schema
from dares.shared.catalog.sparse import SparseRows
from dares.shared.catalog.text import TOKENIZER_VERSION, TOKENIZERS, as_number, is_missing
from dares.shared.io.parsing import Checked

Record = Mapping[str, Any]
Cells = tuple[Ints, Ints, Array]  # rows, columns, values
Tokens = tuple[Ints, Ints]  # the row and the CRC-32 of each

ITEM_WIDTHS: dict[Kind, int] = {"number": 1, "category": 64, "tags": 64, "text": 128}
PERSONAL_WIDTHS: dict[Kind, int] = {"number": 17, "category": 32, "tags": 32, "text": 64}
WORD_COLUMNS = 2**20  # so many that two words rarely share one
MAX_DEVIATIONS = 5.0


class Encoder(Checked):
    """Everything that a device needs to build the same vectors as any other."""

    fields: Schema
    scales: dict[str, tuple[float, PositiveFloat]] = Field(default={})  # mean, spread
    idf: dict[str, list[float]] = Field(default={})  # a weight per hashed column of a text field
    # The tokeniser's. A file holds it once, as its card's `tokenizer_version`.
    version: int = Field(default=1, ge=1, le=TOKENIZER_VERSION, exclude=True)

    @classmethod
    def fit(cls, fields: Schema, catalog: Sequence[Record]) -> Self:
        scales, idf = {}, {}
        for name, kind in fields.item.items():
            values = [record.get(name) for record in catalog]
            if kind == "number":
                _, known = _numbers(name, values)
                mean, spread = (known.mean(), known.std()) if len(known) else (0.0, 1.0)
                scales[name] = (float(mean), float(spread) or 1.0)
            elif kind == "text":
                tokens = _hashed(kind, [*map(excerpt, values)], TOKENIZER_VERSION)
                _, columns, _ = _counts(tokens, ITEM_WIDTHS[kind])
                holders = np.bincount(columns, minlength=ITEM_WIDTHS[kind])
                idf[name] = (np.log((1 + len(catalog)) / (1 + holders)) + 1).round(4).tolist()
        return cls(fields=fields, scales=scales, idf=idf, version=TOKENIZER_VERSION)

    @model_validator(mode="after")
    def _covers_its_fields(self) -> Self:
        for name, kind in self.fields.item.items():
            if kind == "number" and name not in self.scales:
                raise ValueError(f"no scale for the number field {name!r}")
            if kind == "text" and len(self.idf.get(name, ())) != ITEM_WIDTHS[kind]:
                raise ValueError(f"no word weights for the text field {name!r}")
        return self

    @property
    def item_blocks(self) -> dict[str, slice]:
        """The columns of each item field. Fields come in order of name."""
        return _blocks(self.fields.item, ITEM_WIDTHS)

    @property
    def item_width(self) -> int:
        return _width(self.fields.item, ITEM_WIDTHS)

    @property
    def user_width(self) -> int:
        return _width(self.fields.user, PERSONAL_WIDTHS)

    @property
    def context_width(self) -> int:
        return _width(self.fields.context, PERSONAL_WIDTHS)

    def trimmed(self, record: Record) -> Record:
        """An item as devices get it, which is as much as they need for its features."""
        return excerpted(record, self.fields.item if self.version == 1 else ())

    def items_and_words(self, records: Sequence[Record]) -> tuple[SparseRows, SparseRows]:
        """Words are a one for each distinct word, tag and category, whatever its field."""
        content, tokens = self._encode(records, self.fields.item, public=True)
        rows, columns, _ = _counts(tokens, WORD_COLUMNS)
        shape = len(records), WORD_COLUMNS
        return content, SparseRows.from_cells(rows, columns, np.ones(len(rows)), shape)

    def users(self, records: Sequence[Record]) -> SparseRows:
        return self._encode(records, self.fields.user, public=False)[0]

    def contexts(self, records: Sequence[Record]) -> SparseRows:
        return self._encode(records, self.fields.context, public=False)[0]

    def _encode(
        self, records: Sequence[Record], fields: Mapping[str, Kind], *, public: bool
    ) -> tuple[SparseRows, Tokens]:
        widths = ITEM_WIDTHS if public else PERSONAL_WIDTHS
        nothing = np.empty(0, np.int64)
        parts: list[Cells] = [(nothing, nothing, nothing)]
        tokens: list[Tokens] = [(nothing, nothing)]
        for name, block in _blocks(fields, widths).items():
            kind, values = fields[name], [record.get(name) for record in records]
            if kind != "number":
                values = [*map(excerpt, values)] if public and self.version > 1 else values
                tokens.append(_hashed(kind, values, self.version))
                idf = self.idf.get(name) if public else None
                rows, columns, weights = _unit_counts(tokens[-1], widths[kind], idf)
            elif public:
                rows, columns, weights = _standardized(name, values, *self.scales[name])
            else:
                rows, columns, weights = _compressed(name, values)
            parts.append((rows, columns + block.start, weights))
        rows, columns, weights = map(np.concatenate, zip(*parts, strict=True))
        owners, hashes = map(np.concatenate, zip(*tokens, strict=True))
        shape = len(records), _width(fields, widths)
        return SparseRows.from_cells(rows, columns, weights, shape), (owners, hashes)


def _blocks(fields: Mapping[str, Kind], widths: Mapping[Kind, int]) -> dict[str, slice]:
    blocks, start = {}, 0
    for name in sorted(fields):
        blocks[name] = slice(start, start + widths[fields[name]])
        start = blocks[name].stop
    return blocks


def _width(fields: Mapping[str, Kind], widths: Mapping[Kind, int]) -> int:
    return sum(widths[kind] for kind in fields.values())


def _numbers(name: str, values: Sequence[Any]) -> tuple[Ints, Array]:
    rows = [row for row, value in enumerate(values) if not is_missing(value)]
    return np.array(rows, np.int64), np.array([as_number(name, values[row]) for row in rows])


def _standardized(name: str, values: Sequence[Any], mean: float, spread: float) -> Cells:
    rows, numbers = _numbers(name, values)
    scaled = np.clip((numbers - mean) / spread, -MAX_DEVIATIONS, MAX_DEVIATIONS)
    return rows, np.zeros_like(rows), scaled


def _compressed(name: str, values: Sequence[Any]) -> Cells:
    """Column 0 holds asinh(x) / 4; one of the other sixteen marks the band that x falls in."""
    rows, numbers = _numbers(name, values)
    curve = np.arcsinh(numbers)
    bands = 1 + np.floor(3 * curve).astype(np.int64) % (PERSONAL_WIDTHS["number"] - 1)
    scaled = np.clip(curve / 4, -MAX_DEVIATIONS, MAX_DEVIATIONS)
    return np.tile(rows, 2), np.r_[np.zeros_like(rows), bands], np.r_[scaled, np.ones(len(rows))]


class _Hashes(dict[str, int]):
    def __missing__(self, token: str) -> int:
        self[token] = crc = zlib.crc32(token.encode(errors="replace"))
        return crc


def _hashed(kind: Kind, values: Sequence[Any], version: int) -> Tokens:
    tokens_of = TOKENIZERS[version].tokens
    hashes, sizes, hash_of = list[int](), [], _Hashes().__getitem__
    for value in values:
        tokens = tokens_of(kind, value)
        hashes += map(hash_of, tokens)
        sizes.append(len(tokens))
    return np.arange(len(values)).repeat(sizes), np.fromiter(hashes, np.int64, len(hashes))


def _counts(tokens: Tokens, width: int) -> Cells:
    rows, hashes = tokens
    distinct, counts = np.unique(rows * width + hashes % width, return_counts=True)
    return distinct // width, distinct % width, counts


def _unit_counts(tokens: Tokens, width: int, idf: list[float] | None) -> Cells:
    rows, columns, counts = _counts(tokens, width)
    weights = counts * (np.array(idf)[columns] if idf else 1.0)
    lengths = np.sqrt(np.bincount(rows, weights**2))
    return rows, columns, weights / np.maximum(lengths[rows], 1e-12)
