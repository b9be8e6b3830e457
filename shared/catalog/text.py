"""A field's value as text, as a number, or as tokens."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dares.shared.catalog import scripts
from dares.shared.catalog.schema import TAG_SEPARATOR, Kind
from dares.shared.errors import DataError

MAX_TOKENS = 128  # per value; the rest of a long text is ignored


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


def _as_in_javascript(value: object) -> str:
    """What `String(value)` gives there, where every number is a double."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    number = float(str(value))  # by way of text, a huge integer becomes infinity
    if not number or 1e-6 <= abs(number) < 1e21:
        return np.format_float_positional(number + 0.0, trim="-")  # -0.0 + 0.0 is 0.0
    return np.format_float_scientific(number, trim="-", exp_digits=1).replace("inf", "Infinity")


class Tokenizer(NamedTuple):
    written: Callable[[object], str]
    folded: Callable[[str], str]
    words: Callable[[str], list[str]]
    spaces: str | None  # trimmed from a category or a tag

    def tokens(self, kind: Kind, value: object) -> list[str]:
        if not isinstance(value, str):
            listed = isinstance(value, list | tuple)
            parts: Any = value if listed else [] if is_missing(value) else [value]
            value = TAG_SEPARATOR.join(map(self.written, parts))
        text = self.folded(value)
        if kind == "text":
            return self.words(text)[:MAX_TOKENS]
        pieces = text.split(TAG_SEPARATOR) if kind == "tags" else [text]
        return [token for piece in pieces if (token := piece.strip(self.spaces))][:MAX_TOKENS]


# A model keeps its version for ever. Add one whenever a value would give other tokens, or tokens
# other features.
TOKENIZERS = {
    1: Tokenizer(as_text, str.lower, re.compile(r"\w+").findall, None),
    2: Tokenizer(_as_in_javascript, scripts.folded, scripts.words, scripts.SPACES),
}
TOKENIZER_VERSION = max(TOKENIZERS)
