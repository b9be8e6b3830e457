"""What one person was shown and what they did: the rules for visits, credit and counting."""

import json
import math
from collections.abc import Mapping
from enum import StrEnum
from numbers import Integral
from typing import Any, Literal, NamedTuple

from dares.shared.catalog.text import as_number, is_missing
from dares.shared.checks import as_flag
from dares.shared.errors import DataError
from dares.shared.protocol.catalog import item_id
from dares.shared.times import DAY, SMALL, as_time, is_count

MAX_CONTEXT_BYTES = 16_384
LATE_SECONDS = 7 * DAY  # how long after an item was shown a click on it is still credited


class Source(StrEnum):
    SHOWN = "shown"  # it was recommended
    LATE = "late"  # a click on a recommendation whose episode had already been cut
    FOUND = "found"  # the person came to it another way
    IMPORTED = "imported"


class Event(NamedTuple):
    item: str
    time: float
    clicked: bool
    rating: float | None = None
    context: str = "{}"  # JSON
    source: str = Source.FOUND
    probability: float | None = None  # that it would be shown
    arm: str | None = None
    seconds: float | None = None  # of reading
    place: int | None = None  # in the list that recommended it, from 1


class StoredEvent(NamedTuple):
    event: Event
    visit: int
    planned: bool  # an episode has been cut that includes it
    consented: bool


def open_visit(number: int, active: float | None, now: float, idle_seconds: float) -> int | None:
    """The latest visit, unless it has been ended (`active` is None) or has gone idle."""
    return number if active is not None and abs(now - active) <= idle_seconds else None


def completes(event: Event, click: Event, idle_seconds: float) -> bool:
    """Whether a reading time or a rating belongs to the item's latest click, in whatever visit.

    A first one does. So does a time that has grown, if its read began in that click's visit.
    """
    if event.seconds is None:
        return event.rating is not None and click.rating is None
    if event.seconds and click.seconds is None:
        return True
    began = event.time - event.seconds
    return event.seconds >= (click.seconds or 0) and began <= click.time + idle_seconds


def credit(
    event: Event, visit: int, stored: StoredEvent | None
) -> tuple[Literal["add", "replace", "rate"], Event]:
    """What a click, skip or rating does to the item's latest event within `LATE_SECONDS`."""
    if stored is None:
        return "add", event
    last = stored.event
    if stored.visit == visit and last.clicked >= event.clicked:
        return "rate", event  # nothing else is new: a double click, or a skip already implied
    if last.clicked or not event.clicked or last.source != Source.SHOWN:
        return "add", event
    if event.source == Source.SHOWN and stored.visit != visit:
        return "add", event  # the application says that it showed the item again
    context = last.context if event.context == "{}" else event.context
    click = event._replace(context=context, source=last.source)
    click = click._replace(probability=last.probability, arm=last.arm)
    if stored.consented and not stored.planned:
        return "replace", click._replace(place=last.place)
    # The showing stays a skip, and the click is credited apart.
    return "add", click._replace(source=Source.LATE if stored.consented else Source.FOUND)


def counts_of(source: str, clicked: bool) -> tuple[int, int, int, int]:
    """A recommendation earns 1 if clicked and -1 if skipped; a click that was missed earns -1."""
    if source == Source.LATE:
        return 0, 2, 0, 1  # turns a skip that was already counted into a click
    reward = 1 if clicked else -1
    return (1, reward, 1, clicked) if source == Source.SHOWN else (1, -reward, 0, 0)


def as_seconds(value: object) -> float | None:
    seconds = None if value is None else as_number("seconds", value)
    if seconds and not 0 < seconds <= LATE_SECONDS:
        raise DataError(f"seconds is a time of reading, up to {LATE_SECONDS:,}, not {seconds:g}")
    return seconds


def as_json(what: str, fields: Mapping[str, Any] | None) -> str:
    """A profile or a context as stored: its values are text, numbers, or lists of text."""
    if fields is None or fields == {}:
        return "{}"
    try:
        kept = {name: value for name, value in fields.items() if not is_missing(value)}
        text = json.dumps(kept, allow_nan=False, sort_keys=True, default=lambda x: x.item())
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise DataError(f"{what} maps field names to text or numbers") from None
    if len(text) > MAX_CONTEXT_BYTES:
        raise DataError(f"{what} may take up to {MAX_CONTEXT_BYTES:,} bytes")
    return text


def _event_time(value: Any) -> float:
    """A history may count on a clock of its own, and an export's floats come back as they were."""
    if isinstance(value, float) and -math.inf < value < SMALL:
        return value
    if isinstance(value, Integral) and is_count(int(value), int(value)):
        return float(value)
    return as_time("timestamp", value) or 0.0


def imported_event(entry: object) -> Event:
    """From an item's id, or a mapping with `item` and any of the other keys of an export."""
    if not isinstance(entry, Mapping):
        return Event(item_id(entry), 0.0, clicked=True, source=Source.IMPORTED)
    given = {name: value for name, value in entry.items() if not is_missing(value)}
    clicked = as_flag("clicked", given.get("clicked", True), DataError)
    return Event(
        item=item_id(given.get("item")),
        time=_event_time(given.get("time", given.get("timestamp", 0))),
        clicked=clicked,
        rating=as_number("rating", given["rating"]) if "rating" in given else None,
        context=as_json("a context", given.get("context")),
        source=Source.IMPORTED,
        seconds=as_seconds(given.get("seconds")),
    )
