"""SASRec (Kang and McAuley 2018): causal self-attention, here under a full softmax."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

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
    """Predicts each click from up to `window` earlier ones. A batch is `batch_size` windows.

    With `exclude_seen`, a click's softmax leaves out the user's earlier clicks, as a list does.
    """

    blocks: int = 2
    heads: int = 2
    width: int = 64
    window: int = 50
    dropout: float = 0.3
    exclude_seen: bool = True
    epochs: int = 27
    batch_size: int = 32
    learning_rate: float = 0.008
    average: float = 0.998

    search_space: ClassVar[SearchSpace] = {
        "blocks": [1, 2, 3],
        "width": [32, 64, 128],
        "window": (20, 100),
        "dropout": [0.1, 0.2, 0.3, 0.5],
        "learning_rate": (1e-3, 0.015),
        "epochs": (10, 40),
    }
    _former_settings: ClassVar[Mapping[str, Any]] = {"exclude_seen": False, "average": 0.0}

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.counts(self, "blocks", "heads", "width", "window")
        checks.number(self, "dropout", "[0, 1)")
        self.exclude_seen = checks.as_flag("exclude_seen", self.exclude_seen)
        if self.width % self.heads:
            raise SettingsError(f"width {self.width} must be a multiple of heads {self.heads}")

    def build(self) -> nn.Module:
        return Transformer(self)

    def batches(self, rng: np.random.Generator) -> Iterator[Sequence[np.ndarray]]:
        """Windows, which of their steps count, and the cells that the softmax leaves out.

        Each click but a user's first is a target once. A long history is cut at other places in
        every epoch, so that a click is learned at every place in the window.
        """
        clicks, owners = self.histories, self.histories.users
        entries, firsts = np.arange(len(owners)), clicks.starts[owners]
        later = clicks.starts[owners + 1] - 1 - entries
        shifts = rng.integers(self.window, size=len(clicks)) * (clicks.lengths > self.window + 1)
        cuts = (later % self.window == shifts[owners]) | (later == 0)
        lasts = entries[cuts & (entries > firsts)]
        covered = np.maximum(np.append(0, lasts[:-1]), firsts[lasts])  # by the window before
        for last, done in self.shuffled(rng, lasts, covered):
            steps = last[:, None] + np.arange(1 - self.window, 1)
            scored = steps > done[:, None]
            seen = (steps - firsts[last, None])[scored] * self.exclude_seen
            windows = clicks.windows(owners[last], self.window + 1, last + 1)
            yield windows, scored, self._cells_before(steps[scored], seen)

    def _cells_before(self, targets: Ints, counts: Ints) -> Ints:
        """Places in flattened [targets, catalogue] logits of the `counts` clicks before each."""
        entries = np.arange(counts.sum()) + np.repeat(targets - counts.cumsum(), counts)
        cells: Ints = np.repeat(np.arange(len(targets)) * len(self.items), counts)
        cells += self.histories.items[entries]
        return cells

    def loss(self, batch: Batch) -> Tensor:
        windows, scored, seen = batch
        logits = self.network.logits(self.network(windows[:, :-1])[scored])
        # Outside the graph, which would copy the logits: a cell at -inf gets no gradient anyway.
        logits.detach().view(-1).index_fill_(0, seen, -torch.inf)
        return functional.cross_entropy(logits, windows[:, 1:][scored])

    def scores(self, users: Ints) -> Tensor:
        states = self.network(self.tensor(self.histories.windows(users, self.window)))
        logits: Tensor = self.network.logits(states[:, -1])
        return logits
