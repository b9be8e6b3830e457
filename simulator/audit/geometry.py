"""The linear algebra that the attacks share. Vectors are rows."""

import numpy as np

from dares.shared.arrays import Array, Floats

TINY = 1e-12


def lengths(vectors: Array) -> Floats:
    result: Floats = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return result


def unit(vectors: Array) -> Floats:
    result: Floats = vectors / (lengths(vectors)[..., None] + TINY)
    return result


def centred(vectors: Array) -> Floats:
    result: Floats = vectors - vectors.mean(0)
    return result


def without(vectors: Floats, direction: Floats) -> Floats:
    """`direction` has unit length."""
    result: Floats = vectors - np.outer(vectors @ direction, direction)
    return result


def whitener(vectors: Array) -> Floats:
    """The matrix that evens out the spread of `vectors`. No direction gains more than tenfold."""
    _, singular, axes = np.linalg.svd(vectors.T @ vectors, hermitian=True)
    gains = (singular / (singular.mean() + TINY) + 0.01) ** -0.5
    result: Floats = (axes.T * gains @ axes).astype(np.float32)
    return result


def log(values: Array, floor: float = 1e-6) -> Floats:
    return np.log(values + floor, dtype=np.float32)


def columns(*parts: Array | float) -> Floats:
    """Put clues side by side on a new last axis, broadcasting them."""
    result = np.empty((*np.broadcast(*parts).shape, len(parts)), np.float32)
    for place, part in enumerate(parts):
        result[..., place] = part
    return result
