"""The one training loop. A neural model fills in its steps."""

import copy
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from dares.shared import checks
from dares.shared.arrays import Ints
from dares.shared.checks import at_least
from dares.shared.data.dataset import Dataset
from dares.shared.errors import DataError, NotFittedError, ProtocolError, SettingsError
from dares.shared.evaluation.histories import Reals
from dares.simulator.toolkit.recommender import Recommender
from dares.simulator.toolkit.torch_device import seeded, torch_device
from dares.simulator.toolkit.training_log import TrainingLog

logger = logging.getLogger(__name__)

Callback = Callable[[Any], Mapping[str, float] | None]  # takes the model; its figures are logged
Batch = tuple[Tensor, ...]
ACTIVATIONS = {"sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "relu": nn.ReLU, "identity": nn.Identity}
USERS_AT_ONCE = 512
AVERAGED_SHARE = 0.2  # of the steps so far, until `average` sets the limit


@dataclass(frozen=True)
class EarlyStopping:
    """Stop once `patience` checks in a row bring no better `metric`; None never stops early.

    Either way, training ends with the weights of the best check.
    """

    metric: str
    patience: int | None = 5
    maximize: bool = True

    def __post_init__(self) -> None:
        if self.patience is not None:
            checks.counts(self, "patience")

    def merit(self, row: Mapping[str, float]) -> float:
        if self.metric not in row:
            raise SettingsError(
                f"early stopping watches {self.metric!r}, but only {', '.join(row)} were measured"
            )
        return row[self.metric] if self.maximize else -row[self.metric]


@dataclass(kw_only=True, eq=False)
class NeuralRecommender(Recommender):
    """Define `build`, `batches`, `loss` and `scores`; replace any other step as needed.

    An epoch is one pass over `batches`. Its randomness comes from the seed and its number alone,
    so a run that is saved, loaded and resumed equals one that never stopped.
    """

    epochs: int = 20
    batch_size: int = 256
    learning_rate: float = 0.001
    weight_decay: float = 0.0
    average: float = 0.0  # a step's decay of the averaged weights that score; 0 for the latest
    device: str = "cpu"
    seed: int = 0

    def __post_init__(self) -> None:
        checks.counts(self, "epochs", "seed", least=0)
        checks.counts(self, "batch_size")
        checks.number(self, "learning_rate", "(0, inf)")
        checks.number(self, "weight_decay", "[0, inf)")
        checks.number(self, "average", "[0, 1)")
        self._device = torch_device(self.device)
        self._data: Dataset | None = None

    def build(self) -> nn.Module:
        """A new network, holding every weight to be trained."""
        raise NotImplementedError(f"{type(self).__name__} must define build")

    def prepare(self) -> None:
        """Derive what the other steps need from `histories`. Called whenever those change."""

    def batches(self, rng: np.random.Generator) -> Iterable[Sequence[ArrayLike]]:
        """One epoch's batches, as tuples of arrays. `loss` gets them as tensors on the device."""
        raise NotImplementedError(f"{type(self).__name__} must define batches")

    def loss(self, batch: Batch) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define loss")

    def scores(self, users: Ints) -> Tensor:
        """[users, catalogue]; called without gradients or dropout."""
        raise NotImplementedError(f"{type(self).__name__} must define scores")

    def make_optimizer(self) -> torch.optim.Optimizer:
        weights = self.network.parameters()
        return torch.optim.Adam(weights, self.learning_rate, weight_decay=self.weight_decay)

    def step(self, batch: Batch) -> Tensor:
        """Update the weights from one batch, and return its loss."""
        self.optimizer.zero_grad()
        loss = self.loss(batch)
        torch.autograd.backward(loss)
        self.optimizer.step()
        return loss

    def fit(
        self,
        data: Any,
        *,
        callbacks: Sequence[Callback] = (),
        every: int = 1,
        stopping: EarlyStopping | None = None,
    ) -> Self:
        """Train new weights. Callbacks and `stopping` run every `every` epochs and at the end."""
        super().fit(data)
        return self.resume(self.epochs, callbacks=callbacks, every=every, stopping=stopping)

    def resume(
        self,
        epochs: int,
        data: Any = None,
        *,
        callbacks: Sequence[Callback] = (),
        every: int = 1,
        stopping: EarlyStopping | None = None,
    ) -> Self:
        """Train on from the present weights, on new `data` with the same users and items if given.

        With 0 epochs, this only brings the histories that the model scores from up to date.
        """
        at_least("epochs", epochs, 0)
        at_least("every", every)
        known = self._fitted()
        if data is not None:
            dataset = self._read(data)
            if (self.users.ids, self.items.ids) != (known.users.ids, known.items.ids):
                self._known = known
                raise DataError("resume needs the users and items that fit saw: fit again instead")
            self._data = dataset
            self.prepare()
        if epochs:
            self._train(self._checks(epochs, callbacks, every), stopping)
        return self

    def score_users(self, users: Ints) -> Reals:
        self._fitted()
        scorer = self
        if self._averaged:
            scorer = copy.copy(self)
            scorer.network = self._averaged.module
        scorer.network.eval()
        with torch.no_grad():
            starts = range(0, max(1, len(users)), USERS_AT_ONCE)
            parts = [scorer.scores(users[at : at + USERS_AT_ONCE]).cpu() for at in starts]
        return torch.cat(parts).numpy()

    def tensor(self, values: ArrayLike) -> Tensor:
        """On the model's device, with floats as float32."""
        array = np.asarray(values)
        kind = torch.float32 if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=kind, device=self._device)

    def shuffled(
        self, rng: np.random.Generator, *columns: np.ndarray
    ) -> Iterator[list[np.ndarray]]:
        """The rows of equally long arrays, in random order, `batch_size` at a time."""
        order = rng.permutation(len(columns[0]))
        for start in range(0, len(order), self.batch_size):
            yield [column[order[start : start + self.batch_size]] for column in columns]

    @property
    def data(self) -> Dataset:
        """The training set, for a `batches` that draws from a sampler. It is not saved."""
        if self._data is None:
            raise NotFittedError("this model needs its training data: pass it to fit or resume")
        return self._data

    def _fit(self, data: Dataset) -> None:
        self._data = data
        self._start()

    def _start(self) -> None:
        # Built on the CPU, so that a seed gives the same first weights on every device.
        with seeded(torch.device("cpu"), np.random.default_rng([self.seed, 0])):
            self.network: Any = self.build().to(self._device)
        self.optimizer = self.make_optimizer()
        self._start_average()
        self.log = TrainingLog()
        self.prepare()

    def _start_average(self) -> None:
        decay = self.average

        def blend(averaged: Any, latest: Any, steps: Any) -> None:
            share = max(1 - decay, 1 / (1 + AVERAGED_SHARE * int(steps)))
            for kept, new in zip(averaged, latest, strict=True):
                kept.lerp_(new, share)

        self._averaged = AveragedModel(self.network, multi_avg_fn=blend) if decay else None

    def _modules(self) -> dict[str, nn.Module]:
        return {"network": self.network} | ({"averaged": self._averaged} if self._averaged else {})

    def _train(self, rows: Iterator[dict[str, float]], stopping: EarlyStopping | None) -> None:
        self.log.best_epoch = None
        parts: list[Any] = [*self._modules().values(), self.optimizer]
        best_merit, best_state, waited = -math.inf, None, 0
        for row in rows:
            if stopping is None:
                continue
            waited += 1
            if (merit := stopping.merit(row)) > best_merit:
                best_merit, waited, self.log.best_epoch = merit, 0, int(row["epoch"])
                best_state = copy.deepcopy([part.state_dict() for part in parts])
            if waited == stopping.patience:
                break
        if best_state is not None:
            for part, state in zip(parts, best_state, strict=True):
                part.load_state_dict(state)

    def _checks(
        self, epochs: int, callbacks: Sequence[Callback], every: int
    ) -> Iterator[dict[str, float]]:
        """Train epoch after epoch, and yield the log's row for each at which callbacks ran."""
        for done in range(1, epochs + 1):
            epoch = len(self.log.rows) + 1
            row = {"epoch": epoch, "loss": self._epoch(epoch)}
            self.log.rows.append(row)
            due = done % every == 0 or done == epochs
            for callback in callbacks if due else ():
                row |= {name: float(value) for name, value in (callback(self) or {}).items()}
            logger.info("%s", ", ".join(f"{name} {value:.4g}" for name, value in row.items()))
            if due:
                yield row

    def _epoch(self, epoch: int) -> float:
        rng = np.random.default_rng([self.seed, epoch])
        self.network.train()
        losses = []  # they stay on the device until the end, so that no step waits for a copy
        with seeded(self._device, rng):
            for batch in self.batches(rng):
                losses.append(self.step(tuple(map(self.tensor, batch))).detach())
                if self._averaged:
                    self._averaged.update_parameters(self.network)
        if not losses:
            raise DataError(f"{type(self).__name__} has nothing to learn: histories are too short")
        loss = torch.stack(losses).mean().item()
        if not math.isfinite(loss):
            raise SettingsError(f"the loss became {loss} in epoch {epoch}: lower learning_rate")
        return loss

    def _state(self) -> dict[str, Any]:
        values = {
            f"{part}/{name}": value
            for part, module in self._modules().items()
            for name, value in module.state_dict().items()
        }
        for index, moments in self.optimizer.state_dict()["state"].items():
            values |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        state = {k: v.cpu().numpy() if isinstance(v, Tensor) else v for k, v in values.items()}
        return state | {"log": asdict(self.log)}

    def _restore(self, state: dict[str, Any]) -> None:
        self._start()
        self.log = TrainingLog(**state["log"])
        weights: dict[str, dict[str, Tensor]] = {"network": {}, "averaged": {}}
        optimizer = self.optimizer.state_dict()
        for key, stored in state.items():
            value = torch.tensor(stored) if isinstance(stored, np.ndarray) else stored
            part, _, name = key.partition("/")
            if part in weights:
                weights[part][name] = value
            elif part == "optimizer":
                index, _, name = name.partition("/")
                optimizer["state"].setdefault(int(index), {})[name] = value
        try:
            self.network.load_state_dict(weights["network"])
            self._start_average()
            if self._averaged and weights["averaged"]:
                self._averaged.load_state_dict(weights["averaged"])
        except RuntimeError as error:
            raise ProtocolError("the saved weights do not fit this model's network") from error
        self.optimizer.load_state_dict(optimizer)
