import numpy as np
import pytest
import torch

from dares.server.learning.optimizer import RATE_FLOOR, Optimizer
from dares.shared.agents.agent import Agent, Options
from dares.shared.settings import OptimizerSettings

ROWS, WIDTH = 12, 3
ALL = {"anneal": 5, "damping": 0.1, "caution": 0.5, "row_decay": 0.1}


class Shapes(Agent):
    """The optimiser needs nothing of an agent but its tensors."""

    name = "shapes"
    row_tensors = ("rows",)
    loss = scorer = None

    def initial(self, rng):
        return {"dense": rng.normal(size=(4, 2)), "rows": rng.normal(size=(ROWS, WIDTH))}


AGENT = Shapes(Options(), None)
split = AGENT.layout.split


def optimizer(**settings):
    weights = AGENT.layout.join(AGENT.initial(np.random.default_rng(0)))
    return Optimizer(OptimizerSettings(**settings), AGENT, weights)


def gradients(n):
    return np.random.default_rng(1).normal(size=(n, AGENT.layout.size)).astype(np.float32)


def moved(learner, gradient, staleness=0.0):
    before = learner.weights.copy()
    learner.step(gradient.copy(), staleness, clipped=True)
    return split(before - learner.weights)


def test_by_default_it_is_adam_without_momentum():
    ours = optimizer(learning_rate=0.03)
    theirs = torch.tensor(split(ours.weights)["dense"], requires_grad=True)
    adam = torch.optim.Adam([theirs], lr=0.03, betas=(0.0, 0.99))
    for gradient in gradients(20):
        theirs.grad = torch.tensor(split(gradient)["dense"])
        adam.step()
        ours.step(gradient, 7.0, clipped=False)
    np.testing.assert_allclose(split(ours.weights)["dense"], theirs.detach(), atol=1e-5)


def test_without_adaptation_it_is_gradient_descent():
    (gradient,) = gradients(1)
    steps = moved(optimizer(adaptive=False, learning_rate=0.5), gradient)
    np.testing.assert_allclose(AGENT.layout.join(steps), 0.5 * gradient, atol=1e-6)


def test_staleness_shortens_the_step_and_that_of_shared_weights_most():
    (gradient,) = gradients(1)
    fresh, stale = (moved(optimizer(caution=0.5), gradient, age) for age in (0, 30))
    shares = {name: np.linalg.norm(stale[name]) / np.linalg.norm(fresh[name]) for name in fresh}
    assert shares["dense"] == pytest.approx(1 / 16, rel=1e-3)
    assert shares["dense"] < shares["rows"] < 1


def test_the_rate_settles_above_zero_and_a_warm_start_begins_there():
    (gradient,), old, warm = gradients(1), optimizer(anneal=5), optimizer(anneal=5)
    steps = [np.abs(moved(old, gradient)["dense"]).mean() for _ in range(200)]
    assert steps[0] > 3 * steps[-1]
    assert steps[-1] == pytest.approx(RATE_FLOOR * old.settings.learning_rate, rel=1e-2)
    warm.start_from(old.average)
    np.testing.assert_array_equal(warm.average, old.average)
    assert np.abs(moved(warm, gradient)["dense"]).mean() == pytest.approx(steps[-1], rel=1e-2)


def test_a_faint_direction_of_the_rows_is_not_drowned_by_a_loud_one():
    (gradient,) = gradients(1)
    split(gradient)["rows"][:, 0] *= 8
    lengths = np.linalg.norm(moved(optimizer(), gradient)["rows"], axis=0)
    assert lengths[0] < 2 * lengths[1]


def test_a_row_that_only_ever_gets_a_trickle_stays_put():
    learner = optimizer()
    start = split(learner.weights)["rows"].copy()
    for gradient in gradients(30):
        split(gradient)["rows"][0] = 0.05
        learner.step(gradient, 0.0, clipped=True)
    distances = np.linalg.norm(split(learner.weights)["rows"] - start, axis=1)
    assert distances[0] < 0.01 * distances[1:].mean()


def test_the_average_is_nearer_the_optimum_than_noisy_weights_are():
    learner = optimizer(learning_rate=0.3)
    for noise in gradients(500):
        learner.step(learner.weights + noise, 0.0, clipped=True)
    assert np.linalg.norm(learner.average) < 0.5 * np.linalg.norm(learner.weights)


def test_one_huge_batch_does_not_stall_the_later_ones():
    learner, usual = optimizer(), gradients(21)
    for gradient in usual[:20]:
        moved(learner, gradient)
    moved(learner, 1e6 * usual[0])
    assert np.abs(moved(learner, usual[20])["dense"]).mean() > 0.3 * learner.settings.learning_rate


def test_a_zero_gradient_moves_nothing():
    steps = moved(optimizer(damping=0.1), np.zeros(AGENT.layout.size, np.float32))
    assert not any(step.any() for step in steps.values())


def test_a_reset_row_forgets_its_owner_and_no_other_row_does():
    learner = optimizer(**ALL)
    moved(learner, gradients(1)[0])
    learner.reset_rows(np.array([2, 5]))
    tables = [split(learner.weights)["rows"], split(learner.average)["rows"]]
    for table in (*tables, learner.state["squares/rows"]):
        assert np.flatnonzero(~table.any(axis=1)).tolist() == [2, 5]


def test_its_state_is_all_that_it_needs_to_carry_on():
    first, second, (*earlier, last) = optimizer(**ALL), optimizer(**ALL), gradients(6)
    for gradient in earlier:
        moved(first, gradient, 2.0)
    second.start_from(first.weights)
    for name, array in first.state.items():
        second.state[name][...] = array
    moved(first, last), moved(second, last)
    np.testing.assert_array_equal(first.weights, second.weights)
    np.testing.assert_array_equal(first.average, second.average)
