"""Cutting the person's finished visits into episodes, and loading one to train on."""

import json
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dares.client.history import Source
from dares.client.logs import log_of
from dares.client.mirror import View
from dares.client.store import Store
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
from dares.shared.terms import Terms

MAX_EPISODES = 5000  # kept for sending; beyond that the oldest are dropped


class Loaded(NamedTuple):
    episode: Episode
    live_counts: Ints | None  # [1, arms, 4] of what the person really saw; None for an import


class _Row(NamedTuple):
    id: int
    item: str
    time: float
    context: str
    clicked: bool
    source: str
    arm: str | None
    rating: float | None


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
        pending = "SELECT visit, id FROM events WHERE consented AND NOT planned ORDER BY visit"
        if not (rows := db.execute(pending).fetchall()):
            return
        log = "SELECT id, clicked, time FROM events WHERE consented ORDER BY time, id"
        ids, flags, times = map(np.array, zip(*db.execute(log), strict=True))
        index = {number: position for position, number in enumerate(ids.tolist())}
        clicked = flags.astype(bool)
        visits = [
            (visit, np.sort([index[number] for _, number in group]))
            for visit, group in groupby(rows, lambda row: row[0])
        ]
        for visit, events in sorted(visits, key=lambda pair: pair[1][0]):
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
        everything = db.execute(
            f"SELECT {', '.join(_Row._fields)} FROM events WHERE consented ORDER BY time, id"
        ).fetchall()
    rows = [_Row(*row) for row in everything if row[1] in view.items.positions]
    index = {row.id: position for position, row in enumerate(rows)}

    def located(named: list[int]) -> Ints:
        found = [index[n] if n >= 0 else ~index[~n] for n in named if max(n, ~n) in index]
        return np.array(found, np.int64)

    steps, after, known = located(steps), located(following), located(known)
    if not len(steps):
        return None
    cut = Cut(steps, int(after[0]) if len(after) else None, known)
    events = [(row.item, row.time, row.context) for row in rows]
    log = log_of(view, events, [row.clicked for row in rows], store.fact("profile", "{}"))
    own = [rows[step] for step in steps.tolist() if step >= 0]
    imported = rows[events_of(steps)[0]].source == Source.IMPORTED
    ratings = np.array([row.rating for row in rows], np.float32)  # None becomes NaN
    episode = Episode(replace(log, ratings=ratings), cut, seed)
    return Loaded(episode, None if imported else _live_counts(own, terms))


def _named(cut: Cut, ids: Ints) -> list[list[int]]:
    """A cut by event id, which stays right when earlier history is imported."""

    def named(steps: Ints) -> list[int]:
        numbers = ids[events_of(steps)]
        return [int(number) for number in np.where(steps < 0, ~numbers, numbers)]

    following = np.array([] if cut.following is None else [cut.following], np.int64)
    return [named(cut.steps), named(following), named(cut.known)]


def _live_counts(rows: list[_Row], terms: Terms) -> Ints:
    """A recommendation earns 1 if clicked and -1 if skipped; a click that was missed earns -1."""
    total = in_arm(np.zeros((1, 4), np.int64), terms)
    for row in rows:
        counts = {
            Source.SHOWN: (1, 1 if row.clicked else -1, 1, row.clicked),
            Source.LATE: (0, 2, 0, 1),  # turns a skip that was already counted into a click
            Source.FOUND: (1, -1 if row.clicked else 1, 0, 0),
        }[Source(row.source)]
        total += in_arm(np.array([counts]), terms, row.arm or "")
    return total
