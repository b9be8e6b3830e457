"""The sequence agent's loss: next click, actor-critic term, chance and worth. It needs torch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dares.shared.agents.actor_critic import Feedback, actor_critic
from dares.shared.agents.agent import Weights
from dares.shared.agents.draws import as_uniform, dropout_mask, random_bits
from dares.shared.agents.libraries import torch_library
from dares.shared.agents.sequence.chance import Chance, showings
from dares.shared.agents.sequence.depth import is_timed
from dares.shared.agents.sequence.items import item_vectors
from dares.shared.agents.sequence.rivals import Rivals
from dares.shared.agents.sequence.softmax import log_probabilities
from dares.shared.agents.sequence.state import CONTENT_SCALE, HIDDEN, StateInputs, encode
from dares.shared.agents.sequence.window import Window
from dares.shared.agents.sequence.worth import WORTH_TENSORS, add_worth_gradient
from dares.shared.agents.steps import StackedSteps
from dares.shared.arrays import Flags, Floats, Ints
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode

LOOKAHEAD_DECAY = 0.8  # for each click further ahead


def loss(
    options: Any, weights: Weights, items: ItemTable, episodes: Sequence[Episode]
) -> tuple[Tensor, Ints]:
    steps = StackedSteps.of(episodes, items)
    state, firsts = _states(steps)
    devices, tensor = np.arange(len(episodes))[:, None], torch.from_numpy
    events = steps.events[devices, firsts]
    window = Window.before(events, steps.logs, options.memory)
    profiles = np.repeat(steps.profiles[:, None], events.shape[1], axis=1)
    moments = StateInputs(profiles, steps.contexts[devices, firsts], steps.logs.times[events])

    clicks, kept = _click_vectors(weights, items, window), torch.ones(())
    if rate := options.dropout:
        # Counted from a full memory, so that a mask does not depend on the other devices' windows.
        unused, (_, length, width) = options.memory - window.earlier, clicks.shape
        clicks = clicks * _dropout(steps, (unused + length, width), rate, stream=2)[:, unused:]
        kept = _dropout(steps, (events.shape[1], options.units), rate, stream=3)
    states = encode(torch_library(), weights, items, window, clicks, moments, options, kept)
    rivals = Rivals.of(items, steps, events, window, options.softmax_items)
    given = {**weights, **states._asdict()}
    log_p = log_probabilities(given, rivals, window, state.max(1) + 1)  # [devices, states, steps]

    exists = steps.offered >= 0  # a person who has touched every item has no negatives
    valid, possible = exists & steps.taken, log_p.numpy(force=True) > HIDDEN / 2
    targets = _targets(state, steps.clicked & valid, possible, options.lookahead)
    next_click_loss = -(tensor(targets) * log_p).sum((1, 2))

    # How many times likelier than a random item this one is to be next, plus a learned offset.
    chances = log_p.gather(1, tensor(state)[:, None])[:, 0]
    offset, base, slope = states.heads.gather(1, tensor(state)[..., None].expand(-1, -1, 3)).unbind(
        2
    )
    logits = chances + math.log(len(items)) + offset
    values = base + slope * logits.detach().abs().tanh()
    draws = as_uniform(random_bits(steps.seeds, state.shape[1], 1, stream=1)[..., 0])
    bootstrap = (values.numpy(force=True) * (exists & ~steps.taken)).sum(1)
    feedback = Feedback(*map(tensor, (steps.clicked, valid, draws, bootstrap)))
    policy_loss, counters = actor_critic(logits, values, feedback, options)
    losses = next_click_loss + options.policy_weight * policy_loss
    if options.calibrate:
        losses = losses + _chance_loss(weights, items, episodes, log_p.numpy(force=True), state)
    return losses, counters


def worth_loss(
    options: Any, weights: Weights, items: ItemTable, episodes: Sequence[Episode]
) -> Tensor | float:
    arrays = {name: weights[name].numpy(force=True)[0] for name in WORTH_TENSORS}
    timed = [device for device, episode in enumerate(episodes) if is_timed(arrays, episode)]
    if not timed:
        return 0.0
    parts = {name: np.zeros(weights[name].shape, np.float32) for name in arrays}
    for device in timed:
        own = {name: part[device] for name, part in parts.items()}
        add_worth_gradient(own, arrays, items, episodes[device], options)
    return _zero_with_gradient(weights, parts)


def _chance_loss(
    weights: Weights, items: ItemTable, episodes: Sequence[Episode], log_p: Floats, state: Ints
) -> Tensor | float:
    """Items that were shown together are all judged in the state of the first."""
    shown = [(device, steps) for device, own in enumerate(episodes) for steps in showings(own)]
    if not shown:
        return 0.0
    chance = Chance(weights["chance"].numpy(force=True)[0], items)
    part = np.zeros(weights["chance"].shape, np.float32)
    for device, steps in shown:
        logits = log_p[device, state[device, steps[0]], steps]
        if logits.min() > HIDDEN / 2:  # or one of them had been read, or was not available
            part[device] += chance.gradient(episodes[device], steps, logits)
    return _zero_with_gradient(weights, {"chance": part})


def _zero_with_gradient(weights: Weights, parts: dict[str, Floats]) -> Tensor:
    flat = torch.cat([weights[name] for name in parts], 1)
    return ((flat - flat.detach()) * torch.from_numpy(np.hstack([*parts.values()]))).sum(1)


def _states(steps: StackedSteps) -> tuple[Ints, Ints]:
    """The state that each step is taken in [devices, steps], and each state's first step.

    A click and the negatives before it share one.
    """
    new = np.ones(steps.events.shape, bool)
    new[:, 1:] = (steps.events[:, 1:] != steps.events[:, :-1]) & (
        steps.events[:, 1:] != steps.events[:, :1]
    )
    state = new.cumsum(1) - 1
    firsts, (devices, places) = np.zeros((len(state), state.max() + 1), np.int64), new.nonzero()
    firsts[devices, state[new]] = places
    return state, firsts


def _click_vectors(weights: Weights, items: ItemTable, window: Window) -> Tensor:
    """[devices, clicks, width]. Clicks from before the episode are constants.

    Otherwise each click would mark its item's row in several later updates as well.
    """
    rows, content = weights["rows"], weights["content"]
    present, own = window.present[:, : window.earlier], window.items[:, window.earlier :]
    arrays = {"rows": rows.numpy(force=True)[0], "content": content.numpy(force=True)[0]}
    earlier = np.zeros((*present.shape, rows.shape[2]), np.float32)
    earlier[present] = item_vectors(arrays, items, window.items[:, : window.earlier][present])
    if not own.size:
        return torch.from_numpy(earlier)
    slots = torch.from_numpy(items.slots[own])[..., None]
    learned = rows.gather(1, slots.clamp(min=0).expand(-1, -1, rows.shape[2]), sparse_grad=True)
    features = items.content.dense_rows(own.ravel()).reshape(*own.shape, items.content.width)
    vectors = learned * (slots >= 0) + CONTENT_SCALE * (torch.from_numpy(features) @ content)
    return torch.cat([torch.from_numpy(earlier), vectors], 1)


def _dropout(steps: StackedSteps, shape: tuple[int, int], rate: float, stream: int) -> Tensor:
    bits = random_bits(steps.seeds, shape[0], -(-shape[1] // 4), stream)
    return torch.from_numpy(dropout_mask(bits, shape[1], rate))


def _targets(state: Ints, clicked: Flags, possible: Flags, lookahead: float) -> Floats:
    """[devices, states, steps]: mostly a state's own click, and a little of the later ones.

    A state whose event is not a click has no target.
    """
    ahead = state[:, None] - np.arange(possible.shape[1])[:, None]
    clicks = clicked[:, None] & possible
    own: Flags = clicks & (ahead == 0)
    if not lookahead:
        return own.astype(np.float32)
    worth = lookahead * LOOKAHEAD_DECAY ** np.arange(-1, possible.shape[1], dtype=np.float32)
    targets = (own + (clicks & (ahead > 0)) * worth.take(ahead, mode="clip")) * own.any(
        2, keepdims=True
    )
    shares: Floats = np.divide(targets, targets.sum(2, keepdims=True).clip(min=1), dtype=np.float32)
    return shares
