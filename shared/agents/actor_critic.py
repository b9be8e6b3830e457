"""Rewards, m-step returns and the losses of equations 3 and 4 of the DARES paper.

There are two actions, so the policy is one logit: that of *recommend*. The arrays are tiny, and
autograd would cost more than the arithmetic, so each loss stands beside its derivative.
"""

from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from dares.shared.agents.agent import Options
from dares.shared.arrays import Array, Flags, Floats, Ints, Tensor

Numbers = TypeVar("Numbers", Tensor, Array)


class ActorCriticOptions(Options):
    discount: float = Field(0.5, ge=0, le=1)  # gamma
    entropy: float = Field(0.01, ge=0, le=10)  # beta
    penalty: float = Field(1.0, ge=0, le=1)  # a wrong choice earns minus this; a right one earns 1


class Feedback(NamedTuple, Generic[Numbers]):
    """Episodes side by side, each padded on the right to the same number of steps."""

    clicked: Numbers  # [devices, steps] bool
    valid: Numbers  # [devices, steps] bool; False for padding
    draws: Numbers  # [devices, steps] uniform in [0, 1); they pick the actions
    bootstrap: Numbers  # [devices] the value of the state after the last step; 0 if terminal


class Losses(NamedTuple):
    losses: Floats  # [devices] summed over the steps
    d_logits: Floats  # [devices, steps]
    d_values: Floats  # [devices, steps]
    counters: Ints  # [devices, 4] in the order of `COUNTERS`


def rewards_for(recommended: Flags, clicked: Flags, penalty: float) -> Floats:
    """Recommending a click and withholding a non-click are right; the other two are wrong."""
    return np.where(recommended == clicked, np.float32(1), np.float32(-penalty))


def m_step_returns(rewards: Floats, valid: Flags, bootstrap: Floats, discount: float) -> Floats:
    """R[t] = r[t] + discount * R[t + 1], where R after the last valid step is `bootstrap`."""
    steps = rewards.shape[1]
    weights = _discounts(1 << steps.bit_length(), discount)
    remaining = np.maximum(valid.sum(1, keepdims=True) - np.arange(steps), 0)
    returns: Floats = (rewards * valid) @ weights[:steps, :steps]
    returns += weights[remaining, 0] * bootstrap[:, None]
    return returns


def judge(
    logits: Floats, values: Floats, feedback: Feedback[Array], options: ActorCriticOptions
) -> Losses:
    """Take each step's action, and work out the loss and its gradient.

    Actions are drawn from the policy even where the device logged its own. A click or a skip tells
    the reward of both actions, so this stays on-policy and needs no importance weights.
    """
    clicked, valid, draws, bootstrap = feedback
    log_yes = -np.logaddexp(0, -logits)
    log_no, yes = log_yes - logits, np.exp(log_yes)
    recommended = (draws < yes) & valid
    rewards = rewards_for(recommended, clicked, options.penalty) * valid
    advantages = (m_step_returns(rewards, valid, bootstrap, options.discount) - values) * valid

    value_loss = advantages**2  # equation 3
    d_values = -2 * advantages

    beta = np.float32(options.entropy) * valid
    entropy = -(log_no + yes * logits)
    log_chosen = np.where(recommended, log_yes, log_no)
    policy_loss = -log_chosen * advantages - beta * entropy  # equation 4; advantages are constants
    d_logits = (yes - recommended) * advantages + beta * logits * yes * (1 - yes)

    counted = np.array([valid, rewards, recommended, recommended & clicked]).sum(2)
    counters = np.rint(counted.T).astype(np.int64)
    return Losses((value_loss + policy_loss).sum(1), d_logits, d_values, counters)


def actor_critic(
    logits: Tensor, values: Tensor, feedback: Feedback[Tensor], options: ActorCriticOptions
) -> tuple[Tensor, Ints]:
    """`judge` for a network under autograd: each device's loss, and its counters."""
    values = values.expand_as(logits)
    arrays = [part.numpy(force=True) for part in (logits, values, *feedback)]
    judged = judge(arrays[0], arrays[1], Feedback(*arrays[2:]), options)
    losses, d_logits, d_values = map(logits.new_tensor, judged[:3])
    linear = (logits * d_logits + values * d_values).sum(1)  # it has the gradient of the losses
    return losses + (linear - linear.detach()), judged.counters


@lru_cache(32)
def _discounts(steps: int, discount: float) -> Floats:
    """[later step, step]: what a reward then is worth now."""
    ahead = np.arange(steps)[:, None] - np.arange(steps)
    worth = np.tril(discount ** np.abs(ahead))
    return np.where(worth < 1e-30, 0, worth).astype(np.float32)  # subnormal numbers are very slow
