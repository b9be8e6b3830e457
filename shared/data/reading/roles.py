"""Which column of a table has which role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dares.shared.catalog.schema import MARKS
from dares.shared.data.reading import engine
from dares.shared.data.reading.headers import Roles, column_name, listing, spelling
from dares.shared.data.reading.numerals import ROUNDED
from dares.shared.data.reading.options import ReadOptions
from dares.shared.data.reading.raw import Raw, RawColumn
from dares.shared.errors import DataError

IDS = ("user", "item")
_LOOKS = {
    "timestamp": r"^\d{9}|^(19|20)\d{6}$|\d[-/.] ?\w+[-/.] ?\d|[a-z]{3}.* \d{4}|\d年",
    "rating": r"^[-\d.,]+$",
    "clicked": r"^([-\d.,]+|true|false|yes|no)$",
}
_TOTAL = re.compile(
    r"(grand |sub-?)?(totals?|sum|total[et]|totaal|summ[ae]|somme|gesamt(summe|ergebnis)?|итого"
    r"|average|mean|合[計计]|总计)( g[eé]n?[eé]?ral)?\W*(\d+( \w+\W*|\)))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Columns:
    """A table's columns by the name that each goes by."""

    raw: Raw
    roles: dict[str, RawColumn]
    features: dict[str, RawColumn]
    note: str  # which column got which role, for people


def assign_roles(raw: Raw, roles: Roles, options: ReadOptions, usual: str = "") -> Columns:
    """`usual` is the header of these ids in the interactions. A column in `kinds` has no role."""
    # A spreadsheet's empty columns have no name, nor have the row numbers that pandas and R write.
    filled = () if all(raw.headers) else raw.column(0).ask("count(COLUMNS(*))")
    names = {
        at: column_name(header) or f"column_{at + 1}"
        for at, header in enumerate(raw.headers)
        if header or (at and filled[at])
    }
    places = {name: at for at, name in names.items()}
    for name in (name for at, name in names.items() if places[name] != at):
        raise DataError(f"{raw.label} has two columns called {name!r}; rename or remove one")
    # Release 0.1.0 let features have these names.
    kinds = {column_name(name): kind for name, kind in (raw.kinds | options.kinds).items()}
    freed = {"embedding", *(mark for mark in MARKS if kinds.get(mark) != "extra")} & kinds.keys()
    wanted = {role: column_name(getattr(options, role, "") or "") for role in roles}
    found = {role: places[name] for role, name in wanted.items() if name in places}
    for role in [role for role in roles if role not in (*found, *freed)]:
        if wanted[role] and role not in IDS:  # an id's option may be meant for another table
            raise raw.lacks(wanted[role])
        taken = [*found.values(), *(places.get(column_name(name)) for name in options.kinds)]
        free = [raw.column(at) for at in names if at not in taken]
        if best := _best(free, role, roles[role], options, usual):
            found[role] = best.position
        elif role in IDS:
            raise DataError(
                f"{raw.label} has no {role} column among {listing(raw.headers)}; name it with the "
                f"option {role}, or give the option columns if the file has no header"
            )
    found = {role: found[role] for role in roles if role in found}
    note = ", ".join(f"{role} = {raw.headers[at]}" for role, at in found.items())
    if totals := _totals(raw, next(iter(found.values()))):
        note += f"; totals left out from {raw.locate(raw.table.size - totals)} on"
        raw = raw.changed({}, where=f"rowid < {raw.table.size - totals}")
    raw = _unnested(raw, found)
    features: dict[str, RawColumn] = {}
    for at, name in names.items():
        if at not in found.values():
            while name in features or name in roles.keys() - freed:  # the role went to another
                name += "_"
            features[name] = raw.column(at)
    columns = {role: raw.column(at) for role, at in found.items()}
    columns |= {role: _as_id(columns[role], role) for role in IDS if role in columns}
    return Columns(raw, columns, features, f"{Path(raw.label).name}: {note}")


def _best(
    free: list[RawColumn], role: str, patterns: Sequence[str], options: ReadOptions, usual: str
) -> RawColumn | None:
    """The one column whose header says the role best. Two that say it equally are an error."""
    ranked = []
    for column in free:
        name = spelling(column.header)
        matches = [re.fullmatch(pattern, name) for pattern in patterns]
        if match := next(filter(None, matches), None):
            sample = column.first(column.text, 20) if role in _LOOKS.keys() - {name} else []
            fits = any(re.search(_LOOKS[role], value[:100].lower()) for value in sample)
            is_new, place = column_name(column.header) not in options.known, matches.index(match)
            rank = is_new, name == role and role not in IDS, fits, -place, name == spelling(usual)
            if fits or column.is_list or not match.groupdict().get("guess"):
                ranked.append((rank, column))
    best = [column for rank, column in ranked if rank == max(rank for rank, _ in ranked)]
    best = [c for c in best if role not in IDS or spelling(c.header) != role] or best
    exact = [c for _, c in ranked if spelling(c.header) == role and c not in best]
    if exact and spelling(best[0].header) != f"{role}id":
        # The plain layout's `item` is the id beside a `sku`, unless it would merge two of them.
        sizes = best[0].ask(", ".join(f"count(DISTINCT {c.sql})" for c in exact + best))
        is_its_id = spelling(best[0].header).startswith(role)  # as `item_code` is
        best = exact if sizes[0] == max(sizes) else best if is_its_id else exact + best
    if len(best) > 1:
        fix = f"name one with the option {role}" if role in ReadOptions.model_fields else "keep one"
        rivals = listing([column.header for column in best])
        raise DataError(f"{best[0].raw.label}: each of {rivals} could be the {role}; {fix}")
    return best[0] if best else None


def _totals(raw: Raw, id_position: int) -> int:
    """How many last rows hold only a word such as Total, in place of an id, and numbers."""
    cells = ", ".join(raw.column(at).text for at in range(len(raw.headers)))
    last = f"WHERE rowid >= {max(raw.table.size - 3, 1)} ORDER BY rowid DESC"
    rows = engine.rows(f"SELECT {cells} FROM {raw.table} {last}")
    for count, row in enumerate(rows):
        label, *others = [cell for cell in row if cell] or [""]
        is_total = len(row) > 1 and _TOTAL.fullmatch(label) and row[id_position] in ("", label)
        if not is_total or not all(re.match(r"=|\W*(\d|$)", cell) for cell in others):
            return count
    return len(rows)


def _unnested(raw: Raw, found: dict[str, int]) -> Raw:
    """A row with a list of items, or of users, becomes one row for each, as do lists beside it."""
    lists = [raw.column(at) for role, at in found.items() if role != "embedding"]
    lists = [column for column in lists if column.is_list]
    if not lists or lists[0].position not in map(found.get, IDS):
        return raw
    for column in lists[1:]:
        problem = f"is not a list as long as that in {lists[0].header!r}"
        column.refuse(f"len({column.sql}) <> len({lists[0].sql})", problem)
    return raw.changed({c.position: f"unnest(coalesce({c.sql}, [NULL]))" for c in lists})


def _as_id(column: RawColumn, role: str) -> RawColumn:
    text = column.sql if column.type == "VARCHAR" else f"nullif({column.text}, '')"
    # Blank, or a JSON or Python object or list: 91 and 123 are its opening brackets.
    nested = rf"regexp_matches({text}, '^.[\x22\x27]|^\[[\d, ]*\]$')"
    odd = f"if(ord({text}) IN (91, 123), {nested}, {text} IS NULL)"
    if "INT" in column.type and column.is_numeric:
        text, odd = "''", f"{column.sql} IS NULL"
    has_odd, has_point = column.ask(f"bool_or({odd}), bool_or(contains({text}, '.'))")
    if has_odd:
        column.refuse(odd, f"is not an id; every row needs one, or set the option {role}")
    if column.type in ("FLOAT", "DOUBLE"):
        exact = 2 ** (24 if column.type == "FLOAT" else 53)
        column.refuse(f"abs({column.sql}) >= {exact}", "is too long for a float; read ids as text")
    elif column.type == "VARCHAR" and has_point:
        rounded = rf"regexp_full_match({text}, '{ROUNDED}|-?\d\.\d+[eE]\+\d\d')"
        column.refuse(rounded, "was rounded by a spreadsheet; export the column as text")
        # pandas writes whole numbers this way once their column has held a blank.
        if column.ask(rf"bool_and(regexp_full_match({column.sql}, '-?\d+\.0'))")[0]:
            return replace(column, without_point=True)
    return column
