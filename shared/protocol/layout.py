"""Named tensors as one flat vector: in order of name, each in row-major order."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dares.shared.arrays import Array, Floats


@dataclass(frozen=True)
class Layout:
    shapes: Mapping[str, tuple[int, ...]]

    @classmethod
    def of(cls, tensors: Mapping[str, Array]) -> Self:
        return cls({name: tensors[name].shape for name in sorted(tensors)})

    @cached_property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())

    def join(self, tensors: Mapping[str, Array]) -> Floats:
        return np.concatenate([tensors[name].ravel() for name in self.shapes], dtype=np.float32)

    def split(self, flat: Array) -> dict[str, Array]:
        """Views of `flat`, whose last axis is the flat one. Leading axes are kept."""
        leading = flat.shape[:-1]
        return {name: flat[..., span].reshape(leading + shape) for name, span, shape in self._spans}

    @cached_property
    def _spans(self) -> list[tuple[str, slice, tuple[int, ...]]]:
        spans, start = [], 0
        for name, shape in self.shapes.items():
            spans.append((name, slice(start, start := start + math.prod(shape)), shape))
        return spans
