"""What a list is asked to be, and which items may be on it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dares.client.public.records import Gist, tags
from dares.client.public.view import View
from dares.client.ranking.results import Recommendation
from dares.shared.arrays import Flags, Floats, Ints
from dares.shared.catalog.features import Record
from dares.shared.episodes import Log
from dares.shared.errors import DataError
from dares.shared.protocol.catalog import checked_items, item_id

ORDERS = ("most_read", "newest")  # beside the agent's. Each is also an arm
Where = Mapping[str, Any]


class Request(NamedTuple):
    n: int
    time: float
    clicks: Log
    context: str = "{}"  # JSON
    candidates: list[str] | None = None
    exclude: Sequence[str] = ()
    include_seen: bool = False
    skips: Sequence[tuple[str, int]] = ()  # item, and how often
    where: Where | None = None
    related_to: Record | None = None
    by: str | None = None  # one of `ORDERS`
    pins: bool = True
    varied: bool = True
    on_page: Mapping[str, Gist] | None = None  # the items of the page's other lists
    private: Floats | None = None  # the agent's vector for this person


def id_of(item: object) -> str:
    return item.item if isinstance(item, Recommendation) else item_id(item)


def ids_of(name: str, items: Iterable[object]) -> list[str]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise DataError(f"{name} takes a list of item ids, not {items!r:.60}")
    return list(map(id_of, items))


def record_of(item: object, view: View) -> Record:
    """From an id, or from the fields of an item that the device may not hold."""
    given = item if isinstance(item, Mapping) else {"item": id_of(item)}
    ((name, record),) = checked_items([given], view.encoder.fields).items()
    return view.records.fields_of(name) if name in view.records else record


def kind_of(by: str | None, related: bool, where: Where | None) -> str:
    """A list that is asked for again is of the same kind, though its functions are made anew."""
    fields = where.items() if isinstance(where, Mapping) else ()
    return repr((by, related, sorted(repr((k, getattr(v, "__code__", v))) for k, v in fields)))


def positions_of(view: View, ids: Iterable[str]) -> Ints:
    """Of those that the device holds."""
    positions = view.items.positions
    return np.array([positions[item] for item in ids if item in positions], np.int64)


def matching(view: View, now: float, where: Where | None) -> Flags:
    """The items that are available now, and fit every field of `where`."""
    items, records = view.items, view.records
    fit = items.available(now) if items.timed else np.ones(len(items), bool)
    if where is not None and not isinstance(where, Mapping):
        raise DataError(f"where maps field names to values, not {where!r:.60}")
    for name, wanted in (where or {}).items():
        values = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        plain = all(isinstance(value, str | int | float | np.generic) for value in values)
        if not (isinstance(name, str) and (plain or callable(wanted))):
            raise DataError(f"where's {name!r:.60} takes a value, a list of them or a function")
        own, found = np.zeros(len(items), bool), (tag for v in values for tag in tags(v))
        own[records.tagged(name, found) if plain else records.passing(name, wanted)] = True
        fit &= own
    return fit


def eligible(view: View, request: Request) -> Flags:
    fit = matching(view, request.time, request.where)
    fit[positions_of(view, request.exclude)] = False
    if request.related_to:
        fit[positions_of(view, [request.related_to["item"]])] = False
    if not request.include_seen:
        fit[request.clicks.items] = False
    return fit
