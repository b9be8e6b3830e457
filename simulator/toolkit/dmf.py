"""Deep matrix factorisation (Xue et al. 2017): the cosine of a user tower and an item tower."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from dares.shared import checks
from dares.shared.arrays import Ints
from dares.shared.checks import at_least
from dares.shared.errors import SettingsError
from dares.simulator.toolkit.recommender import SearchSpace
from dares.simulator.toolkit.training import Batch, NeuralRecommender

FLOOR = 1e-6  # keeps the logarithms of the loss finite


class Tower(nn.Module):
    """From a sparse row of the rating matrix to a unit vector. The first layer is linear."""

    def __init__(self, inputs: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.first = nn.EmbeddingBag(inputs, widths[0], mode="sum", include_last_offset=True)
        nn.init.normal_(self.first.weight, std=0.01)
        self.rest = nn.Sequential()
        for before, after in pairwise(widths):
            self.rest.extend([nn.Linear(before, after), nn.ReLU()])

    def forward(self, columns: Tensor, starts: Tensor, values: Tensor) -> Tensor:
        return functional.normalize(self.rest(self.first(columns, starts, values)), dim=1)


@dataclass(kw_only=True, eq=False)
class DMF(NeuralRecommender):
    """Scores run from 0 to 1. A batch is `batch_size` users with all their clicks.

    The target of a click is 1 under `objective="ce"`, and its rescaled rating under "nce".
    """

    layers: Sequence[int] = (128, 64)
    item_layers: Sequence[int] | None = None  # the item tower's own, if they differ
    objective: str = "nce"
    negatives: int = 5  # per click
    epochs: int = 30
    batch_size: int = 64

    search_space: ClassVar[SearchSpace] = {
        "layers": [(64, 32), (128, 64), (256, 128)],
        "objective": ["nce", "ce"],
        "negatives": (2, 10),
        "learning_rate": (3e-4, 5e-3),
        "epochs": (15, 60),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice(self, "objective", ("ce", "nce"))
        checks.counts(self, "negatives")
        for name, widths in (("layers", self.layers), ("item_layers", self._item_widths)):
            if not isinstance(widths, list | tuple) or not widths:
                raise SettingsError(f"{name} must list widths, such as [128, 64], not {widths!r}")
            for width in widths:
                at_least(f"a width in {name}", width)
        if self._item_widths[-1] != self.layers[-1]:
            raise SettingsError(
                f"item_layers must end in {self.layers[-1]}, as layers does: "
                "a cosine needs two vectors of one length"
            )

    @property
    def _item_widths(self) -> Sequence[int]:
        return self.layers if self.item_layers is None else self.item_layers

    def build(self) -> nn.Module:
        user, item = Tower(len(self.items), self.layers), Tower(len(self.users), self._item_widths)
        return nn.ModuleDict({"user": user, "item": item})

    def prepare(self) -> None:
        ratings = self.histories.ratings
        values = np.ones(len(ratings))  # a click without a rating counts in full
        if (ratings > 0).any():
            values = np.nan_to_num(self.rating_scale.to_unit(ratings), nan=1.0)
        self._by_user = self.histories.matrix(values)
        self._by_item = self._by_user.T.tocsr()
        self._values = values

    def batches(self, rng: np.random.Generator) -> Iterator[Sequence[np.ndarray]]:
        for (users,) in self.shuffled(rng, np.flatnonzero(self.histories.lengths)):
            yield self.batch(users, *self.histories.points(users, self.negatives, rng))

    def batch(self, users: Ints, rows: Ints, items: Ints, entries: Ints) -> Sequence[np.ndarray]:
        """What `loss` takes, from points in the form that `Histories.points` gives."""
        targets = (entries >= 0) * (self._values[entries] if self.objective == "nce" else 1.0)
        distinct, columns = np.unique(items, return_inverse=True)
        inputs = (*_bags(self._by_user[users]), *_bags(self._by_item[distinct]))
        return rows, columns, targets, *inputs

    def loss(self, batch: Batch) -> Tensor:
        rows, columns, targets, *inputs = batch
        cosines = self._cosines(inputs)[rows, columns]
        return functional.binary_cross_entropy(cosines.clamp(FLOOR, 1 - FLOOR), targets)

    def scores(self, users: Ints) -> Tensor:
        inputs = (*_bags(self._by_user[users]), *_bags(self._by_item))
        return self._cosines([self.tensor(part) for part in inputs]).clamp(FLOOR, 1)

    def _cosines(self, inputs: Sequence[Tensor]) -> Tensor:
        """[users, items], from the bags of the users and then of the items."""
        return torch.inner(self.network["user"](*inputs[:3]), self.network["item"](*inputs[3:]))


def _bags(rows: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return rows.indices, rows.indptr, rows.data
