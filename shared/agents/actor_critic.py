"""Rewards, m-step returns and the losses of equations 3 and 4 of the DARES paper.

There are two actions, so the policy is one logit: that of *recommend*.
"""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import logsigmoid

from dares.shared.agents.agent import Options
from dares.shared.arrays import Ints


class ActorCriticOptions(Options):
    discount: float = Field(0.5, ge=0, le=1)  # gamma
    entropy: float = Field(0.01, ge=0, le=10)  # beta
    penalty: float = Field(1.0, ge=0, le=1)  # a wrong choice earns minus this; a right one earns 1


class Feedback(NamedTuple):
    """Episodes side by side, each padded on the right to the same number of steps."""

    clicked: Tensor  # [devices, steps] bool
    valid: Tensor  # [devices, steps] bool; False for padding
    draws: Tensor  # [devices, steps] uniform in [0, 1); they pick the actions
    bootstrap: Tensor  # [devices] the value of the state after the last step; 0 if terminal


def rewards_for(recommended: Tensor, clicked: Tensor, penalty: float) -> Tensor:
    """Recommending a click and withholding a non-click are right; the other two are wrong."""
    return torch.where(recommended == clicked, 1.0, -penalty)


def m_step_returns(rewards: Tensor, valid: Tensor, bootstrap: Tensor, discount: float) -> Tensor:
    """R[t] = r[t] + discount * R[t + 1], where R after the last valid step is `bootstrap`."""
    position = torch.arange(rewards.shape[1])
    ahead = position[:, None] - position  # [later step, step]
    weights = torch.where(ahead >= 0, discount ** ahead.clamp(min=0), 0.0)
    remaining = (valid.sum(1, keepdim=True) - position).clamp(min=0)
    returns: Tensor = (rewards * valid) @ weights + discount**remaining * bootstrap[:, None]
    return returns


def actor_critic(
    logits: Tensor, values: Tensor, feedback: Feedback, options: ActorCriticOptions
) -> tuple[Tensor, Ints]:
    """Each device's loss, summed over its steps, and its counters in the order of `COUNTERS`.

    Actions are drawn from the policy even where the device logged its own. A click or a skip tells
    the reward of both actions, so this stays on-policy and needs no importance weights.
    """
    clicked, valid, draws, bootstrap = feedback
    log_yes, log_no = logsigmoid(logits), logsigmoid(-logits)
    recommended = draws < log_yes.detach().exp()
    rewards = rewards_for(recommended, clicked, options.penalty)
    advantages = m_step_returns(rewards, valid, bootstrap.detach(), options.discount) - values

    value_loss = advantages**2  # equation 3
    entropy = -(log_yes.exp() * log_yes + log_no.exp() * log_no)
    log_chosen = torch.where(recommended, log_yes, log_no)
    policy_loss = -log_chosen * advantages.detach() - options.entropy * entropy  # equation 4

    counted = torch.stack(
        [torch.ones_like(rewards), rewards, recommended, recommended & clicked], 2
    )
    counters = (counted * valid[..., None]).sum(1).round().long().numpy()
    return ((value_loss + policy_loss) * valid).sum(1), counters
