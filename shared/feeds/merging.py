"""What a feed changes in a catalogue, for a push and a poll alike. There is no I/O here."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from dares.shared.catalog.features import Record
from dares.shared.catalog.schema import MARKS, Schema
from dares.shared.feeds.feed import Feed
from dares.shared.times import DAY

FIELDS = Schema(item={"title": "text", "summary": "text", "section": "category", "tags": "tags"})
ADDED_BY = "from_feed"  # the field that holds a feed's mark
ALWAYS_KEPT = 100  # of a feed's newest articles, so that a slow blog has some to recommend


class FeedEdit(NamedTuple):
    """As `PATCH /v1/catalog` takes it."""

    items: list[Record]
    retired: list[str]


def merged(
    feed: Feed,
    articles: Iterable[Record],
    listed: Container[str],
    catalog: Mapping[str, Record],
    now: float,
) -> FeedEdit:
    """Add `articles`, or set the fields that they have. `listed` are all ids in the feed."""
    items: list[Record] = []
    for article in articles:
        fields = dict(article)
        updated = fields.pop("updated", now)  # it moves with every correction, so it counts once
        if (stored := catalog.get(article["item"])) is None:
            items.append({"published": min(updated, int(now)), **fields, ADDED_BY: feed.mark})
        elif any(stored.get(name) != value for name, value in fields.items()):
            items.append(fields)
    after = {**catalog, **{own["item"]: {**catalog.get(own["item"], {}), **own} for own in items}}
    return FeedEdit(items, _aged(feed, listed, after, now))


def _aged(
    feed: Feed, listed: Container[str], catalog: Mapping[str, Record], now: float
) -> list[str]:
    """Age counts from the feed's newest article, so a feed that stands still retires nothing."""
    own = [
        (record["published"], item)
        for item, record in catalog.items()
        if record.get(ADDED_BY) == feed.mark and record.get("published", now + 1) <= now
    ]
    if not (own and listed and feed.keep_days):
        return []
    own.sort(reverse=True)
    oldest = own[0][0] - feed.keep_days * DAY
    return [
        item
        for published, item in own[ALWAYS_KEPT:]
        if published < oldest
        and item not in listed
        and not any(catalog[item].get(mark) for mark in MARKS)
    ]
