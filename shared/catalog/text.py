"""A field's value as text, as a number, or as tokens."""

import math
import re
from typing import Any

from dares.shared.catalog.schema import TAG_SEPARATOR, Kind
from dares.shared.errors import DataError

TOKENIZER_VERSION = 1  # rises whenever a value would give other tokens, or tokens other features
MAX_TOKENS = 128  # per value; the rest of a long text is ignored
WORD = re.compile(r"\w+")


def is_missing(value: object) -> bool:
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def as_text(value: object) -> str:
    """The text of an id or a category: 7, 7.0 and "7" are the same, and "007" is not."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value)


def as_number(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < 1e100:
        raise DataError(f"the field {name!r} takes a finite number, not {value!r:.60}")
    return number


def tokens_of(kind: Kind, value: object) -> list[str]:
    if not isinstance(value, str):
        parts = value if isinstance(value, list | tuple) else [] if is_missing(value) else [value]
        value = TAG_SEPARATOR.join(map(as_text, parts))
    text = value.lower()
    if kind == "text":
        return WORD.findall(text)[:MAX_TOKENS]
    pieces = text.split(TAG_SEPARATOR) if kind == "tags" else [text]
    return [*filter(None, map(str.strip, pieces))][:MAX_TOKENS]
