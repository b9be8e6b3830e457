"""An item's vector: 32 bytes in the catalogue, and a row of unit length in memory."""

import base64
from collections.abc import Sequence

import numpy as np

from dares.shared.arrays import Floats

WIDTH = 256


def decoded(values: Sequence[str | None]) -> Floats:
    """[items, WIDTH], zeros for an item without a vector; [items, 0] if none has one."""
    rows = [row for row, value in enumerate(values) if value]
    vectors = np.zeros((len(values), WIDTH if rows else 0), np.float32)
    if rows:
        data = np.frombuffer(b"".join(map(base64.b64decode, filter(None, values))), np.uint8)
        vectors[rows] = (np.unpackbits(data).reshape(-1, WIDTH) - np.float32(0.5)) / 8
    return vectors


def stacked(above: Floats, below: Floats) -> Floats:
    width = max(above.shape[1], below.shape[1])
    return np.concatenate(
        [np.pad(part, [(0, 0), (0, width - part.shape[1])]) for part in (above, below)]
    )
