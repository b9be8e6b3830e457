"""The steps of many episodes, side by side, with their negatives drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from dares.shared.agents.draws import as_uniform, random_bits
from dares.shared.arrays import Flags, Floats, Ints, Keys, Times
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.negatives import stacked_negatives
from dares.shared.episodes import Episode, events_of


class JoinedLogs(NamedTuple):
    """Some people's logs, end to end."""

    items: Ints
    clicked: Flags
    times: Times
    starts: Ints  # [devices]


@dataclass(frozen=True, eq=False)
class StackedSteps:
    """Each row is an episode's steps, then the step that follows it, then padding."""

    seeds: Keys  # [devices]
    logs: JoinedLogs
    events: Ints  # [devices, steps] in `logs`; padding repeats the first
    offered: Ints  # [devices, steps] items; -1 for padding, and for a negative if none is left
    clicked: Flags  # [devices, steps]
    taken: Flags  # [devices, steps] True for the episode's own steps
    profiles: Floats  # [devices, user width]
    contexts: Floats  # [devices, steps, context width]
    history: Ints  # the items of each device's history at its first step, end to end
    history_owners: Ints  # the device of each

    @classmethod
    def of(cls, episodes: Sequence[Episode], items: ItemTable, *, whole_pool: bool = False) -> Self:
        """Negatives are items that the person never touched or, with `whole_pool`, any."""
        logs, cuts = [each.log for each in episodes], [each.cut for each in episodes]
        seeds = np.array([each.seed % 2**64 for each in episodes], np.uint64)
        lengths = np.array([len(cut.steps) for cut in cuts])[:, None]
        places = np.arange(lengths.max() + 1)
        taken = places < lengths
        steps = np.zeros(taken.shape, np.int64)
        steps[taken] = np.concatenate([cut.steps for cut in cuts])
        steps[places == lengths] = [cut.following or 0 for cut in cuts]
        present = places < lengths + np.array([[cut.following is not None] for cut in cuts])

        # From here on, an event is a place in all the logs, end to end.
        sizes = np.array([len(log.items) for log in logs])
        starts, owners = sizes.cumsum() - sizes, np.arange(len(logs)).repeat(sizes)
        touched = np.concatenate([log.items for log in logs])
        clicks = np.concatenate([log.clicked for log in logs])
        events, sampled = events_of(steps) + starts[:, None], steps < 0

        events = np.where(present, events, events[:, :1])
        offered = np.where(present, touched[events], -1)
        bits = random_bits(seeds, len(places), items.negative_tries, stream=0)[sampled]
        barred = slice(0 if whole_pool else None)
        drawn = stacked_negatives(
            len(items), touched[barred], owners[barred], sampled.nonzero()[0], as_uniform(bits)
        )
        times = np.concatenate([log.times for log in logs])
        offered[sampled] = items.first_available(drawn, times[events[sampled]])

        known = clicks & (np.arange(len(clicks)) < events[:, 0].repeat(sizes))
        from_start = [cut.known for cut in cuts]
        known[np.concatenate(from_start) + starts.repeat([*map(len, from_start)])] = True
        return cls(
            seeds=seeds,
            logs=JoinedLogs(touched, clicks, times, starts),
            events=events,
            offered=offered,
            clicked=clicks[events] & present & ~sampled,
            taken=taken,
            profiles=np.array([log.profile for log in logs]),
            contexts=np.concatenate([log.context for log in logs])[events],
            history=touched[known],
            history_owners=owners[known],
        )
