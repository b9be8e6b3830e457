"""An immutable table of interactions, with its users and its catalogue."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from dares.shared.catalog.schema import Schema
from dares.shared.data.reading import engine
from dares.shared.data.reading.assembly import Contents, assemble, without_repeats
from dares.shared.data.reading.fields import frame_of
from dares.shared.data.reading.options import ColumnKind, read_options
from dares.shared.data.reading.raw import Sources, from_frame
from dares.shared.data.rows import queries, storage
from dares.shared.errors import DataError, SettingsError

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Codes:
    """Read-only arrays, one entry per interaction. `user` and `item` are row positions in
    `Dataset.users` and `Dataset.items`."""

    user: NDArray[np.int64]
    item: NDArray[np.int64]
    timestamp: NDArray[np.float64] | None = None
    rating: NDArray[np.float64] | None = None
    clicked: NDArray[np.bool_] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Interactions in time order. Every selection and split keeps all users and items, so
    positions agree between them. Rows live in DuckDB and may be larger than memory."""

    contents: Contents
    name: str = "data"
    synthetic: bool = False

    @classmethod
    def from_pandas(
        cls,
        interactions: pd.DataFrame,
        items: pd.DataFrame | None = None,
        users: pd.DataFrame | None = None,
        *,
        synthetic: bool = False,
        **options: object,
    ) -> "Dataset":
        """Takes the options of `load_dataset`."""
        settings = read_options(options)
        sources = Sources(
            from_frame(interactions, "the interactions table"),
            None if items is None else from_frame(items, "the items table"),
            None if users is None else from_frame(users, "the users table"),
        )
        return cls(assemble(sources, settings), settings.name or "data", synthetic)

    def __len__(self) -> int:
        return self.contents.table.size

    def __repr__(self) -> str:
        return (
            f"<Dataset {self.name}{' (synthetic)' * self.synthetic}: {len(self):,} interactions, "
            f"{len(self.contents.users):,} users, {len(self.contents.items):,} items>"
        )

    @property
    def schema(self) -> Schema:
        return self.contents.schema

    @property
    def items(self) -> pd.DataFrame:
        return self.contents.items.copy(deep=False)

    @property
    def users(self) -> pd.DataFrame:
        return self.contents.users.copy(deep=False)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.contents.columns

    def to_pandas(self) -> pd.DataFrame:
        return queries.frame(self.contents, self.columns, self.contents.table.whole())

    def batches(self) -> Iterator[pd.DataFrame]:
        """`to_pandas` in pieces of about a million rows, for data larger than memory."""
        for arrays in self.contents.table.batches("*"):
            yield queries.frame(self.contents, self.columns, arrays)

    def codes(self) -> Codes:
        return self._codes

    @cached_property
    def _codes(self) -> Codes:
        names = [name for name in self.columns if name in Codes.__dataclass_fields__]
        selection = ", ".join(["c0::BIGINT", "c1::BIGINT", *map(self.sql_name, names[2:])])
        arrays = engine.arrays(f"SELECT {selection} FROM {self.contents.table}")
        for array in arrays:
            array.flags.writeable = False
        return Codes(**dict(zip(names, arrays, strict=True)))

    def sql_name(self, column: str) -> str:
        return queries.sql_name(self.contents, column)

    def positions(self, role: Literal["user", "item"], ids: Iterable[object]) -> NDArray[np.intp]:
        """Rows of `users` or `items`. 196 and "196" are the same id; an unknown one raises."""
        return self.contents.ids[role].positions(ids)

    def select(self, condition: str = "", /, **equal: object) -> "Dataset":
        """The rows that meet every comparison: `select("rating >= 4", user=[196, 22])`."""
        return self._with(table=queries.select(self.contents, condition, equal))

    def take(self, mask: ArrayLike) -> "Dataset":
        """The rows where `mask`, one boolean per interaction, is true."""
        keep = np.asarray(mask)
        if keep.shape != (len(self),) or (keep.dtype != bool and len(self)):
            raise DataError(f"the mask must be {len(self)} booleans, one per interaction")
        return self._with(table=self.contents.table.take(keep.astype(bool, copy=False)))

    def drop(self, *columns: str) -> "Dataset":
        """The same rows without these columns. To drop rows, use `select` or `take`."""
        return replace(self, contents=queries.drop(self.contents, columns))

    def apply(self, column: str, function: Callable[[Any], object]) -> "Dataset":
        """Replace each value of a column by `function(value)`, called once per distinct value."""
        return replace(self, contents=queries.apply(self.contents, column, function))

    def deduplicate(self, keep: Literal["first", "last"] = "first") -> "Dataset":
        """One row for each user and item."""
        if keep not in ("first", "last"):
            raise SettingsError(f"keep must be 'first' or 'last', not {keep!r}")
        return self._with(table=without_repeats(self.contents.table, keep))

    def k_core(self, user: int = 5, item: int | None = None) -> "Dataset":
        """The largest part in which each user and each item has at least so many interactions."""
        table = queries.k_core(self.contents.table, user, user if item is None else item)
        return self if table is self.contents.table else self._with(table=table)

    def with_kinds(self, kinds: Mapping[str, ColumnKind]) -> "Dataset":
        """The same data with other kinds for some features."""
        return replace(self, contents=queries.with_kinds(self.contents, kinds))

    def unique(self, *columns: str) -> pd.DataFrame:
        """The distinct combinations of these columns (default: all), by first appearance."""
        return self.counts(*columns).iloc[:, :-1]

    def counts(self, *columns: str) -> pd.DataFrame:
        """`unique`, with a last column `count` of the rows that have each combination."""
        return queries.counts(self.contents, columns or self.columns)

    def count(self, *columns: str) -> int:
        """The number of distinct combinations of these columns; of rows, if none is named."""
        if not columns:
            return len(self)
        distinct = f"SELECT DISTINCT {', '.join(map(self.sql_name, columns))}"
        return int(engine.row(f"SELECT count(*) FROM ({distinct} FROM {self.contents.table})")[0])

    def min(self, column: str) -> Any:
        return queries.extreme(self.contents, column, "min")

    def max(self, column: str) -> Any:
        return queries.extreme(self.contents, column, "max")

    def user_vector(self, user: object) -> "pd.Series[float]":
        """The user's value for every item, by item id; see `matrix`."""
        return queries.vector(self.contents, "user", int(self.positions("user", [user])[0]))

    def item_vector(self, item: object) -> "pd.Series[float]":
        """Every user's value for the item, by user id; see `matrix`."""
        return queries.vector(self.contents, "item", int(self.positions("item", [item])[0]))

    def matrix(self) -> "csr_array":
        """(users, items): the rating, or else 1 for a click. Of repeats, the latest counts."""
        from scipy.sparse import csr_array

        users, items, values = engine.arrays(queries.cells(self.contents))
        shape = len(self.contents.users), len(self.contents.items)
        return csr_array((values, (users, items)), shape=shape)

    def fingerprint(self) -> str:
        """SHA-256 of rows, users, items and schema. The name and the file format do not count."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        users, items = self.contents.users, self.contents.items
        names = [self.columns, list(users), list(items), self.schema.model_dump()]
        digest = hashlib.sha256(json.dumps(names, sort_keys=True).encode())
        for table in (users, items):
            digest.update(_digest([[table[name].to_numpy() for name in table]]))
        digest.update(_digest(self.contents.table.batches("*")))
        return digest.hexdigest()

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a folder that `load_dataset` reads back identically."""
        storage.save(Path(folder), self.contents, self.name, self.synthetic, self.fingerprint())

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets `multiprocessing` hand a data set to a worker, which has a database of its own."""
        table = self.contents.table
        rows = frame_of(dict(zip(table.types, table.whole(), strict=True)))
        rest = {field.name: getattr(self.contents, field.name) for field in fields(Contents)[1:]}
        return _rebuild, (rows, table.types, rest, self.name, self.synthetic)

    def _with(self, table: engine.Table) -> "Dataset":
        return replace(self, contents=replace(self.contents, table=table))


def _digest(batches: Iterable[list[NDArray[Any]]]) -> bytes:
    """A hash per column, so that the size of the batches does not matter."""
    hashes: defaultdict[int, Any] = defaultdict(hashlib.sha256)
    for batch in batches:
        for position, array in enumerate(batch):
            if array.dtype.kind == "O":
                hashes[position].update(f"{json.dumps(array.tolist())[1:-1]}, ".encode())
            else:
                hashes[position].update(array.tobytes())
    return b"".join(column.digest() for column in hashes.values())


def _rebuild(
    rows: pd.DataFrame, types: dict[str, str], rest: dict[str, Any], name: str, synthetic: bool
) -> Dataset:
    selection = ", ".join(f"{column}::{kind} AS {column}" for column, kind in types.items())
    table = engine.Table(f"SELECT {selection} FROM copy", frames={"copy": rows})
    return Dataset(Contents(table, **rest), name, synthetic)
