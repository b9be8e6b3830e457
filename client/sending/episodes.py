"""Cutting the person's visits into episodes, and taking the next that is due."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dares.client.history import Source, counts_of
from dares.client.inputs import log_of
from dares.client.public.view import View
from dares.client.sending.rules import ready_events
from dares.client.storage.episodes import EpisodeTable, StoredEpisode
from dares.client.storage.events import EventTable
from dares.shared import episodes
from dares.shared.arrays import Ints, Keys
from dares.shared.catalog.items import item_keys
from dares.shared.episodes import Cut, Episode, cut_episodes, events_of
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.model import Card
from dares.shared.protocol.terms import COUNTERS


class Due(NamedTuple):
    stored: StoredEpisode
    episode: Episode | None  # None if the device holds none of its items
    clicks: Keys  # of those items too: that is how an old article gets back onto the shortlist
    live_counts: Ints | None  # [1, counters] of what the person really saw; None for an import


def plan(
    events: EventTable,
    table: EpisodeTable,
    card: Card,
    rng: np.random.Generator,
    asked: Callable[[str, int], bool],
    needs_noise: bool,
    *,
    lazy: bool,
    reading: bool,
) -> int:
    """Cut what is ready into episodes. An event is a step of only one, or of none if not `asked`.

    With `needs_noise`, these episodes are never sent without differential privacy. With `lazy`, the
    open visit is left uncut, and the result is how many episodes it would have made. With
    `reading`, its latest click waits for its reading time.
    """
    rules, budgeted, uncut = card.episodes, scheme_for(card.terms).noised, 0
    with table.store.writing():
        open_visit = events.open_visit()
        # All that a cut needs of earlier events is whether they hold a warm-up's clicks.
        for visit, earlier, rows in events.unplanned(rules.warmup):
            ids, flags, times = map(np.array, zip(*earlier, *rows, strict=True))
            clicked, start, ended = flags.astype(bool), len(earlier), visit != open_visit
            ready = ready_events(
                clicked[start:], start, rules, ended=ended, budgeted=budgeted, reading=reading
            )
            new, live = start + np.arange(ready), visit > 0
            if not live:
                parts = episodes.split_visits(new, times, rules)
            else:
                parts = [new] if asked("visit", visit) else []
            cuts = [cut for part in parts for cut in cut_episodes(clicked, part, rules, rng)]
            if cuts and lazy and not ended:
                uncut = len(cuts)
            elif ready:
                stored = (json.dumps([*_named(cut, ids), needs_noise]) for cut in cuts)
                table.add(stored, ids[new].tolist(), live=live)
    return uncut


def load(
    events: EventTable, stored: StoredEpisode, view: View, group: int, seed: int
) -> Due | None:
    """The episode in terms of today's catalogue; None if this pass of it cannot be sent."""
    steps, following, known, needs_noise = json.loads(stored.cut)
    terms = view.loaded()[0].card.terms
    if needs_noise and not scheme_for(terms).noised:
        return None
    everything = events.consented()
    rows, own = everything.on(view.items.positions), set(steps)
    index = {number: position for position, number in enumerate(rows.id)}

    def located(named: list[int]) -> Ints:
        found = [index[n] if n >= 0 else ~index[~n] for n in named if max(n, ~n) in index]
        return np.array(found, np.int64)

    episode, after = None, located(following)
    if len(held := located(steps)):
        log = log_of(view, rows, events.marks()[0])
        ratings, seconds = np.array([rows.rating, rows.seconds], np.float32)
        for latest in np.flatnonzero(everything.clicked)[-1:].tolist():
            if everything.visit[latest] == events.open_visit():  # that read may be going on
                seconds[np.equal(rows.id, everything.id[latest])] = np.nan
        places = np.array([place or 0 for place in rows.place], np.int64)
        log = replace(log, ratings=ratings, seconds=seconds, places=places)
        episode = Episode(
            log, Cut(held, int(after[0]) if len(after) else None, located(known)), seed
        )
    sources = zip(everything.id, everything.source, strict=True)
    if any(source == Source.IMPORTED for n, source in sources if n in own or ~n in own):
        return Due(stored, episode, view.items.keys[episode.clicks], None) if episode else None
    done = [row for row, number in enumerate(everything.id) if number in own]
    counts = terms.in_arm(np.zeros((1, len(COUNTERS)), np.int64))
    for row in [] if stored.passes else done:  # what they did counts once
        counted = counts_of(everything.source[row], everything.clicked[row])
        counts += terms.in_arm(np.array([counted]), everything.arm[row] or "", group)
    clicks = item_keys([everything.item[row] for row in done if everything.clicked[row]])
    return Due(stored, episode, clicks, counts) if episode or done else None


def _named(cut: Cut, ids: Ints) -> list[list[int]]:
    """A cut by event id, which stays right when earlier history is imported."""

    def named(steps: Ints) -> list[int]:
        numbers = ids[events_of(steps)]
        return [int(number) for number in np.where(steps < 0, ~numbers, numbers)]

    following = np.array([] if cut.following is None else [cut.following], np.int64)
    return [named(cut.steps), named(following), named(cut.known)]
