"""How much of an item reaches a device: short values whole, and the start of long ones."""

import re
from collections.abc import Container, Mapping
from itertools import accumulate, islice
from typing import Any

from dares.shared.catalog.schema import RESERVED_ITEM_COLUMNS, TAG_SEPARATOR

MAX_WHOLE = 300  # characters: room for any title, and for most summaries
EXCERPT = 50  # characters that are left of a longer value
ADDRESS = re.compile(r"(https?://|/)[!-~]{1,2000}")  # of a picture, say; a part of one is useless
LAST_WORD = re.compile(r"[\s|]+[^\s|]{0,30}\Z")  # some scripts have no spaces to look for

# What the models of release 0.1.0 read of a value, and the most that is sent for their sake.
WORD, WORDS_READ, MAX_READ = re.compile(r"\w+"), 128, 1000


def excerpt(value: Any) -> Any:
    """A text or a list of over `MAX_WHOLE` characters is cut to `EXCERPT`, at a word's end."""
    return _start(value, EXCERPT) if _is_long(value) else value


def excerpted(record: Mapping[str, Any], read: Container[str] = ()) -> Mapping[str, Any]:
    """Reserved columns stay whole. The fields in `read` keep what a model of 0.1.0 reads."""
    cut = {
        name: _as_read(value) if name in read else _start(value, EXCERPT)
        for name, value in record.items()
        if _is_long(value) and name not in RESERVED_ITEM_COLUMNS
    }
    return {**record, **cut} if cut else record


def _is_long(value: object) -> bool:
    if isinstance(value, str):
        return len(value) > MAX_WHOLE and not ADDRESS.fullmatch(value)
    return isinstance(value, list | tuple) and len(_joined(value)) > MAX_WHOLE


def _as_read(value: Any) -> Any:
    """It ends before the first word that is not read."""
    text = value if isinstance(value, str) else _joined(value)
    unread = next(islice(WORD.finditer(text), WORDS_READ, None), None)
    length = min(unread.start() if unread else len(text), MAX_READ)
    return value if length == len(text) else _start(value, length, whole_words=length < MAX_READ)


def _start(value: Any, length: int, *, whole_words: bool = False) -> Any:
    if isinstance(value, str):
        start = value[:length] if whole_words else LAST_WORD.sub("", value[: length + 1])[:length]
        return start.rstrip() + "…" * (TAG_SEPARATOR not in start)  # it would rename a tag
    ends = accumulate(len(str(part)) + 1 for part in value)
    fitting = [part for part, end in zip(value, ends, strict=True) if end <= length + 1]
    return fitting or [_start(str(value[0]), length, whole_words=whole_words)]


def _joined(parts: Any) -> str:
    return TAG_SEPARATOR.join(map(str, parts))
