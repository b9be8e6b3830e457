"""The paper's state of a person and a candidate item (section IV-B)."""

from collections.abc import Sequence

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
        self._profile = slice(encoder.user_width)
        self._context = slice(encoder.user_width, encoder.user_width + encoder.context_width)
        person = self._context.stop + encoder.item_width
        self.splits = [person, person + encoder.item_width]  # where the item and cosines begin
        self.width = self.splits[-1] + len(compared)

    def of_episodes(
        self, episodes: Sequence[Episode], items: ItemTable, rngs: Sequence[np.random.Generator]
    ) -> tuple[Floats, Flags, Flags]:
        """States [devices, steps + 1, width]: each episode's steps, its following step, padding.

        Also whether each was clicked, and whether it exists: padding does not, nor do the
        negatives of a person who has touched every item.
        """
        shape = (len(episodes), 1 + max(len(episode.cut.steps) for episode in episodes))
        states = np.zeros((*shape, self.width), np.float32)
        candidates, clicked, histories = np.full(shape, -1), np.zeros(shape, bool), []
        for device, (episode, rng) in enumerate(zip(episodes, rngs, strict=True)):
            log, cut = episode.log, episode.cut
            steps = cut.steps if cut.following is None else np.append(cut.steps, cut.following)
            events, sampled, n = events_of(steps), steps < 0, len(steps)
            offered = log.items[events]
            offered[sampled] = items.negatives(log.items, log.times[events[sampled]], rng)
            candidates[device, :n], clicked[device, :n] = offered, log.clicked[events] & ~sampled
            states[device, :n, self._profile] = log.profile
            states[device, :n, self._context] = log.context[events]
            at_start = log.clicked.copy()
            at_start[events[0] :] = False
            at_start[cut.known] = True
            histories.append(log.items[at_start])

        content = items.content.take(candidates.ravel().clip(min=0)).dense()
        content = content.reshape(*shape, items.content.width)
        # The running mean: the history at the start, plus the clicks of the earlier steps.
        joined = np.tri(shape[1], k=-1, dtype=np.float32) * clicked[:, None]
        sizes = joined.sum(2) + np.array([[len(history)] for history in histories], np.float32)
        means = joined @ content
        means += _sums(items, histories)[:, None]
        means /= np.maximum(sizes, 1)[..., None]
        # Each compared field of an item is already of unit length, or empty.
        flat_means, flat_content = (
            part.reshape(clicked.size, means.shape[2]) for part in (means, content)
        )
        lengths = np.sqrt(flat_means**2 @ self.field_of_column)
        cosines = (flat_content * flat_means) @ self.field_of_column / np.maximum(lengths, 1e-12)

        item, cosine = self.splits
        states[..., self._context.stop : item], states[..., item:cosine] = means, content
        states[..., cosine:] = cosines.reshape(*shape, self.width - cosine)
        return states, clicked, candidates >= 0

    def of_episode(
        self, episode: Episode, items: ItemTable, rng: np.random.Generator
    ) -> tuple[Floats, Flags, Flags]:
        """`of_episodes` for one device, without padding."""
        states, clicked, exists = self.of_episodes([episode], items, [rng])
        n = len(episode.cut.steps) + (episode.cut.following is not None)
        return states[0, :n], clicked[0, :n], exists[0, :n]

    def directions(self, content: Floats) -> Floats:
        """`content` [..., item width] with each compared field at unit length, the others at 0."""
        lengths = np.sqrt(content**2 @ self.field_of_column)
        scaled: Floats = content * (1 / np.maximum(lengths, 1e-12) @ self.field_of_column.T)
        return scaled


def history_mean(items: ItemTable, history: Ints) -> Floats:
    mean: Floats = _sums(items, [history])[0] / np.float32(max(len(history), 1))
    return mean


def _sums(items: ItemTable, histories: Sequence[Ints]) -> Floats:
    """[histories, item width]: the content of each one's items, added up."""
    rows = items.content.take(np.concatenate(histories))
    ends = rows.offsets[np.cumsum([0, *map(len, histories)])]
    starts = np.repeat(np.arange(len(histories)) * rows.width, ends[1:] - ends[:-1])
    sums = np.bincount(starts + rows.columns, rows.values, len(histories) * rows.width)
    return sums.astype(np.float32).reshape(len(histories), rows.width)
