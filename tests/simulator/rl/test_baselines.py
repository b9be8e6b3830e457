import numpy as np
import pandas as pd
import pytest

import dares
from dares.shared.agents.paper.network import heads
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.schema import Schema
from dares.shared.evaluation.one_plus_k import evaluate_one_plus_k
from dares.simulator.experiments.entrants import BASELINES
from dares.simulator.rl.central import central_driver
from dares.simulator.rl.dqn import Buffer, DQNOptions
from dares.simulator.rl.linucb import Ridge


def fitted(name, data, **settings):
    model = dares.Dares(agent=BASELINES[name], **{"validation": 0} | settings)
    return model.fit(data, driver=central_driver)


@pytest.mark.parametrize("name", BASELINES)
def test_it_learns_to_rank_and_to_decide(name, split):
    model = fitted(name, split.train, passes=5)
    result = evaluate_one_plus_k(model, *split, ks=[1], threshold=0.0)
    # An eighth of the negatives share the user's topic, so an AUC of about 0.93 is the most.
    assert result["auc"] > 0.85
    assert result["ctr_k1"] > 0.8
    assert result["recall_k1"] > 0.8
    assert model.history.updates["applied"] == 5 * 80


@pytest.mark.parametrize("name", BASELINES)
def test_a_seed_fixes_the_weights(name, split):
    first, again, other = (fitted(name, split.train, seed=s).model.ranking for s in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["linucb", "dqn", "a2c-d", "a2c-f"])
def test_a_user_who_has_touched_every_item_is_no_trouble(name):
    rows = [(user, item) for user in range(3) for item in range(8 if user else 10)]
    log = pd.DataFrame(rows, columns=["user", "item"])
    assert np.isfinite(fitted(name, log, episode_length=1).predict(1, [8, 9])).all()


@pytest.mark.parametrize(("name", "most"), [("a2c-f", 1), ("a2c-d", 4)])
def test_only_the_distributed_a2c_mixes_users_in_a_rollout(name, most, split, monkeypatch):
    kind, topics = BASELINES[name], []
    step = kind._step

    def spy(self, rollouts, *rest):
        block = self.encoder.item_blocks["topic"]  # of the history's mean
        topics.extend(len(set(rollout.states[:, block].argmax(1))) for rollout in rollouts)
        return step(self, rollouts, *rest)

    monkeypatch.setattr(kind, "_step", spy)
    fitted(name, split.train)
    assert max(topics) == most


def test_double_dqn_values_the_online_networks_choice():
    encoder, rng = Encoder(fields=Schema(user={"town": "category"})), np.random.default_rng(0)
    plain, double = (BASELINES[name](DQNOptions(), encoder) for name in ("dqn", "ddqn"))
    online, target = (plain.tensors(plain.layout.join(plain.initial(rng))) for _ in range(2))
    states = rng.normal(size=(50, plain.states.width)).astype(np.float32)
    values, picks = heads(target, states).numpy(), heads(online, states).numpy().argmax(1)
    assert (picks != values.argmax(1)).any()
    np.testing.assert_allclose(plain.next_values(online, target, states), values.max(1))
    np.testing.assert_allclose(double.next_values(online, target, states), values[range(50), picks])


def test_the_buffer_keeps_the_latest_transitions():
    buffer = Buffer(5)
    for start in (0, 4):
        buffer.add(np.arange(start, start + 4), -np.arange(start, start + 4))
    numbers, negated = buffer.sample(200, np.random.default_rng(0))
    assert set(numbers) == {3, 4, 5, 6, 7}
    assert np.array_equal(numbers, -negated)


def test_ridge_matches_the_closed_form():
    rng = np.random.default_rng(0)
    states, rewards, model = rng.normal(size=(40, 6)), rng.normal(size=40), Ridge(6, 2.0)
    for part in (slice(0, 1), slice(1, 1), slice(1, 40)):
        model.update(states[part], rewards[part])
    rows = np.column_stack([states, np.ones(40)])
    inverse = np.linalg.inv(rows.T @ rows + 2 * np.eye(7))
    bounds = rows @ inverse @ rows.T @ rewards + 0.5 * np.sqrt(np.diag(rows @ inverse @ rows.T))
    np.testing.assert_allclose(model.upper_bounds(states, 0.5), bounds)


def test_a_driver_and_an_agent_of_different_kinds_are_refused(split):
    with pytest.raises(dares.DaresError, match="driver=central_driver"):
        dares.Dares(agent=BASELINES["dqn"]).fit(split.train)
    with pytest.raises(dares.DaresError, match="not a centralised baseline"):
        dares.Dares(agent="paper").fit(split.train, driver=central_driver)


def test_a_baseline_can_draw_its_negatives_from_the_whole_pool():
    """Otherwise someone who has clicked every item has none."""
    log = pd.DataFrame(
        [(u, item) for u in range(8) for item in range(12)], columns=["user", "item"]
    )
    steps = []
    for whole_pool in (False, True):
        model = dares.Dares(agent=BASELINES["linucb"], whole_pool=whole_pool, validation=0)
        model.fit(log, driver=central_driver, watch=(seen := []).append)
        steps.append(sum(arm["steps"] for arm in seen[-1].counters.values()))
    assert steps == [8 * 9, 2 * 8 * 9]
