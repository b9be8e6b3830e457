"""MIND: impression logs with real non-clicks, each reader's earlier clicks, and the articles."""

from dares.shared.data.reading.delimited import read_bare
from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.files import Files
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Sources
from dares.shared.data.reading.times import seconds

_BEHAVIORS = ("impression", "user", "time", "history", "shown")
_NEWS = ("item", "category", "subcategory", "title", "abstract", "link", "in title", "in abstract")
_KINDS: dict[str, ColumnKind] = {"category": "category", "subcategory": "category"}
_KINDS |= {"title": "text", "abstract": "text", "entities": "tags", "impression_id": "extra"}


def read_mind(files: Files, options: ReadOptions) -> Sources:
    """A history has no times: it is placed, once, a second before its reader's first impression."""
    raw = read_bare(files["behaviors.tsv"], _BEHAVIORS, "\t", _KINDS, options.encoding)
    raw.named("shown").refuse(
        r"NOT regexp_full_match(c4, '(\S+-[01]\s*)+')",
        "is not a list such as 'N123-0 N45-1' (MIND's test set has no labels to learn from)",
    )
    dated = options.model_copy(update={"dayfirst": bool(options.dayfirst)})
    time = seconds(raw.named("time"), dated, "timestamp", counts=False)
    visits = Table(f"SELECT *, {time} AS time FROM {raw.table} ORDER BY rowid")
    words = r"unnest(regexp_extract_all({}, '\S+'))"
    table = Table(
        f"""SELECT c1 AS c0, {words.format("history")} AS c1, first - 1 AS c2, true AS c3,
            NULL::VARCHAR AS c4, origin
        FROM (
            SELECT c1, arg_min(c3, (time, rowid)) AS history, min(time) AS first,
                min(rowid) AS origin FROM {visits} GROUP BY c1 ORDER BY origin
        )
        UNION ALL
        SELECT c1, shown[:-3], time, suffix(shown, '1'), c0, origin
        FROM (SELECT c0, c1, time, {words.format("c4")} AS shown, rowid AS origin FROM {visits})"""
    )
    interactions = raw.derived(table, ["user", "item", "timestamp", "clicked", "impression_id"])
    if "news.tsv" not in files:
        return Sources(interactions)
    news = read_bare(files["news.tsv"], _NEWS, "\t", _KINDS, options.encoding)
    labels = " || ".join(f"if(json_valid({c}), {c} ->> '$[*].Label', [])" for c in ("c6", "c7"))
    columns = {name: f"c{at}" for at, name in enumerate(_NEWS[:6])}
    entities = f"array_to_string(list_sort(list_distinct({labels})), '|')"
    return Sources(interactions, news.reshaped(columns | {"entities": entities}))
