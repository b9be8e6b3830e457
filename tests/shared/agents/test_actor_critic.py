"""Equations 3 to 5 on a case small enough to work out on paper."""

import math

import numpy as np
import pytest
import torch

from dares.shared.agents.actor_critic import (
    ActorCriticOptions,
    Feedback,
    actor_critic,
    m_step_returns,
    rewards_for,
)


def test_all_four_reward_cases():
    recommended = np.array([True, True, False, False])
    clicked = np.array([True, False, False, True])
    assert rewards_for(recommended, clicked, penalty=1.0).tolist() == [1, -1, 1, -1]
    assert rewards_for(recommended, clicked, penalty=0.0).tolist() == [1, 0, 1, 0]


def test_returns_bootstrap_after_the_last_real_step():
    rewards = np.array([[1.0, -1.0, 1.0], [1.0, 1.0, 99.0]])
    valid = np.array([[True, True, True], [True, True, False]])
    returns = m_step_returns(rewards, valid, np.array([2.0, 4.0]), discount=0.5)
    assert returns[0].tolist() == [1.0, 0.0, 2.0]  # 1 + 2/2, then -1 + 2/2, then 1 + 0/2
    assert returns[1, :2].tolist() == [2.5, 3.0]


@pytest.mark.parametrize("steps", [1, 30, 32, 300])
@pytest.mark.parametrize("discount", [0.0, 0.3, 1.0])
def test_returns_follow_their_recursion(discount, steps):
    rng = np.random.default_rng(0)
    rewards, bootstrap = rng.normal(size=steps).astype("f"), 0.7
    expected, later = [], bootstrap
    for reward in rewards[::-1]:
        expected.insert(0, later := float(reward) + discount * later)
    valid = np.ones((1, steps), bool)
    found = m_step_returns(rewards[None], valid, np.array([bootstrap]), discount)
    np.testing.assert_allclose(found[0], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_the_derivatives_are_those_that_autograd_finds(seed):
    rng = np.random.default_rng(seed)
    options = ActorCriticOptions(discount=rng.random(), entropy=rng.random(), penalty=rng.random())
    logits, values = (torch.tensor(rng.normal(0, 4, (3, 9)), requires_grad=True) for _ in range(2))
    clicked, draws, bootstrap = rng.random((3, 9)) < 0.5, rng.random((3, 9)), rng.normal(size=3)
    valid, weights = np.arange(9) < [[9], [4], [1]], torch.tensor(rng.normal(size=3))
    feedback = Feedback(*map(torch.from_numpy, (clicked, valid, draws, bootstrap)))
    losses, _ = actor_critic(logits, values, feedback, options)

    policy = torch.distributions.Bernoulli(logits=logits)
    actions = feedback.draws < policy.probs
    rewards = rewards_for(actions.numpy(), clicked, options.penalty)
    advantages = torch.tensor(m_step_returns(rewards, valid, bootstrap, options.discount)) - values
    steps = advantages**2 - policy.log_prob(actions.double()) * advantages.detach()
    expected = ((steps - options.entropy * policy.entropy()) * feedback.valid).sum(1)
    found, wanted = (
        [total, *torch.autograd.grad(total @ weights, [logits, values])]
        for total in (losses, expected)
    )
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-5)


def test_losses_and_gradients_match_the_worked_case():
    # Step 1: P(recommend) = 1/2, recommended, clicked: reward 1.
    # Step 2: P(recommend) = 3/4, withheld, clicked: reward -1. The next state is worth 1.
    # Returns: -1 + 1/2 = -0.5 and 1 - 0.5/2 = 0.75. Advantages: 0.75 - 0.25, and -0.5 - 0.5.
    logits = torch.tensor([[0.0, math.log(3)]], requires_grad=True)
    values = torch.tensor([[0.25, 0.5]], requires_grad=True)
    bootstrap = torch.tensor([1.0], requires_grad=True)
    yes = torch.tensor([[True, True]])
    feedback = Feedback(yes, yes, torch.tensor([[0.1, 0.9]]), bootstrap)
    options = ActorCriticOptions(discount=0.5, entropy=0.1)
    loss, counters = actor_critic(logits, values, feedback, options)

    value_loss = 0.5**2 + (-1) ** 2
    entropies = math.log(2) - (0.75 * math.log(0.75) + 0.25 * math.log(0.25))
    policy_loss = -math.log(0.5) * 0.5 - math.log(0.25) * -1 - 0.1 * entropies
    assert loss.item() == pytest.approx(value_loss + policy_loss)
    assert counters.tolist() == [[2, 0, 1, 1]]  # steps, reward, shown, clicked

    loss.backward()
    assert values.grad.tolist() == [[-1.0, 2.0]]  # -2 x advantage; the policy loss adds nothing
    from_entropy = 0.1 * 0.75 * 0.25 * math.log(3)
    np.testing.assert_allclose(logits.grad, [[-0.5 * 0.5, -0.75 + from_entropy]], atol=1e-6)
    assert bootstrap.grad is None
