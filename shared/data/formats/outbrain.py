"""Outbrain: page views are clicks on documents, and each shown ad is a click or a non-click on the
document that it promotes."""

from dataclasses import replace

from dares.shared.data.reading import engine
from dares.shared.data.reading.delimited import find_dialect, read_delimited
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.files import Files
from dares.shared.data.reading.headers import column_name
from dares.shared.data.reading.numerals import boolean, is_missing, number
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Raw, Sources
from dares.shared.errors import DataError

EPOCH_MILLISECONDS = 1465876799998
LOG_FILES = r"(page_views|page_views_sample|clicks_train)\.csv"
_IDS = {name: [name] for name in ("documentid", "displayid", "adid")}
_HEADERS = ("user", "timestamp", "platform", "country", "state", "area", "item", "clicked")
_TAGS = {"categories": "category_id", "topics": "topic_id", "entities": "entity_id"}
_KINDS: dict[str, ColumnKind] = dict.fromkeys((*_HEADERS[2:6], "source", "publisher"), "category")
_KINDS |= {**dict.fromkeys(_TAGS, "tags"), "display_id": "extra", "traffic_source": "extra"}


def read_outbrain(files: Files, options: ReadOptions) -> Sources:
    meta = wanted = None
    if options.publisher is not None or "documents_meta.csv" in files:
        meta = _read(files, "documents_meta.csv", options)
    if meta is not None and options.publisher is not None:
        own = f"FROM {meta.table} WHERE {meta.named('publisher_id').sql} = ?"
        query = f"SELECT {meta.named('document_id').sql} {own}"
        if not (wanted := {row[0] for row in engine.rows(query, [str(options.publisher)])}):
            raise DataError(f"{meta.label} has no document of publisher {options.publisher}")
    views = [name for name in ("page_views.csv", "page_views_sample.csv") if name in files]
    parts = [_page_views(_read(files, name, options, wanted), options) for name in views[:1]]
    if "clicks_train.csv" in files:
        parts.append(_shown_ads(files, options, wanted))
    table = parts[0] if len(parts) == 1 else Table(f"FROM {parts[0]} UNION ALL FROM {parts[1]}")
    log = Raw(table, [*_HEADERS, "display_id", "traffic_source"], str(files.folder), kinds=_KINDS)
    return Sources(log, None if meta is None else _documents(files, meta, log, options))


def _read(files: Files, name: str, options: ReadOptions, wanted: set[str] | None = None) -> Raw:
    """Rows about other documents than the `wanted` are dropped before anything stores them."""
    dialect = find_dialect(files[name], _IDS, options)
    names = [column_name(header) for header in dialect.headers]
    if wanted is None or "document_id" not in names:
        return read_delimited(files[name], dialect)
    position = names.index("document_id")

    def keep(line: str) -> bool:
        cells = line.split(dialect.delimiter, position + 1)
        return len(cells) <= position or cells[position].strip('" \n') in wanted

    return read_delimited(files[name], replace(dialect, keep=keep))


def _visit(raw: Raw, options: ReadOptions) -> dict[str, str]:
    """The columns that page views and ad displays share."""
    user, time = raw.named("uuid"), raw.named("timestamp")
    user.refuse(f"{user.sql} IS NULL", "is not an id; every row needs its user")
    time.refuse(is_missing(time), "is not a time; fill it in or remove the row")
    place = f"string_split(nullif({raw.named('geo_location').sql}, '--'), '>')"
    return {
        "user": user.sql,
        "timestamp": f"({number(time, options.decimal)} + {EPOCH_MILLISECONDS}) / 1000",
        "platform": rf"nullif({raw.named('platform').sql}, '\N')",
        **{name: f"{place}[{at + 1}]" for at, name in enumerate(("country", "state", "area"))},
    }


def _page_views(raw: Raw, options: ReadOptions) -> Table:
    click = {"item": raw.named("document_id").sql, "clicked": "true", "display": "NULL::VARCHAR"}
    source = {"traffic_source": raw.named("traffic_source").sql}
    return raw.reshaped(_visit(raw, options) | click | source).table


def _shown_ads(files: Files, options: ReadOptions, wanted: set[str] | None) -> Table:
    shown = _read(files, "clicks_train.csv", options)
    events = _read(files, "events.csv", options)
    promoted = _read(files, "promoted_content.csv", options)
    displays = events.reshaped(_visit(events, options) | {"id": events.named("display_id").sql})
    ads = promoted.reshaped({name: promoted.named(name).sql for name in ("ad_id", "document_id")})
    visit, ad = shown.named("display_id"), shown.named("ad_id")
    visit.refuse(f"{visit.text} NOT IN (SELECT c6 FROM {displays.table})", "is not in events.csv")
    ad.refuse(f"{ad.text} NOT IN (SELECT c0 FROM {ads.table})", "is not in promoted_content.csv")
    clicks = shown.reshaped(dict(enumerate([visit.sql, ad.sql, boolean(shown.named("clicked"))])))
    return Table(
        f"""SELECT d.c0, d.c1, d.c2, d.c3, d.c4, d.c5, a.c1 AS c6, s.c2 AS c7, s.c0 AS c8,
            NULL::VARCHAR AS c9, s.origin
        FROM {clicks.table} s JOIN {displays.table} d ON d.c6 = s.c0
        JOIN {ads.table} a ON a.c0 = s.c1
        WHERE {"true" if wanted is None else "a.c1 IN (SELECT unnest(?))"} ORDER BY s.rowid""",
        [] if wanted is None else [sorted(wanted)],
    )


def _documents(files: Files, meta: Raw, log: Raw, options: ReadOptions) -> Raw:
    """The documents that the log names, with their tags from the surest to the least sure."""
    names = {"item": "document_id", "source": "source_id", "publisher": "publisher_id"}
    columns = {name: meta.named(header).sql for name, header in names.items()}
    time = meta.named("publish_time").sql  # scraped from the pages, so any year may turn up
    columns["published"] = rf"if(regexp_matches({time}, '^[03-9]\d{{3}}-'), NULL, {time})"
    logged = f"{columns['item']} IN (SELECT c6 FROM {log.table})"
    documents = replace(meta, kinds=_KINDS).reshaped(columns, logged)
    for name in [name for name in _TAGS if f"documents_{name}.csv" in files]:
        raw = _read(files, f"documents_{name}.csv", options)
        document, tag = raw.named("document_id").sql, raw.named(_TAGS[name]).sql
        confidence = number(raw.named("confidence_level"), options.decimal)
        table = Table(
            f"""SELECT d.*, tags AS c{len(documents.headers)} FROM {documents.table} d LEFT JOIN (
                SELECT {document} AS id, string_agg({tag}, '|' ORDER BY {confidence} DESC, rowid)
                    AS tags
                FROM {raw.table} WHERE {document} IN (SELECT c0 FROM {documents.table}) GROUP BY 1
            ) ON id = d.c0 ORDER BY d.rowid"""
        )
        documents = replace(documents, table=table, headers=[*documents.headers, name])
    return documents
