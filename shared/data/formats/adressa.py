"""Adressa: one JSON Lines file of page views a day, in which each event describes its article."""

from dares.shared.data.reading.engine import Table, numbered
from dares.shared.data.reading.files import Files
from dares.shared.data.reading.options import ColumnKind, ReadOptions
from dares.shared.data.reading.raw import Raw, Sources
from dares.shared.data.reading.tables import json_text, read_objects

DAY_FILES = r"\d{8}"
_PLACES = ("city", "region", "country", "os")
_EVENT = {"user": "userId", "timestamp": "time", **{n: n for n in _PLACES}, "device": "deviceType"}
# These are known only after the click, so they are no context for predicting it.
_AFTER = {"active_time": "activeTime", "session_start": "sessionStart"}
_AFTER |= {"session_stop": "sessionStop"}
_ARTICLE = ("id", "documentId", "title", "keywords", "category1", "category", "author")
_KEYS = (*(_EVENT | _AFTER).values(), *_ARTICLE, "publishtime", "url", "profile")
# A profile also has the groups site, pageclass, sentiment, language, author, concept and more.
_ENTITY_GROUPS = ["entity", "person", "location", "place", "company", "organization"]
_KINDS: dict[str, ColumnKind] = {
    **dict.fromkeys((*_PLACES, "device"), "category"),
    **dict.fromkeys(("keywords", "category", "author", "entities"), "tags"),
    **dict.fromkeys(_AFTER, "extra"),
    "title": "text",
}


def read_adressa(files: Files, options: ReadOptions) -> Sources:
    """Front-page views name no article and are left out."""
    objects = read_objects(files.matching(DAY_FILES), options.encoding)
    keys = [f"/{key}" for key in _KEYS]
    parsed = Table(f"SELECT json_extract(c0, {keys}) AS v FROM {objects.table}")
    events = Raw(parsed, _KEYS, objects.label, objects.locate, _KINDS)
    json = {key: f"v[{at + 1}]" for at, key in enumerate(_KEYS)}
    text = {key: json_text(value) for key, value in json.items()}
    item = f"coalesce({text['id']}, {text['documentId']})"
    columns = {"item": item} | {name: text[key] for name, key in (_EVENT | _AFTER).items()}
    interactions = events.reshaped(columns, where=f"{item} IS NOT NULL")

    entities = f"""[entry ->> 'item' FOR entry IN json_extract({json["profile"]}, '$[*]')
        IF list_has_any(entry ->> '$.groups[*].group', {_ENTITY_GROUPS})]"""
    features = {
        "title": text["title"],
        "keywords": f"replace({text['keywords']}, ',', '|')",
        "category": f"coalesce({text['category1']}, {text['category']})",
        "author": text["author"],
        "entities": f"nullif(array_to_string({entities}, '|'), '')",
        "published": text["publishtime"],
        "link": text["url"],
    }
    # Each feature comes from the first event that has it.
    firsts = numbered([item, *(f"arg_min({value}, rowid)" for value in features.values())])
    articles = Table(f"SELECT {firsts} FROM {parsed} WHERE c0 IS NOT NULL GROUP BY 1 ORDER BY 1")
    items = Raw(articles, ["item", *features], events.label, lambda n: f"article {n + 1}", _KINDS)
    return Sources(interactions, items)
