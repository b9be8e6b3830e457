"""The shape of a model whose updates keep within a budget of bytes."""

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from dares.shared.agents.agent import cells_for
from dares.shared.errors import SettingsError
from dares.shared.privacy.masks import pine_for

NEWS_BYTES, MOST_BYTES = 64_000, 1_000_000  # the default budgets
NUMBER_BYTES = 4
OTHER_BYTES = 1100  # a header, an envelope and counters
WIDEST = 64
UNITS = {64: 64, 56: 64, 48: 64, 40: 64, 32: 32, 24: 8, 20: 8, 16: 8, 12: 8, 8: 8, 4: 2}  # by width
NEWS_SLOTS, MIN_SLOTS, ENOUGH_SLOTS = 128, 2048, 3000
HEADROOM = 1.2  # slots for each item of the first catalogue


def shape_for(options: Any, n_items: int, rowless: Callable[[int, int], int]) -> dict[str, int]:
    """`width`, `units` and `slots`, where `options` leave them open.

    `rowless(width, units)` counts a model's other numbers. A width or slots that are set take
    what they need, unless `update_bytes` is set too.
    """
    budget = options.update_bytes or (NEWS_BYTES if options.news else MOST_BYTES)
    proof = pine_for(budget // NUMBER_BYTES).proof_bytes
    room = (budget - proof - OTHER_BYTES) // NUMBER_BYTES
    most = max(MIN_SLOTS, math.ceil(HEADROOM * n_items))
    enough = options.slots or (NEWS_SLOTS if options.news else min(most, ENOUGH_SLOTS))
    for usual_width, usual_units in UNITS.items():
        width, units = options.width or usual_width, options.units or usual_units
        sizes = range(1, max(most, enough) + 1)
        left = room - rowless(width, units)
        fitting = bisect_right(sizes, left, key=lambda slots, w=width: slots * w + cells_for(slots))
        if fitting >= enough or (options.width and usual_width <= width):
            break
    by_default = not (options.update_bytes or options.width or options.slots)
    if by_default and options.news and fitting < enough:  # too many fields for so few bytes
        return shape_for(options.model_copy(update={"news": False}), n_items, rowless)
    if fitting < (options.slots or 1) and (
        options.update_bytes or not (options.width or options.slots)
    ):
        raise SettingsError(
            f"no model of these fields fits into updates of {budget:,} bytes: raise update_bytes"
        )
    return {"width": width, "units": units, "slots": options.slots or fitting or enough}
