"""A sheet of an .xlsx workbook, with its cells as a CSV file would spell them."""

import itertools
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dares.shared.data.reading.delimited import HEADER_LINES, find_header, table_of
from dares.shared.data.reading.files import members
from dares.shared.data.reading.headers import Roles, count_roles, listing
from dares.shared.data.reading.raw import Raw, check_width
from dares.shared.errors import DataError

MAX_ROWS = 2**20  # as in a spreadsheet
MAX_CHARACTERS = 2**29


def read_workbook(path: Path, roles: Roles, columns: Sequence[str] | None, name: str | None) -> Raw:
    """The sheet of that name, or else the one visible sheet that names a role."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            members(zipfile.ZipFile(file))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = [sheet for sheet in book.worksheets if sheet.title == name] or visible
            heads = {sheet: _rows(path, sheet, HEADER_LINES).values() for sheet in sheets}
            named = [s for s in sheets if any(count_roles(row, roles) for row in heads[s])]
            if len(sheets := named or [s for s in sheets if heads[s]] or sheets[:1]) > 1:
                titles = listing([sheet.title for sheet in sheets])
                raise DataError(f"{path} has the sheets {titles}; name one with the option sheet")
            rows = _rows(path, sheets[0], MAX_ROWS)
    except DataError:
        raise
    except Exception as error:  # zip, XML and openpyxl each have their own
        raise DataError(f"{path} is not a readable workbook: {error!r:.100}") from None
    label = f"{path}, sheet {sheets[0].title}"
    head = [(number - 1, ",", rows[number]) for number in itertools.islice(rows, HEADER_LINES)]
    dialect = find_header(label, head, roles, columns)
    numbers = [number for number in rows if number > dialect.skip]
    width = max(map(len, [dialect.headers, *map(rows.__getitem__, numbers)]))
    table = table_of((rows[n] + [""] * (width - len(rows[n])) for n in numbers), width)
    headers = [*dialect.headers, *[""] * (width - len(dialect.headers))]
    return Raw(table, headers, label, lambda index: f"row {numbers[index]}")


def _rows(path: Path, sheet: Any, most: int) -> dict[int, list[str]]:
    """Those that are not blank, by number."""
    sheet.reset_dimensions()  # a stated size may be wrong, and would be filled with blanks
    rows, size = {}, 0
    for number, values in enumerate(itertools.islice(sheet.values, most), 1):
        check_width(str(path), len(values) or 1)
        cells = ["" if value is None else str(value).strip() for value in values]
        if (size := size + sum(map(len, cells)) + 8 * len(cells)) > MAX_CHARACTERS:
            raise DataError(f"{path} holds over {MAX_CHARACTERS:,} characters; save it as CSV")
        if any(cells):
            rows[number] = cells
    return rows
