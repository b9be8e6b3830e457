"""The catalogue as agents see it: one position per item, and an array per property."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar, cast

import numpy as np

from dares.shared.arrays import Array, Flags, Floats, Ints, Keys, Times
from dares.shared.catalog import embeddings
from dares.shared.catalog.counts import NO_COUNTS, ClickCounts
from dares.shared.catalog.features import Encoder, Record
from dares.shared.catalog.negatives import sample_negatives
from dares.shared.catalog.sparse import SparseRows

NEGATIVE_TRIES = 16
Derived = TypeVar("Derived")


def item_keys(ids: Sequence[str]) -> Keys:
    """The first eight bytes of each id's SHA-256. A model names the owner of each slot by it."""
    return digests(map(str.encode, ids))


def digests(texts: Iterable[bytes]) -> Keys:
    whole = b"".join([hashlib.sha256(text).digest() for text in texts])
    return np.frombuffer(whole, "<u8")[::4].copy()


def reserved_column(records: Sequence[Record], name: str, default: float) -> Times:
    values = np.array([record.get(name) for record in records], np.float64)  # None becomes NaN
    return np.where(np.isnan(values), default, values)


def find(keys: Keys | Ints, wanted: Keys | Ints, order: Ints | None = None) -> Ints:
    """Where each of `wanted` stands in `keys`, or -1. `order` sorts `keys`, if that is known."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys) if order is None else order
    places = order.take(keys.searchsorted(wanted, sorter=order), mode="clip")
    return np.where(keys[places] == wanted, places, -1)


@dataclass(frozen=True, eq=False)
class ItemTable:
    """Immutable, so that an agent may keep what it derives from one."""

    ids: list[str]
    keys: Keys
    content: SparseRows  # [items, encoder.item_width]
    words: SparseRows  # [items, WORD_COLUMNS]
    embeddings: Floats  # [items, 256], of length 1 or all zeros; [items, 0] if no item has one
    published: Times  # -inf where the catalogue gives no time
    expires: Times  # +inf where the catalogue gives no time; -inf for a retired item
    slots: Ints  # the item's row in the model, or -1 if it is ranked from its content alone
    counts: ClickCounts = NO_COUNTS

    @classmethod
    def build(cls, records: Sequence[Record], encoder: Encoder) -> Self:
        ids = [record["item"] for record in records]
        content, words = encoder.items_and_words(records)
        return cls(
            ids=ids,
            keys=item_keys(ids),
            content=content,
            words=words,
            embeddings=embeddings.decoded([record.get("embedding") for record in records]),
            published=reserved_column(records, "published", -np.inf),
            expires=reserved_column(records, "expires", np.inf),
            slots=np.full(len(ids), -1),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def positions(self) -> dict[str, int]:
        return self.derived(_positions)

    @property
    def timed(self) -> bool:
        """Whether any item is ever unavailable."""
        return self.derived(_timed)

    @cached_property
    def counted(self) -> Ints:
        """Each item's place in `counts`, or -1."""
        return self._places_in(self.counts.keys)

    def shares(self, positions: Ints) -> Floats:
        """[positions, half-lives] of all clicks; zeros for an item that is not counted."""
        return self.counts.shares.take(self.counted[positions], axis=0)

    def derived(self, make: Callable[[Self], Derived]) -> Derived:
        """`make(self)`, worked out once for all models. So it must not read `slots` or `counts`."""
        made = self._derived
        return cast(Derived, made[make] if make in made else made.setdefault(make, make(self)))

    def with_slots(self, owners: Keys, counts: ClickCounts = NO_COUNTS) -> Self:
        table = replace(self, slots=self._places_in(owners), counts=counts)
        vars(table)["_derived"] = self._derived
        return table

    @cached_property
    def _derived(self) -> dict[object, Any]:
        return {}

    def _places_in(self, keys: Keys) -> Ints:
        places = np.full(len(self) + 1, -1)
        places[find(self.keys, keys, self.derived(_key_order))] = np.arange(len(keys))
        return places[:-1]

    def take(self, positions: Ints) -> Self:
        return type(self)(
            [self.ids[position] for position in positions.tolist()],
            self.keys[positions],
            self.content.take(positions),
            self.words.take(positions),
            embeddings.taken(self.embeddings, positions),
            self.published[positions],
            self.expires[positions],
            self.slots[positions],
            self.counts,
        )

    def append(self, other: Self) -> Self:
        return type(self)(
            self.ids + other.ids,
            np.r_[self.keys, other.keys],
            self.content.append(other.content),
            self.words.append(other.words),
            embeddings.stacked(self.embeddings, other.embeddings),
            np.r_[self.published, other.published],
            np.r_[self.expires, other.expires],
            np.r_[self.slots, other.slots],
            self.counts,
        )

    def available(self, time: float | Array, positions: Array | slice = slice(None)) -> Flags:
        """Which items could be shown at `time`."""
        return (self.published[positions] <= time) & (time < self.expires[positions])

    def negatives(self, touched: Ints, times: Times, rng: np.random.Generator) -> Ints:
        """One untouched item for each time, available then if a few tries find one.

        It is -1 for a person who has touched every item.
        """
        tries = self.negative_tries
        drawn = sample_negatives(len(self), touched, len(times) * tries, rng)
        if not len(drawn):
            return np.full(len(times), -1)
        return self.first_available(drawn.reshape(len(times), tries), times)

    @property
    def negative_tries(self) -> int:
        return NEGATIVE_TRIES if self.timed else 1

    def first_available(self, tries: Ints, times: Times) -> Ints:
        """Of each row of `tries`, the first item that is available at its time, or the first."""
        if not self.timed:
            return tries[:, 0]
        first = self.available(times[:, None], tries).argmax(axis=1)
        return np.take_along_axis(tries, first[:, None], axis=1)[:, 0]


def _positions(items: ItemTable) -> dict[str, int]:
    return dict(zip(items.ids, range(len(items)), strict=True))


def _timed(items: ItemTable) -> bool:
    return bool((items.published > -np.inf).any() or (items.expires < np.inf).any())


def _key_order(items: ItemTable) -> Ints:
    return np.argsort(items.keys)
