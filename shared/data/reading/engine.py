"""The one DuckDB database that holds every data set's rows, and spills to disk when it is full.

No name or value from a user's data is ever written into SQL: columns are called `c0`, `c1`, ...
and values are bound as parameters.
"""

import atexit
import functools
import itertools
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dares.shared.errors import DataError, SettingsError

MEMORY_VARIABLE = "DARES_DATA_MEMORY"
DEFAULT_MEMORY = "600MB"
MAX_THREADS = 4  # each one needs its own sort and join buffers within the memory limit
BATCH_ROWS = 1 << 20

Parameters = Sequence[object]
Frames = Mapping[str, pd.DataFrame]

_numbers = itertools.count()
_unused: list[str] = []


@functools.cache
def _database() -> duckdb.DuckDBPyConnection:
    memory = os.environ.get(MEMORY_VARIABLE, DEFAULT_MEMORY)
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(wanted) if wanted.isdecimal() else os.cpu_count() or 1
    spill = tempfile.mkdtemp(prefix="dares-")  # readable by its owner only: it holds histories
    atexit.register(shutil.rmtree, spill, ignore_errors=True)
    config: dict[str, Any] = {"memory_limit": memory, "temp_directory": spill}
    config |= {"autoinstall_known_extensions": False, "threads": max(1, min(threads, MAX_THREADS))}
    try:
        database = duckdb.connect(config=config)
    except duckdb.Error:
        raise SettingsError(f"{MEMORY_VARIABLE} takes a size such as 4GB, not {memory!r}") from None
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    atexit.register(database.close)
    return database


@contextmanager
def _cursor(frames: Frames | None) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection of its own for each query, so that threads can share a data set."""
    with _database().cursor() as cursor:
        cursor.execute("SET enable_progress_bar = false")
        for name, table in (frames or {}).items():
            cursor.register(name, table)
        try:
            yield cursor
        except duckdb.OutOfMemoryException:
            fix = f"raise {MEMORY_VARIABLE}, or point TMPDIR at a larger disk"
            raise DataError(f"the data needs more memory or disk: {fix}") from None


def rows(sql: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
    with _cursor(None) as cursor:
        return cursor.execute(sql, parameters).fetchall()


def row(sql: str, parameters: Parameters = ()) -> tuple[Any, ...]:
    return rows(sql, parameters)[0]


def arrays(sql: str, parameters: Parameters = ()) -> list[NDArray[Any]]:
    """One array per selected column. A missing number is NaN."""
    with _cursor(None) as cursor:
        columns: Any = cursor.execute(sql, parameters).fetchnumpy().values()
    return [np.asarray(c.filled(np.nan) if np.ma.isMaskedArray(c) else c) for c in columns]


def numbered(values: Iterable[str]) -> str:
    return ", ".join(f"{value} AS c{at}" for at, value in enumerate(values))


def _shared(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind != "O":
        return values
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return np.asarray(distinct[codes])


class Table:
    """The stored result of a query. `rowid` counts its rows from 0, in the query's order."""

    def __init__(self, sql: str, parameters: Parameters = (), frames: Frames | None = None) -> None:
        self.name = f"t{next(_numbers)}"
        with _cursor(frames) as cursor:
            # The collector can run in the middle of a query, so tables are only dropped here.
            while _unused:
                cursor.execute(f"DROP TABLE IF EXISTS {_unused.pop()}")
            created = cursor.execute(f"CREATE TABLE {self.name} AS {sql}", parameters)
            self.size: int = created.fetchall()[0][0]
            described = cursor.execute(f"FROM {self.name} LIMIT 0").description
        self.types = {column[0]: str(column[1]) for column in described}
        self.lookups: list[Table] = []  # which SQL over this table may name, so they last as long
        weakref.finalize(self, _unused.append, self.name)

    def __str__(self) -> str:
        return self.name

    def batches(self, selection: str) -> Iterator[list[NDArray[Any]]]:
        """Yield the selected expressions in row order, a bounded number of rows at a time."""
        for start in range(0, self.size, BATCH_ROWS):
            within = f"rowid >= {start} AND rowid < {start + BATCH_ROWS}"
            yield arrays(f"SELECT {selection} FROM {self} WHERE {within}")

    def whole(self) -> list[NDArray[Any]]:
        """Every column. Equal texts of a batch are one object, which saves most of their memory."""
        if self.size <= BATCH_ROWS:
            return arrays(f"FROM {self}")
        return [
            np.concatenate([_shared(values) for (values,) in self.batches(column)])
            for column in self.types
        ]

    def take(self, mask: NDArray[np.bool_]) -> "Table":
        frames = {"mask": pd.DataFrame({"keep": mask}, copy=False)}
        return Table(f"SELECT {self}.* FROM {self} POSITIONAL JOIN mask WHERE keep", frames=frames)
