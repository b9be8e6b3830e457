"""Cutting the person's finished visits into episodes, and loading one to train on."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dares.client.encoding import Events, log_of, read_events
from dares.client.history import Source
from dares.client.public.view import View
from dares.client.storage.store import Store
from dares.shared.arrays import Ints
from dares.shared.counters import in_arm
from dares.shared.episodes import (
    Cut,
    Episode,
    EpisodeRules,
    count_steps,
    cut_episodes,
    events_of,
    split_visits,
)
from dares.shared.protocol.terms import Terms

MAX_EPISODES = 5000  # kept for sending; beyond that the oldest are dropped


class Loaded(NamedTuple):
    episode: Episode
    live_counts: Ints | None  # [1, arms, 4] of what the person really saw; None for an import


def plan(
    store: Store,
    rules: EpisodeRules,
    open_visit: int | None,
    rng: np.random.Generator,
    *,
    needs_noise: bool,
) -> None:
    """An episode ends after m steps or with its visit, and an event is a step of only one.

    With `needs_noise`, these episodes are never sent without differential privacy.
    """
    with store.writing() as db:
        pending = db.execute(
            "SELECT visit, id, clicked, time FROM events INDEXED BY unplanned "
            "WHERE consented AND NOT planned ORDER BY time, id"
        )
        visits: dict[int, list[tuple[int, bool, float]]] = defaultdict(list)
        for row in pending:
            visits[row[0]].append(row[1:])
        if not visits:
            return
        for visit, rows in visits.items():
            # All that a cut needs of earlier events is whether they hold a warm-up's clicks.
            earlier = db.execute(
                "SELECT id, clicked, time FROM events WHERE consented AND clicked "
                "AND (time, id) < (?, ?) LIMIT ?",
                [rows[0][2], rows[0][0], rules.warmup],
            ).fetchall()
            ids, flags, times = map(np.array, zip(*earlier, *rows, strict=True))
            clicked, events = flags.astype(bool), np.arange(len(earlier), len(ids))
            if visit == open_visit:
                ends = np.cumsum(count_steps(clicked[events], rules))
                events = events[ends <= ends[-1] - ends[-1] % rules.episode_length]
            parts = split_visits(events, times, rules) if visit < 0 else [events]  # an import
            cuts = (cut for part in parts for cut in cut_episodes(clicked, part, rules, rng))
            stored = (json.dumps([*_named(cut, ids), needs_noise]) for cut in cuts)
            db.executemany("INSERT INTO episodes (cut) VALUES (?)", zip(stored))
            db.executemany("UPDATE events SET planned = 1 WHERE id = ?", zip(ids[events].tolist()))
        drop = "DELETE FROM episodes WHERE id <= (SELECT max(id) FROM episodes) - ?"
        db.execute(drop, [MAX_EPISODES])


def load(store: Store, view: View, stored_cut: str, terms: Terms, seed: int) -> Loaded | None:
    """The episode in terms of today's catalogue; None if it cannot be sent."""
    steps, following, known, *needs_noise = json.loads(stored_cut)  # older stores lack the last
    if any(needs_noise) and not terms.budget:
        return None
    with store.reading() as db:
        events = read_events(db, view, "consented ORDER BY time, id")
    index = {number: position for position, number in enumerate(events.id)}

    def located(named: list[int]) -> Ints:
        found = [index[n] if n >= 0 else ~index[~n] for n in named if max(n, ~n) in index]
        return np.array(found, np.int64)

    steps, after, known = located(steps), located(following), located(known)
    if not len(steps):
        return None
    cut = Cut(steps, int(after[0]) if len(after) else None, known)
    log = log_of(view, events, store.fact("profile", "{}"))
    episode = Episode(replace(log, ratings=np.array(events.rating, np.float32)), cut, seed)
    if events.source[events_of(steps)[0]] == Source.IMPORTED:
        return Loaded(episode, None)
    return Loaded(episode, _live_counts(events, steps[steps >= 0], terms))


def _named(cut: Cut, ids: Ints) -> list[list[int]]:
    """A cut by event id, which stays right when earlier history is imported."""

    def named(steps: Ints) -> list[int]:
        numbers = ids[events_of(steps)]
        return [int(number) for number in np.where(steps < 0, ~numbers, numbers)]

    following = np.array([] if cut.following is None else [cut.following], np.int64)
    return [named(cut.steps), named(following), named(cut.known)]


def _live_counts(events: Events, steps: Ints, terms: Terms) -> Ints:
    """A recommendation earns 1 if clicked and -1 if skipped; a click that was missed earns -1."""
    total = in_arm(np.zeros((1, 4), np.int64), terms)
    for step in steps.tolist():
        clicked, source, arm = events.clicked[step], events.source[step], events.arm[step]
        counts = {
            Source.SHOWN: (1, 1 if clicked else -1, 1, clicked),
            Source.LATE: (0, 2, 0, 1),  # turns a skip that was already counted into a click
            Source.FOUND: (1, -1 if clicked else 1, 0, 0),
        }[Source(source)]
        total += in_arm(np.array([counts]), terms, arm or "")
    return total
