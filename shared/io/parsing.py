"""Checked reading of settings, JSON and safetensors, with one-line errors."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from dares.shared.arrays import Array
from dares.shared.errors import DaresError, ProtocolError

Parsed = TypeVar("Parsed", bound=BaseModel)


def parse(
    kind: type[Parsed], source: object, what: str, error: type[DaresError] = ProtocolError
) -> Parsed:
    """Validate JSON text, or a Python value, as `kind`."""
    try:
        if isinstance(source, str | bytes):
            return kind.model_validate_json(source)
        return kind.model_validate(source)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"]))
        reason = first["msg"].removeprefix("Value error, ")
        raise error(": ".join(filter(None, [what, place[:100], reason]))) from None


def pack(tensors: Mapping[str, Array], metadata: Mapping[str, str]) -> bytes:
    # safetensors silently writes wrong values for an array that is not contiguous.
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    data = safetensors.numpy.save(contiguous, dict(metadata))
    # It lists metadata in a random order, and equal contents should be equal bytes.
    end = _header_end(data)
    header = json.dumps(
        json.loads(data[8:end]), sort_keys=True, separators=(",", ":"), ensure_ascii=False
    )
    return b"".join([data[:8], header.encode().ljust(end - 8), memoryview(data)[end:]])


def unpack(data: bytes, what: str) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors and the metadata of a safetensors file."""
    with _reading(what):
        return safetensors.numpy.load(data), metadata_of(data, what)


def metadata_of(data: bytes, what: str) -> dict[str, str]:
    with _reading(what):
        header = json.loads(data[8 : _header_end(data)])
        return header.get("__metadata__") or {}


def _header_end(data: bytes) -> int:
    return 8 + int.from_bytes(data[:8], "little")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise ProtocolError(f"{what} is not valid safetensors: {error!s:.100}") from None
