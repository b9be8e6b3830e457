import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from dares import DaresError
from dares.shared.agents.agent import Query
from dares.shared.agents.paper_state import StateBuilder
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import EpisodeRules
from dares.simulator.population import Population, catalog_of
from dares.simulator.rl.environment import ENV_ID, ReplayEnv
from dares.simulator.rl.replay import Replay, Steps, candidate_states


def play(env, choose, **reset):
    state, _ = env.reset(**reset)
    rows, ended = [], False
    while not ended:
        state, reward, ended, _, info = env.step(action := int(choose(state)))
        rows.append((action, info["clicked"], reward))
    return rows


def test_gymnasium_accepts_it(tastes):
    env = gymnasium.make(ENV_ID, data=tastes).unwrapped
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env)
    assert env.observation_space.contains(env.reset(seed=1)[0])


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize("mode", [None, "rgb_array"])  # Stable-Baselines3 asks for the second
def test_it_takes_a_render_mode_and_draws_nothing(tastes, mode):
    env = gymnasium.make(ENV_ID, data=tastes, render_mode=mode)
    env.reset(seed=0)
    assert env.render() is None


def test_an_episode_is_one_users_log_with_the_papers_rewards(tastes):
    rng = np.random.default_rng(0)
    env = ReplayEnv(tastes, penalty=0.25)
    rows = play(env, lambda _: rng.integers(2), seed=0, options={"user": 7})
    assert [clicked for _, clicked, _ in rows] == [False, True] * (15 - 3)
    assert set(rows) == {(0, False, 1.0), (1, True, 1.0), (0, True, -0.25), (1, False, -0.25)}


def test_an_outside_librarys_agent_learns_in_it(tastes):
    baselines = pytest.importorskip("stable_baselines3")
    env = ReplayEnv(tastes)
    options = {"learning_rate": 0.01, "n_steps": 64, "gamma": 0.0, "seed": 0, "device": "cpu"}
    agent = baselines.A2C("MlpPolicy", env, policy_kwargs={"net_arch": []}, **options)

    def mean_reward():
        def choose(state):
            return agent.predict(state, deterministic=True)[0]

        return np.mean([row[2] for seed in range(10) for row in play(env, choose, seed=seed)])

    before = mean_reward()
    agent.learn(2000)
    assert before < 0.3 < 0.5 < mean_reward()


def test_bad_use_is_refused(tastes):
    env = ReplayEnv(tastes)
    with pytest.raises(DaresError, match="call reset"):
        env.step(0)
    env.reset(seed=0)
    with pytest.raises(DaresError, match="0 or 1"):
        env.step(2)
    with pytest.raises(DaresError, match="unknown user"):
        env.reset(options={"user": "nobody"})
    with pytest.raises(DaresError, match="warmup=20"):
        ReplayEnv(tastes, warmup=20)
    with pytest.raises(DaresError, match="negatives"):
        ReplayEnv(tastes, negatives=-1)


def test_training_and_ranking_build_the_same_states(tastes):
    catalog, fields = catalog_of(tastes, click_counts=True)
    encoder = Encoder.fit(fields, catalog)
    items, people = ItemTable.build(catalog, encoder), Population.of(tastes, encoder)
    builder, rules = StateBuilder(encoder), EpisodeRules(episode_length=4)
    replay = Replay(builder, items, people, rules, np.random.default_rng(0))
    steps, log = Steps.joined(replay.of_user(3)), people.log(3)
    for at, state in enumerate(steps.states):
        query = Query(log.take(slice(at)), 0.0, log.context[at], log.items[[at]])
        np.testing.assert_allclose(candidate_states(builder, items, query)[0], state, atol=1e-5)
    np.testing.assert_allclose(steps.next_states[:-1], steps.states[1:], atol=1e-5)
    assert steps.last.tolist() == [False] * 14 + [True]
