"""Checked reading of settings, JSON and safetensors, with one-line errors."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError

from dares.shared.arrays import Array
from dares.shared.errors import DaresError, ProtocolError

Parsed = TypeVar("Parsed", bound=BaseModel)


class Checked(BaseModel):
    """Values that never change once checked, with no unknown name and no infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def parse(
    kind: type[Parsed],
    source: object,
    what: str,
    error: type[DaresError] = ProtocolError,
    *,
    extra: Literal["ignore"] | None = None,
) -> Parsed:
    """Validate JSON text, or a Python value, as `kind`. `extra` passes over unknown fields."""
    try:
        if isinstance(source, str | bytes):
            return kind.model_validate_json(source, extra=extra)
        return kind.model_validate(source, extra=extra)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = ".".join(map(str, first["loc"]))
        reason = first["msg"].removeprefix("Value error, ")
        raise error(": ".join(filter(None, [what, place[:100], reason]))) from None


def unknown_fields(kind: type[BaseModel], text: str) -> list[str]:
    """The dotted paths of those that `parse` passed over."""
    try:
        kind.model_validate_json(text)
    except ValidationError as invalid:
        return [".".join(map(str, error["loc"])) for error in invalid.errors()]
    return []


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
        return dict(header.get("__metadata__") or {})


def _header_end(data: bytes) -> int:
    return 8 + int.from_bytes(data[:8], "little")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise ProtocolError(f"{what} is not valid safetensors: {error!s:.100}") from None
