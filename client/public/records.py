"""The fields of the items that a device holds, and looking items up by them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from pydantic_core import from_json

from dares.shared.arrays import Array, Ints
from dares.shared.catalog.features import Record
from dares.shared.catalog.text import TOKENIZERS

SUBJECT_FIELDS = ["section", "topic", "category", "subject", "genre"]  # the first that it has
SUBJECT_FIELDS += ["sections", "topics", "categories", "subjects", "genres"]
TOKENIZER = TOKENIZERS[2]
Field = tuple[Ints, list[Any]]  # the positions of the items that have it, and their values


class Gist(NamedTuple):
    """What tells whether an item repeats another."""

    words: frozenset[str]  # of its title
    subject: str | None

    @classmethod
    def of(cls, record: Record) -> Self:
        named = {name.lower(): value for name, value in record.items()}
        subjects = (tag for name in SUBJECT_FIELDS if name in named for tag in tags(named[name]))
        return cls(frozenset(TOKENIZER.tokens("text", named.get("title"))), next(subjects, None))


class HeldRecords(dict[str, bytes]):
    """JSON by id, in the order of the item table. It parses only what is asked about, and once.

    So it must not be changed.
    """

    def __init__(self, records: dict[str, bytes]) -> None:
        super().__init__(records)
        self._gists: dict[str, Gist] = {}
        self._fields: dict[str, Field] = {}
        self._indexes: dict[str, dict[str, Ints]] = {}

    def fields_of(self, item: str) -> dict[str, Any]:
        return cast(dict[str, Any], from_json(self[item]))

    def gist_of(self, item: str) -> Gist:
        return self._gists.get(item) or self._gists.setdefault(item, Gist.of(self.fields_of(item)))

    def field(self, name: str) -> Field:
        if name not in self._fields:
            # Most records lack most fields, and only these characters are never escaped.
            hint = name.encode() if name.isascii() and name.isidentifier() else b""
            likely = {at: text for at, text in enumerate(self.values()) if hint in text}
            records = zip(likely, parsed(likely.values()), strict=True)
            found = {at: record[name] for at, record in records if name in record}
            self._fields[name] = np.fromiter(found, np.int64), list(found.values())
        return self._fields[name]

    def tagged(self, name: str, wanted: Iterable[str]) -> Ints:
        """The items whose field is, or lists, one of these `tags`."""
        if name not in self._indexes:
            index, (positions, values) = defaultdict(list), self.field(name)
            for position, value in zip(positions.tolist(), values, strict=True):
                for tag in tags(value):
                    index[tag].append(position)
            self._indexes[name] = {tag: np.array(holders) for tag, holders in index.items()}
        found = self._indexes[name]
        return np.concatenate([np.empty(0, np.int64), *(found[t] for t in wanted if t in found)])

    def passing(self, name: str, test: Callable[[Any], object]) -> Ints:
        positions, values = self.field(name)
        return positions[[bool(test(value)) for value in values]]

    @cached_property
    def pinned(self) -> Ints:
        return self.passing("pinned", lambda mark: mark is True)

    @cached_property
    def priorities(self) -> Array:
        (positions, values), priorities = self.field("priority"), np.zeros(len(self))
        priorities[positions] = values
        return priorities


def tags(value: object) -> list[str]:
    """A value as it is compared: its case and its type do not matter, and `|` parts several."""
    return TOKENIZER.tokens("tags", value)


def parsed(records: Iterable[bytes]) -> list[Record]:
    return cast(list[Record], from_json(b"[%b]" % b",".join(records)))
