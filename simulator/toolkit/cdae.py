"""The collaborative denoising autoencoder (Wu et al. 2016)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from dares.shared import checks
from dares.shared.arrays import Ints
from dares.simulator.toolkit.recommender import SearchSpace
from dares.simulator.toolkit.training import ACTIVATIONS, Batch, NeuralRecommender

OBJECTIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "log": functional.binary_cross_entropy_with_logits,
    "square": functional.mse_loss,
}


class Autoencoder(nn.Module):
    def __init__(self, users: int, items: int, hidden: int, corruption: float, activation: str):
        super().__init__()
        self.corrupt = nn.Dropout(corruption)  # scales what it keeps by 1 / (1 - corruption)
        self.encode = nn.Linear(items, hidden)
        self.user = nn.Embedding(users, hidden)
        nn.init.zeros_(self.user.weight)
        self.decode = nn.Sequential(ACTIVATIONS[activation](), nn.Linear(hidden, items))

    def forward(self, users: Tensor, clicks: Tensor) -> Tensor:
        outputs: Tensor = self.decode(self.encode(self.corrupt(clicks)) + self.user(users))
        return outputs


@dataclass(kw_only=True, eq=False)
class CDAE(NeuralRecommender):
    """Rebuilds a user's clicks from a corrupted copy. A batch is `batch_size` users."""

    hidden: int = 50
    corruption: float = 0.5
    activation: str = "sigmoid"
    objective: str = "log"
    negatives: int = 5  # per click
    epochs: int = 50
    batch_size: int = 64
    learning_rate: float = 0.01

    search_space: ClassVar[SearchSpace] = {
        "hidden": (25, 200),
        "corruption": [0.2, 0.5, 0.8],
        "activation": ["sigmoid", "tanh", "identity"],
        "learning_rate": (1e-3, 0.03),
        "epochs": (25, 150),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.counts(self, "hidden", "negatives")
        checks.number(self, "corruption", "[0, 1)")
        checks.choice(self, "activation", ACTIVATIONS)
        checks.choice(self, "objective", OBJECTIVES)

    def build(self) -> nn.Module:
        sizes = (len(self.users), len(self.items), self.hidden)
        return Autoencoder(*sizes, self.corruption, self.activation)

    def reconstruct(self, users: Tensor, clicks: Tensor) -> Tensor:
        """[users, catalogue] from the same shape, for training and scoring alike."""
        outputs: Tensor = self.network(users, clicks)
        return outputs

    def prepare(self) -> None:
        self._clicks = self.histories.matrix()

    def batches(self, rng: np.random.Generator) -> Iterator[Sequence[np.ndarray]]:
        for (users,) in self.shuffled(rng, np.flatnonzero(self.histories.lengths)):
            rows, items, _ = self.histories.points(users, self.negatives, rng)
            yield users, self._clicks[users].toarray(), rows, items

    def loss(self, batch: Batch) -> Tensor:
        users, clicks, rows, items = batch
        outputs = self.reconstruct(users, clicks)
        return OBJECTIVES[self.objective](outputs[rows, items], clicks[rows, items])

    def scores(self, users: Ints) -> Tensor:
        return self.reconstruct(self.tensor(users), self.tensor(self._clicks[users].toarray()))
