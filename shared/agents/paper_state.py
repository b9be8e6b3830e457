"""The paper's state of a person and a candidate item (section IV-B)."""

import numpy as np

from dares.shared.arrays import Flags, Floats, Ints
from dares.shared.episodes import Episode, events_of
from dares.shared.features import Encoder
from dares.shared.items import ItemTable


class StateBuilder:
    """A state is: profile, context, mean of the history, item, and one cosine per feature.

    The cosine compares the item with that mean, for each category, tags and text field.
    """

    def __init__(self, encoder: Encoder) -> None:
        kinds = encoder.fields.item
        compared = [block for name, block in encoder.item_blocks.items() if kinds[name] != "number"]
        self.field_of_column = np.zeros((encoder.item_width, len(compared)), np.float32)
        for field, block in enumerate(compared):
            self.field_of_column[block, field] = 1
        person = encoder.user_width + encoder.context_width + encoder.item_width
        self.splits = [person, person + encoder.item_width]  # where the item and cosines begin
        self.width = self.splits[-1] + len(compared)

    def of_episode(
        self, episode: Episode, items: ItemTable, rng: np.random.Generator
    ) -> tuple[Floats, Flags, Flags]:
        """States of the episode's steps, then of the following step if there is one.

        Also whether each was clicked, and whether it exists: a person who has touched every item
        has no negatives.
        """
        log, cut = episode.log, episode.cut
        steps = cut.steps if cut.following is None else np.r_[cut.steps, cut.following]
        events, sampled = events_of(steps), steps < 0
        candidates = log.items[events]
        candidates[sampled] = items.negatives(log.items, log.times[events[sampled]], rng)

        first = events[0]
        at_start = log.clicked & (np.arange(len(log)) < first)
        at_start[cut.known] = True
        # The running mean: the history at the start, plus the clicks since.
        joins = first + np.flatnonzero((log.clicked & ~at_start)[first : events[-1]])
        joined = (joins < events[:, None]).astype(np.float32)  # [steps, joins]
        sums = _sum(items, log.items[at_start]) + joined @ _dense(items, log.items[joins])
        means = sums / np.maximum(at_start.sum() + joined.sum(1, keepdims=True), 1)

        content = _dense(items, candidates.clip(min=0))
        cosines = (self.directions(content) * self.directions(means)) @ self.field_of_column
        profile = np.broadcast_to(log.profile, (len(steps), len(log.profile)))
        parts = [profile, log.context[events], means, content, cosines]
        states = np.concatenate(parts, axis=1, dtype=np.float32)
        return states, log.clicked[events] & ~sampled, candidates >= 0

    def directions(self, content: Floats) -> Floats:
        """`content` [..., item width] with each compared field at unit length, the others at 0."""
        lengths = np.sqrt(content**2 @ self.field_of_column)
        scaled: Floats = content * (1 / np.maximum(lengths, 1e-12) @ self.field_of_column.T)
        return scaled


def history_mean(items: ItemTable, history: Ints) -> Floats:
    return _sum(items, history) / np.float32(max(len(history), 1))


def _dense(items: ItemTable, positions: Ints) -> Floats:
    return items.content.take(positions).dense()


def _sum(items: ItemTable, positions: Ints) -> Floats:
    rows = items.content.take(positions)
    return np.bincount(rows.columns, rows.values, rows.width).astype(np.float32)
