"""The sequence agent's loss: the next click, and the actor-critic term. It needs torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from dares.shared.agents.actor_critic import Feedback, actor_critic
from dares.shared.agents.agent import Agent, Weights
from dares.shared.agents.libraries import torch_library
from dares.shared.agents.sequence.items import Selection, trainable_vectors
from dares.shared.agents.sequence.softmax import Candidates, log_probabilities
from dares.shared.agents.sequence.state import HIDDEN, encode
from dares.shared.agents.sequence.window import Window, stack
from dares.shared.arrays import Flags, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode, events_of

LOOKAHEAD_DECAY = 0.8  # for each click further ahead


@dataclass(frozen=True, eq=False)
class SequenceInputs:
    """One episode as arrays. Its steps end with the one to bootstrap from, if there is one."""

    window: Window
    candidates: Candidates
    state: Ints  # [steps] the state that each step is taken in
    clicked: Flags  # [steps]
    valid: Flags  # [steps] False for the bootstrap step
    bootstrap: Flags  # [steps]
    draws: Floats  # [steps]
    kept_clicks: Floats  # [clicks, width] dropout masks
    kept_units: Floats  # [states, units]


def loss(
    agent: Agent,
    weights: Weights,
    items: ItemTable,
    episodes: Sequence[Episode],
    d_rows: Floats | None,
) -> tuple[Tensor, Ints]:
    options, rows, content = agent.options, weights["rows"], weights["content"]
    prepared = [_prepare(agent, episode, items) for episode in episodes]

    def stacked(name: str) -> Tensor:
        return torch.from_numpy(stack([getattr(episode, name) for episode in prepared]))

    windows = [each.window for each in prepared]
    per_device = [each.candidates for each in prepared]
    clicks = _click_vectors(options.memory, rows, content, items, windows) * stacked("kept_clicks")
    states = encode(
        torch_library(), weights, windows, clicks, options.memory, stacked("kept_units")
    )
    log_p = log_probabilities(weights, per_device, states, d_rows)  # [devices, states, steps]

    state, clicked, valid = stacked("state"), stacked("clicked"), stacked("valid")
    possible = log_p.detach() > HIDDEN / 2
    targets = _targets(state, clicked & valid, possible, options.lookahead)
    next_click_loss = -(targets * log_p).sum((1, 2))

    # How many times likelier than a random item this one is to be next, plus a learned offset.
    chances = log_p.gather(1, state[:, None])[:, 0]
    heads = states.heads.gather(1, state[..., None].expand(-1, -1, 3))
    logits = chances + math.log(len(items)) + heads[..., 0]
    values = heads[..., 1] + heads[..., 2] * logits.detach().abs().tanh()
    feedback = Feedback(clicked, valid, stacked("draws"), (values * stacked("bootstrap")).sum(1))
    policy_loss, counters = actor_critic(logits, values, feedback, options)
    return next_click_loss + options.policy_weight * policy_loss, counters


def _prepare(agent: Agent, episode: Episode, items: ItemTable) -> SequenceInputs:
    log, cut, options = episode.log, episode.cut, agent.options
    rng = np.random.default_rng(episode.seed)
    steps = cut.steps if cut.following is None else np.append(cut.steps, cut.following)
    events, state = np.unique(events_of(steps), return_inverse=True)
    offered, sampled = log.items[events][state], steps < 0
    offered[sampled] = items.negatives(log.items, log.times[~steps[sampled]], rng)
    exists = offered >= 0  # a person who has touched every item has no negatives
    state, offered, sampled = state[exists], offered[exists], sampled[exists]
    valid = np.flatnonzero(exists) < len(cut.steps)
    window = Window.before(events, log, log.context[events], options.memory)

    def kept(*shape: int) -> Floats:
        if not options.dropout:
            return np.ones(shape, np.float32)
        survives = rng.random(shape, np.float32) >= options.dropout
        return cast(Floats, np.divide(survives, 1 - options.dropout, dtype=np.float32))

    return SequenceInputs(
        window=window,
        candidates=Candidates.of(items, log, events, window, offered, options.softmax_items, rng),
        state=state,
        clicked=log.clicked[events][state] & ~sampled,
        valid=valid,
        bootstrap=~valid,
        draws=rng.random(len(state), np.float32),
        kept_clicks=kept(len(window.items), agent.layout.shapes["rows"][1]),
        kept_units=kept(len(events), options.units),
    )


def _click_vectors(
    memory: int, rows: Tensor, content: Tensor, items: ItemTable, windows: Sequence[Window]
) -> Tensor:
    """[devices, clicks, width]. Clicks from before the episode are constants.

    Otherwise each click would mark its item's row in several later updates as well.
    """
    positions = stack([window.items for window in windows])
    earlier = Selection.of(items, positions[:, :memory].ravel())
    constants = earlier.vectors(rows[0].detach(), content[0].detach())
    own = trainable_vectors(rows, content, items, positions[:, memory:])
    return torch.cat([constants.view(len(windows), memory, -1), own], 1)


def _targets(state: Tensor, clicked: Tensor, possible: Tensor, lookahead: float) -> Tensor:
    """[devices, states, steps]: mostly a state's own click, and a little of the later ones.

    A state whose event is not a click has no target.
    """
    ahead = state[:, None] - torch.arange(possible.shape[1])[:, None]
    clicks = clicked[:, None] & possible
    own = clicks & (ahead == 0)
    later = (clicks & (ahead > 0)) * (lookahead * LOOKAHEAD_DECAY ** (ahead - 1).clamp(min=0))
    targets: Tensor = (own + later) * own.any(2, keepdim=True)
    return targets / targets.sum(2, keepdim=True).clamp(min=1)
