"""Keeping a list from repeating itself, one subject, or another list of the same page."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from dares.client.public.records import Gist
from dares.shared.arrays import Array, Ints
from dares.shared.sorting import top

SAME_WORDS = 0.7  # of all the words in two titles, for them to be near-duplicates
ONE_SUBJECT = 0.6  # of a list, at most
VARIED_PLACES, DEPTH = 50, 1000  # the rules hold for so many places, and look so much further
PAGE_SECONDS = 10.0


class Page:
    """The lists that were shown together: within `PAGE_SECONDS`, and with no click between."""

    def __init__(self) -> None:
        self._lists: dict[str, tuple[float, Mapping[str, Gist]]] = {}
        self._lock = threading.Lock()

    def beside(self, kind: str, now: float) -> dict[str, Gist]:
        """The items of the other lists. A list takes the place of an earlier one of its kind."""
        with self._lock:
            self._lists = {k: v for k, v in self._lists.items() if abs(now - v[0]) <= PAGE_SECONDS}
            others = (items for name, (_, items) in self._lists.items() if name != kind)
            return {item: gist for items in others for item, gist in items.items()}

    def add(self, kind: str, now: float, items: Mapping[str, Gist]) -> None:
        with self._lock:
            self._lists[kind] = now, items

    def leave(self) -> None:
        with self._lock:
            self._lists = {}


def repeats(gist: Gist, others: Iterable[Gist]) -> bool:
    words = gist.words
    for other, _ in others if words else ():
        if (shared := len(words & other)) >= SAME_WORDS * (len(words) + len(other) - shared):
            return True
    return False


def varied(
    scores: Array,
    eligible: int,
    n: int,
    gist_of: Callable[[int], Gist],
    earlier: Iterable[Gist],
    elsewhere: Ints,
) -> tuple[Ints, list[int]]:
    """The places of the best n that keep the rules, and of the repeats that were passed over.

    `earlier` items must not be repeated, nor the places in `elsewhere`. If too few are left, the
    list is filled up with the crowded subject, and only then with repeats.
    """
    n, shown, subjects = min(n, eligible), list(earlier), Counter[str | None]()
    places, repeated = min(n, VARIED_PLACES), dict.fromkeys(elsewhere.tolist())
    most, chosen = math.ceil(ONE_SUBJECT * places), dict[int, None]()

    def take(candidates: Iterable[int], *, any_subject: bool) -> None:
        for place in candidates if len(chosen) < places else ():
            if place in chosen or place in repeated:
                continue
            gist = gist_of(place)
            if not any_subject and gist.subject and subjects[gist.subject] >= most:
                continue
            if repeats(gist, shown):
                repeated[place] = None
                continue
            shown.append(gist)
            chosen[place], subjects[gist.subject] = None, subjects[gist.subject] + 1
            if len(chosen) == places:
                return

    def best() -> Iterator[int]:
        first = min(eligible, 2 * n + len(elsewhere))
        yield from top(scores, first).tolist()
        yield from top(scores, min(eligible, first + DEPTH))[first:].tolist()

    take(best(), any_subject=False)
    take(best(), any_subject=True)
    fresh = (place for place in best() if place not in chosen and place not in repeated)
    listed = sorted([*chosen, *islice(fresh, n - len(chosen))], key=lambda p: (-scores[p], p))
    listed += islice((place for place in best() if place in repeated), n - len(listed))
    return np.array(listed, np.int64), list(repeated.keys() - set(listed))
