"""SASRec (Kang and McAuley 2018): causal self-attention, here under a full softmax."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dares.shared import checks
from dares.shared.arrays import Ints
from dares.shared.errors import SettingsError
from dares.simulator.toolkit.recommender import SearchSpace
from dares.simulator.toolkit.training import Batch, NeuralRecommender


class AttentionBlock(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.Dropout(dropout),
        )

    def forward(self, states: Tensor, visible: Tensor) -> Tensor:
        # Each of the three is [batch, heads, window, width / heads].
        parts = self.project(states).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2], visible)
        states = states + self.merge(attended.transpose(1, 2).flatten(2))
        return torch.add(states, self.feed_forward(states))


class Transformer(nn.Module):
    def __init__(self, model: "SASRec") -> None:
        super().__init__()
        self.padding, width = len(model.items), model.width
        self.item = nn.Embedding(self.padding + 1, width)
        nn.init.normal_(self.item.weight, std=0.02)
        self.place = nn.Parameter(0.02 * torch.randn(model.window, width))
        self.embed = nn.Sequential(nn.LayerNorm(width), nn.Dropout(model.dropout))
        blocks = (AttentionBlock(width, model.heads, model.dropout) for _ in range(model.blocks))
        self.blocks = nn.ModuleList(blocks)
        self.norm = nn.LayerNorm(width)

    def forward(self, windows: Tensor) -> Tensor:
        """[batch, window, width]: the state after each item."""
        places = torch.arange(windows.shape[1], device=windows.device)
        earlier = (places < places[:, None]) & (windows != self.padding)[:, None, None]
        visible = earlier | (
            places == places[:, None]
        )  # padding sees itself, or softmax has no row
        states = self.embed(self.item(windows) + self.place)
        for block in self.blocks:
            states = block(states, visible)
        normalised: Tensor = self.norm(states)
        return normalised

    def logits(self, states: Tensor) -> Tensor:
        return torch.inner(states, self.item.weight[: self.padding])


@dataclass(kw_only=True, eq=False)
class SASRec(NeuralRecommender):
    """Predicts each click from up to `window` earlier ones. A batch is `batch_size` windows."""

    blocks: int = 2
    heads: int = 1
    width: int = 64
    window: int = 50
    dropout: float = 0.3
    epochs: int = 24
    batch_size: int = 64
    learning_rate: float = 0.002

    search_space: ClassVar[SearchSpace] = {
        "blocks": [1, 2],
        "width": [32, 64, 128],
        "window": (20, 100),
        "dropout": [0.1, 0.2, 0.3, 0.5],
        "learning_rate": (1e-3, 0.01),
        "epochs": (10, 40),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.counts(self, "blocks", "heads", "width", "window")
        checks.number(self, "dropout", "[0, 1)")
        if self.width % self.heads:
            raise SettingsError(f"width {self.width} must be a multiple of heads {self.heads}")

    def build(self) -> nn.Module:
        return Transformer(self)

    def batches(self, rng: np.random.Generator) -> Iterator[Sequence[np.ndarray]]:
        """Histories are cut from their ends, so each click but the first is a target once."""
        clicks, owners = self.histories, self.histories.users
        entries = np.arange(len(owners))
        later = clicks.starts[owners + 1] - 1 - entries
        lasts = entries[(later % self.window == 0) & (entries > clicks.starts[owners])]
        for (last,) in self.shuffled(rng, lasts):
            yield (clicks.windows(owners[last], self.window + 1, last + 1),)

    def loss(self, batch: Batch) -> Tensor:
        inputs, targets = batch[0][:, :-1], batch[0][:, 1:]
        real = inputs != len(self.items)
        logits = self.network.logits(self.network(inputs)[real])
        return functional.cross_entropy(logits, targets[real])

    def scores(self, users: Ints) -> Tensor:
        states = self.network(self.tensor(self.histories.windows(users, self.window)))
        logits: Tensor = self.network.logits(states[:, -1])
        return logits
