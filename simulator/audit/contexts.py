"""Which clicked item goes with which upload, if the server knows each upload's context.

An address and a request's headers tell a region and a kind of screen, and the time since the last
upload tells whether a visit is beginning. All of that is in the state, which a clicked row shows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from dares.shared.arrays import Floats, Ints
from dares.simulator.audit.geometry import columns, lengths, unit, without
from dares.simulator.audit.traces import Clicked

CLUES = 8


class ContextClues(NamedTuple):
    """Of one upload."""

    lean: Floats  # [width] what its context adds to a state; the model alone tells this
    fits: Floats  # [clicked, clues] how well each clicked row of the sum moved along that


def context_clues(clicked: Clicked, rows: Floats) -> list[ContextClues]:
    """For each member of a batch. `rows` [clicked, width] are the model's."""
    states, leans = clicked.states, clicked.leans
    apart, usual = states - states.mean(0), unit(states.mean(0))
    whole = unit(states) @ unit(clicked.moves).T  # [members, clicked]
    own = unit(without(apart, usual)) @ unit(without(clicked.moves, usual)).T
    appeal = leans @ rows.T
    fits = columns(
        whole,
        whole - whole.max(0),
        own,
        own - own.max(0),
        own - own.max(1, keepdims=True),
        appeal - logsumexp(appeal, 0),
        np.log1p(lengths(apart))[:, None],
        1.0,
    )
    return [*map(ContextClues, leans, fits)]


def spread_fits(known: ContextClues | None, clicked: Clicked | None, listed: Ints) -> Floats:
    """[listed, clues], with zeros for an item that the batch did not click."""
    if known is None or clicked is None:
        return np.zeros((len(listed), CLUES), np.float32)
    places = clicked.items.searchsorted(listed).clip(max=len(clicked.items) - 1)
    fits: Floats = known.fits[places] * (clicked.items[places] == listed)[:, None]
    return fits
