"""The few items that a batch of short episodes clicked, and the trace that each click leaves.

The row of a person's next click moves along their state, and a state is built from earlier clicks.
A server finds what one click does to a state by working out the gradient of a made-up person.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dares.shared.agents.agent import Agent
from dares.shared.agents.sequence.agent import MYOPIC
from dares.shared.arrays import Flags, Floats, Ints
from dares.shared.episodes import Cut, Episode
from dares.simulator.audit.clues import Viewpoint, item_rows, made_up_log
from dares.simulator.audit.geometry import unit

MAX_CLICKED = 160  # items in a sum; longer episodes are followed as groups instead


class Reads(NamedTuple):
    """What a sum tells of its clicked items' reading times. Each is [clicked]."""

    chances: Floats  # that it was timed
    evidence: Floats  # for that, compressed
    touched: Floats  # the share of its words' cells that are not zero
    errors: Floats  # the sum of its clicks' signs, as clipped and jittered
    expected: Floats  # depth


class Clicked(NamedTuple):
    items: Ints  # [clicked] ascending
    counts: Floats  # [clicked]
    moves: Floats  # [clicked, width] of each one's row, in units of the clip; zeros without a row
    traces: Floats  # [clicked, width] how the next click's row would move, at unit length
    usual: Floats  # [width] the batch's mean state, against which all other rows moved
    states: Floats  # [members, width] what each one's context and pause lead a server to expect
    leans: Floats  # [members, width] those, less the state of a new reader without a context
    reads: Reads | None = None


class Tracer:
    def __init__(self, agent: Agent) -> None:
        quiet = dict.fromkeys(agent.privacy_floors, 0)
        if agent.timed_share:  # that moves no row, and takes time
            quiet |= MYOPIC
        self._agent = type(agent)(agent.options.model_copy(update=quiet), agent.encoder)

    def read(
        self, gradient: Floats, counts: Floats, at: Viewpoint, contexts: Floats, opening: Flags
    ) -> Clicked | None:
        """None if too many items were clicked, or no item has a row.

        Each member has a row of `contexts`, and is `opening` if its upload began a visit.
        """
        items, slots = np.flatnonzero(counts), at.items.slots
        if not 0 < len(items) <= MAX_CLICKED or slots.max() < 0:
            return None
        agent, others = self._agent, slots[(counts == 0) & (slots >= 0)]
        unlikely = np.where(slots >= 0, at.scores[0], np.inf).argmin()
        logs = [made_up_log(agent.encoder, np.array([item, unlikely]), at.time) for item in items]
        new = made_up_log(agent.encoder, np.array([unlikely]), at.time)
        logs += [new, *(replace(new, context=context[None]) for context in contexts)]
        episodes = [Episode(log, Cut(np.array([len(log) - 1]), None, items[:0]), 0) for log in logs]
        gradients, _ = agent.gradients(at.weights, at.items, episodes)
        found = np.concatenate([item_rows(agent, -own, slots[[unlikely]]) for own in gradients])
        traces, plain, states = np.split(found, [len(items), len(items) + 1])
        states += np.outer(~opening, traces.mean(0) - plain[0])
        moves, usual = item_rows(agent, -gradient, slots[items]), item_rows(agent, gradient, others)
        return Clicked(
            items, counts[items], moves, unit(traces), unit(usual.sum(0)), states, states - plain
        )
