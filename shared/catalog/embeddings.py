"""An item's vector: 256 signs as base64 in the catalogue, and a row of unit length in memory.

Two items' rows have a product of about 1 - 2a/pi, where `a` is the angle between the vectors that
their publisher gave.
"""

import base64
import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dares.shared.arrays import Array, Flags, Floats
from dares.shared.errors import DataError

WIDTH = 256
FORMS = "a list of two or more finite numbers, or 32 bytes as base64"
_COMPACT = re.compile(r"[A-Za-z0-9+/]{43}=")


def is_compact(value: object) -> bool:
    return isinstance(value, str) and _COMPACT.fullmatch(value) is not None


def as_embedding(name: str, value: Any) -> str | None:
    """The catalogue's form, of that form or of numbers. Zeros, or no numbers, are no vector."""
    if is_compact(value):
        return str(value)
    try:
        vector = np.array(numbers_in(value) if isinstance(value, str) else value, np.float64)
    except (TypeError, ValueError, OverflowError):
        vector = np.array(np.nan)
    if vector.ndim != 1 or len(vector) == 1 or not np.isfinite(vector).all():
        raise DataError(f"{name} takes {FORMS}, not {value!r:.60}")
    if not vector.any():
        return None
    signs = vector / np.abs(vector).max() @ _directions(len(vector)) > 0
    return base64.b64encode(np.packbits(signs).tobytes()).decode()


def numbers_in(text: str) -> list[str]:
    """With one kind of separator, so that a decimal comma is an error and never two numbers."""
    inside = text.strip().strip("[](){}")
    return inside.split(next((mark for mark in "|;," if mark in inside), None))


@lru_cache(4)
def _directions(length: int) -> Array:
    """[length, WIDTH]. They depend on nothing else, or separate pushes would not agree.

    Making them orthogonal keeps more of an item's nearest neighbours than chance alone does.
    """
    noise = np.frombuffer(hashlib.shake_256(b"dares embedding").digest(length * WIDTH), np.uint8)
    left, _, right = np.linalg.svd(noise.reshape(length, WIDTH) - 127.5, full_matrices=False)
    directions: Array = left @ right
    return directions


def decoded(values: Sequence[Any]) -> Floats:
    """Any other value is no vector: a catalogue of release 0.1.0 may use the name for a field."""
    if not any(values):
        return np.zeros((len(values), 0), np.float32)
    present = np.array([is_compact(value) for value in values])
    data = b"".join([base64.b64decode(values[row]) for row in np.flatnonzero(present).tolist()])
    return from_signs(present, np.frombuffer(data, np.uint8))


def from_signs(present: Flags, signs: Array) -> Floats:
    """`signs` has WIDTH bits for each item that has a vector. If none has, there is no width."""
    vectors = np.zeros((len(present), WIDTH * present.any()), np.float32)
    if len(signs):
        vectors[present] = (np.unpackbits(signs).reshape(-1, WIDTH) - np.float32(0.5)) / 8
    return vectors


def to_signs(vectors: Floats) -> tuple[Flags, Array]:
    present = vectors[:, :1].any(axis=1)
    return np.asarray(present), np.packbits((vectors > 0)[present])


def taken(vectors: Floats, rows: Array) -> Floats:
    return vectors[rows] if vectors[rows, :1].any() else np.zeros((len(rows), 0), np.float32)


def stacked(above: Floats, below: Floats) -> Floats:
    both = np.zeros((len(above) + len(below), max(above.shape[1], below.shape[1])), np.float32)
    both[: len(above), : above.shape[1]] = above
    both[len(above) :, : below.shape[1]] = below
    return both
