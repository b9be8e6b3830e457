"""Adressa: one JSON Lines file of page views a day, in which each event describes its article."""

from dares.shared.data.reading.engine import Table
from dares.shared.data.reading.files import Files
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Raw, Sources
from dares.shared.data.reading.tables import json_text, read_objects

DAY_FILES = r"\d{8}"
_EVENT = {
    "user": "userId",
    "timestamp": "time",
    "city": "city",
    "region": "region",
    "country": "country",
    "os": "os",
    "device": "deviceType",
    "active_time": "activeTime",
    "session_start": "sessionStart",
    "session_stop": "sessionStop",
}
_ARTICLE = ("id", "documentId", "title", "keywords", "category1", "category", "author")
_KEYS = (*_EVENT.values(), *_ARTICLE, "publishtime", "url", "profile")
_KINDS: dict[str, ColumnKind] = {
    **dict.fromkeys(("city", "region", "country", "os", "device"), "category"),
    **dict.fromkeys(("keywords", "category", "author", "entities"), "tags"),
    # These are known only after the click, so they are no context for predicting it.
    **dict.fromkeys(("active_time", "session_start", "session_stop"), "extra"),
    "title": "text",
}


def read_adressa(files: Files, options: ReadOptions) -> Sources:
    """Front-page views name no article and are left out."""
    objects = read_objects(files.matching(DAY_FILES), options.encoding)
    parsed = Table(
        f"SELECT json_extract(c0, {[f'/{key}' for key in _KEYS]}) AS v FROM {objects.table}"
    )
    events = Raw(parsed, _KEYS, objects.label, objects.locate, _KINDS)
    json = {key: f"v[{at + 1}]" for at, key in enumerate(_KEYS)}
    text = {key: json_text(value) for key, value in json.items()}
    item = f"coalesce({text['id']}, {text['documentId']})"
    columns = {"item": item} | {name: text[key] for name, key in _EVENT.items()}
    interactions = events.reshaped(columns, where=f"{item} IS NOT NULL")

    features = {
        "title": text["title"],
        "keywords": f"replace({text['keywords']}, ',', '|')",
        "category": f"coalesce({text['category1']}, {text['category']})",
        "author": text["author"],
        "entities": f"nullif(array_to_string({json['profile']} ->> '$[*].item', '|'), '')",
        "published": text["publishtime"],
        "link": text["url"],
    }
    # Each feature comes from the first event that has it.
    firsts = (f"arg_min({value}, rowid) AS c{at + 1}" for at, value in enumerate(features.values()))
    articles = Table(
        f"""SELECT {item} AS c0, {", ".join(firsts)} FROM {parsed}
        WHERE {item} IS NOT NULL GROUP BY 1 ORDER BY 1"""
    )
    items = Raw(articles, ["item", *features], events.label, lambda n: f"article {n + 1}", _KINDS)
    return Sources(interactions, items)
