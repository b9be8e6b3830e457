"""What a training run measured at each epoch, and its plot."""

from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING

import pandas as pd

from dares.shared.errors import NotFittedError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class TrainingLog:
    """A row per epoch: `epoch`, the mean `loss`, and the figures that callbacks returned."""

    rows: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int | None = None  # the one that early stopping went back to

    def to_pandas(self) -> pd.DataFrame:
        if not self.rows:
            raise NotFittedError("no epoch has been trained yet")
        return pd.DataFrame(self.rows).set_index("epoch")

    def plot(self, path: str | PathLike[str] | None = None) -> "Figure":
        """The loss above, the callbacks' figures below, and a line at the best epoch."""
        from matplotlib.figure import Figure

        table = self.to_pandas()
        measured = [name for name in table.columns if name != "loss"]
        panels = [["loss"], measured] if measured else [["loss"]]
        figure = Figure(figsize=(7, 3 * len(panels)), layout="constrained")
        grid = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, names in zip(grid, panels, strict=True):
            for name in names:
                axes.plot(table[name].dropna(), marker=".", label=name)
            if self.best_epoch is not None:
                axes.axvline(self.best_epoch, color="grey", linestyle="--", label="best epoch")
            axes.legend()
        grid[-1].set_xlabel("epoch")
        if path is not None:
            figure.savefig(path)
        return figure
