"""The paper's way to report its agent: the mean of its best five models, over learning rates.

They are picked by the test figure that they then report, so the result is optimistic.
"""

from collections.abc import Sequence

import numpy as np

from dares.simulator.experiments import findings as f
from dares.simulator.experiments.cells import Json
from dares.simulator.experiments.findings import Column, Criterion, Part, Runs, Sheet

BEST = 5
RATES = (
    1e-5,
    2e-5,
    3e-5,
    5e-5,
    7e-5,
    1e-4,
    2e-4,
    3e-4,
    5e-4,
    1e-3,
)  # the paper names only its best
GROUPS = {f"paper at {rate:g}": rate for rate in RATES}
MEAN = "paper, best five on test data (optimistic)"


def best_five(runs: Runs, by: Criterion, columns: Sequence[Column]) -> tuple[list[Json], Part]:
    """From the runs of `GROUPS`: a result for each seed that has them all, and their table."""
    means = []
    for seed in sorted({result["seed"] for own in runs.values() for result in own}):
        tried = [result for own in runs.values() for result in own if result["seed"] == seed]
        if len(tried) == len(GROUPS):
            best = sorted(tried, key=lambda r: r["metrics"][by.key], reverse=not by.lowest)[:BEST]
            figures = f.over_seeds(result["metrics"] for result in best)
            means.append(
                {
                    "seed": seed,
                    "metrics": {key: float(np.mean(values)) for key, values in figures.items()},
                    "cpu_seconds": sum(result["cpu_seconds"] for result in tried),
                    "learning_rates": [result["settings"]["learning_rate"] for result in best],
                }
            )
    note = (
        f"The optimistic row is the mean of the {BEST} of these with the best {by.name} on the "
        "test data itself, as in the paper. So it cannot win, and has no paired test."
    )
    return means, Part("Learning rates", note, Sheet("Model", columns, f.figures_of(runs)))
