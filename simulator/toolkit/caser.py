"""Caser (Tang and Wang 2018): convolutions over a user's latest items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dares.shared import checks
from dares.shared.arrays import Ints
from dares.simulator.toolkit.recommender import SearchSpace
from dares.simulator.toolkit.training import ACTIVATIONS, Batch, NeuralRecommender


class Convolutions(nn.Module):
    def __init__(self, model: "Caser") -> None:
        super().__init__()
        items, width, heights = len(model.items), model.width, range(1, model.window + 1)
        self.item = nn.Embedding(items + 1, width, padding_idx=items)
        self.user = nn.Embedding(len(model.users), width)
        self.vertical = nn.Linear(model.window, model.vertical)
        # A filter as wide as the embedding is a linear layer over each run of `height` items.
        self.horizontal = nn.ModuleList(nn.Linear(h * width, model.horizontal) for h in heights)
        features = model.vertical * width + model.horizontal * model.window
        self.activate = ACTIVATIONS[model.horizontal_activation]()
        dense = nn.Linear(features, width), ACTIVATIONS[model.dense_activation]()
        self.mix = nn.Sequential(nn.Dropout(model.dropout), *dense)
        self.output = nn.Linear(2 * width, items)
        for table in (self.item.weight[:items], self.user.weight, self.output.weight):
            nn.init.normal_(table, std=1 / table.shape[1])
        nn.init.zeros_(self.output.bias)

    def forward(self, users: Tensor, windows: Tensor) -> Tensor:
        """[batch, 2 * width]: the state that the output layer scores items against."""
        image = self.item(windows)  # [batch, window, width]
        features = [self.vertical(image.transpose(1, 2)).flatten(1)]
        for height, filters in enumerate(self.horizontal, start=1):
            runs = image.flatten(1).unfold(1, height * image.shape[2], image.shape[2])
            features.append(self.activate(filters(runs).max(dim=1).values))
        return torch.cat([self.mix(torch.cat(features, dim=1)), self.user(users)], dim=1)


@dataclass(kw_only=True, eq=False)
class Caser(NeuralRecommender):
    """From the last `window` items, learns to tell the next `targets` from sampled negatives."""

    window: int = 5
    targets: int = 3
    width: int = 50
    horizontal: int = 16  # filters of each height
    vertical: int = 4
    horizontal_activation: str = "relu"
    dense_activation: str = "relu"
    dropout: float = 0.5
    negatives: int = 3  # per target
    epochs: int = 10
    batch_size: int = 512
    learning_rate: float = 0.003
    weight_decay: float = 1e-6

    search_space: ClassVar[SearchSpace] = {
        "window": (3, 9),
        "targets": [1, 2, 3],
        "width": (25, 100),
        "horizontal_activation": list(ACTIVATIONS),
        "dense_activation": list(ACTIVATIONS),
        "dropout": [0.1, 0.3, 0.5],
        "learning_rate": (1e-3, 0.01),
        "epochs": (5, 20),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.counts(self, "window", "targets", "width", "horizontal", "vertical", "negatives")
        checks.number(self, "dropout", "[0, 1)")
        checks.choice(self, "horizontal_activation", ACTIVATIONS)
        checks.choice(self, "dense_activation", ACTIVATIONS)

    def build(self) -> nn.Module:
        return Convolutions(self)

    def batches(self, rng: np.random.Generator) -> Iterator[Sequence[np.ndarray]]:
        """Every click but a user's first begins a run of targets."""
        clicks, owners = self.histories, self.histories.users
        follows = np.flatnonzero(np.arange(len(owners)) > clicks.starts[owners])
        count = self.targets * self.negatives
        negatives = np.concatenate([clicks.negatives(u, count, rng) for u in range(len(clicks))])
        for (entries,) in self.shuffled(rng, follows):
            users = owners[entries]
            ahead = entries[:, None] + np.arange(self.targets)
            targets = clicks.items.take(ahead, mode="clip")
            targets[ahead >= clicks.starts[users + 1, None]] = -1
            yield users, clicks.windows(users, self.window, entries), targets, negatives[entries]

    def loss(self, batch: Batch) -> Tensor:
        users, windows, targets, negatives = batch
        items, output = torch.cat([targets, negatives], dim=1), self.network.output
        vectors = functional.embedding(items.clamp(min=0), output.weight)  # [batch, items, state]
        logits = (vectors * self.network(users, windows)[:, None]).sum(dim=2) + output.bias[items]
        wanted, unwanted = logits[:, : self.targets], logits[:, self.targets :]
        return _mean_log_loss(wanted, targets >= 0) + _mean_log_loss(-unwanted, negatives >= 0)

    def scores(self, users: Ints) -> Tensor:
        windows = self.tensor(self.histories.windows(users, self.window))
        logits: Tensor = self.network.output(self.network(self.tensor(users), windows))
        return logits


def _mean_log_loss(logits: Tensor, present: Tensor) -> Tensor:
    return -(functional.logsigmoid(logits) * present).sum() / present.sum().clamp(min=1)
