"""What anyone knows about a batch before it is summed: the clock, and the published model."""

import numpy as np

from dares.shared.agents.libraries import softmax
from dares.shared.arrays import Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.simulator.audit.clues import Viewpoint
from dares.simulator.audit.geometry import columns, log
from dares.simulator.audit.guesser import Question

MINUTE, OLDEST = 60.0, 1e8  # seconds


def public_question(before: Viewpoint) -> Question:
    """Which items will be clicked? It starts from what the model would show a new reader."""
    items, everything = before.items, np.arange(len(before.items))
    clues = columns(
        *log(items.shares(everything), 1e-4).T,
        *log(softmax(before.scores[1:]), 1e-6),
        *items.counts.trust(np.array(before.time)),
        *clock_clues(items, everything, before.time),
        items.slots >= 0,
        before.progress,
    )
    return Question(log(softmax(before.scores[0]), 1e-8), clues.astype(np.float16))


def clock_clues(items: ItemTable, positions: Ints, time: float) -> list[Floats]:
    """Each item's age at `time`, and whether it could be shown. Zeros, without a clock."""
    age = (time - items.published[positions]).clip(-OLDEST, OLDEST)
    clues = np.arcsinh(age / MINUTE), items.available(time, positions)
    return [np.multiply(clue, bool(time), dtype=np.float32) for clue in clues]
