"""A saved model: a folder with `model.json` and `arrays.safetensors`, and no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from dares.shared.errors import DataError, ProtocolError, SettingsError
from dares.shared.io.parsing import pack, unpack

FORMAT = 1
DESCRIPTION, ARRAYS = "model.json", "arrays.safetensors"


def write(folder: Path, sections: Mapping[str, Mapping[str, Any]]) -> None:
    """Store named values: numeric arrays, sparse matrices, and whatever JSON holds unchanged."""
    arrays: dict[str, np.ndarray] = {}
    described = {
        section: {name: _encode(section, name, value, arrays) for name, value in values.items()}
        for section, values in sections.items()
    }
    blob = pack(arrays, {})
    header = {"format": FORMAT, "sha256": hashlib.sha256(blob).hexdigest(), "sections": described}
    contents = {ARRAYS: blob, DESCRIPTION: json.dumps(header).encode()}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            (folder / f"{name}.partial").write_bytes(content)
        for name in contents:
            (folder / f"{name}.partial").replace(folder / name)
    except OSError as error:
        raise DataError(f"cannot save a model in the folder {folder}: {error.strerror}") from error


def read(folder: Path) -> dict[str, dict[str, Any]]:
    """The sections given to `write`."""
    try:
        text, blob = (folder / DESCRIPTION).read_bytes(), (folder / ARRAYS).read_bytes()
    except OSError as error:
        raise DataError(f"{folder} holds no saved model: cannot read {error.filename}") from error
    try:
        header = json.loads(text)
        if header["format"] != FORMAT:
            raise ValueError(f"it has format {header['format']}, and this dares reads {FORMAT}")
        if header["sha256"] != hashlib.sha256(blob).hexdigest():
            raise ValueError(f"{ARRAYS} is damaged, or belongs to another model")
        arrays, _ = unpack(blob, ARRAYS)
        return {
            section: {name: _decode(f"{section}/{name}", v, arrays) for name, v in values.items()}
            for section, values in header["sections"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ProtocolError(f"cannot read the model in {folder}: {error}") from error


def _encode(section: str, name: str, value: Any, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    key = f"{section}/{name}"
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[key] = value
        return {"kind": "array", "shape": value.shape}
    if scipy.sparse.issparse(value):
        rows = value.tocsr()
        arrays |= {f"{key}/{part}": getattr(rows, part) for part in ("data", "indices", "indptr")}
        return {"kind": "sparse", "shape": rows.shape}
    plain = list(value) if isinstance(value, tuple) else value
    try:
        stored = json.loads(json.dumps(plain, default=_plain_number))
        if stored == plain or (isinstance(plain, float) and np.isnan(plain)):
            return {"kind": "tuple" if isinstance(value, tuple) else "json", "value": stored}
    except (TypeError, ValueError):
        pass
    raise SettingsError(
        f"cannot save {name!r}, a {type(value).__name__}: keep it as a numeric array or plain "
        "JSON, or override _state and _restore"
    )


def _plain_number(value: object) -> object:
    if not isinstance(value, np.generic):
        raise TypeError(type(value))
    return value.item()


def _decode(key: str, described: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    if described["kind"] == "array":
        return arrays[key].reshape(described["shape"])
    if described["kind"] == "sparse":
        parts = tuple(arrays[f"{key}/{part}"] for part in ("data", "indices", "indptr"))
        rows = scipy.sparse.csr_array(parts, shape=tuple(described["shape"]))
        rows.check_format()  # compiled routines trust the indices
        return rows
    return tuple(described["value"]) if described["kind"] == "tuple" else described["value"]
