"""The paper's state of a person and a candidate item (section IV-B)."""

import numpy as np

from dares.shared.agents.steps import StackedSteps
from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable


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

    def of_steps(self, steps: StackedSteps, items: ItemTable) -> Floats:
        """[devices, steps, width]."""
        (devices, length), (item, cosine) = steps.offered.shape, self.splits
        states = np.empty((devices, length, self.width), np.float32)
        states[..., self._profile] = steps.profiles[:, None]
        states[..., self._context] = steps.contexts

        # The running mean is a mix of the history at the start, and the clicks of earlier steps.
        parts = np.empty((devices, length + 1, cosine - item), np.float32)
        parts[:, 0] = items.content.sums(steps.history, steps.history_owners, devices)
        content = items.content.dense_rows(np.maximum(steps.offered, 0).ravel())
        states[..., item:cosine] = parts[:, 1:] = content.reshape(devices, length, -1)
        counts = np.empty((devices, length + 1), np.float32)
        counts[:, 0], counts[:, 1:] = 1, steps.clicked
        mix = np.tri(length, length + 1, dtype=np.float32) * counts[:, None]
        counts[:, 0] = np.bincount(steps.history_owners, minlength=devices)
        mix /= np.maximum(counts.cumsum(1), 1)[:, :-1, None]
        states[..., self._context.stop : item] = means = mix @ parts

        # Each compared field of an item is already of unit length, or empty.
        means = means.reshape(content.shape)
        content *= means
        means *= means
        lengths = np.maximum(np.sqrt(means @ self.field_of_column), 1e-12)
        cosines = content @ self.field_of_column / lengths
        states[..., cosine:] = cosines.reshape(devices, length, -1)
        return states

    def directions(self, content: Floats) -> Floats:
        """`content` [..., item width] with each compared field at unit length, the others at 0."""
        lengths = np.sqrt(content**2 @ self.field_of_column)
        scaled: Floats = content * (1 / np.maximum(lengths, 1e-12) @ self.field_of_column.T)
        return scaled


def history_mean(items: ItemTable, history: Ints) -> Floats:
    total = items.content.sums(history, np.zeros(len(history), np.int64), 1)[0]
    mean: Floats = total / np.float32(max(len(history), 1))
    return mean
