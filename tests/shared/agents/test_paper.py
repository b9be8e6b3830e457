import numpy as np
import pytest
import torch

import dares
from dares.shared.agents.agent import Query
from dares.shared.agents.draws import as_uniform, random_bits
from dares.shared.agents.paper.agent import PaperAgent
from dares.shared.agents.paper.network import PaperOptions
from dares.shared.agents.steps import StackedSteps
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.negatives import sample_negatives, stacked_negatives
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Cut, Episode, EpisodeRules, Log, cut_episodes, events_of

CATALOG = [
    {"item": "a", "genre": "drama", "year": 1990},
    {"item": "b", "genre": "drama", "year": 2010},
    {"item": "c", "genre": "comedy", "year": 1990},
    {"item": "d", "genre": "comedy", "year": 2010},
]
ENCODER = Encoder.fit(Schema(item={"genre": "category", "year": "number"}), CATALOG)
ITEMS = ItemTable.build(CATALOG, ENCODER)
NOTHING = np.empty(0, np.int64)


def log_of(items, clicked):
    n = len(items)
    blank = np.zeros((n, 0), np.float32), np.zeros(0, np.float32)
    return Log(np.array(items), np.array(clicked), np.zeros(n), *blank)


def test_the_state_has_the_running_mean_and_a_cosine():
    states = PaperAgent(PaperOptions(), ENCODER).states
    log = log_of([0, 3, 2, 1], [True, False, True, True])
    episode = Episode(log, Cut(np.array([1, 2, 3]), None, NOTHING), seed=0)
    steps = StackedSteps.of([episode], ITEMS)
    rows, clicked = states.of_steps(steps, ITEMS)[0, :3], steps.clicked[0, :3]
    means, content, cosines = np.split(rows, states.splits, axis=1)
    a, b, c, d = ITEMS.content.dense()
    assert [a[-1], b[-1]] == [-1, 1]  # years, at unit variance
    np.testing.assert_allclose(content, [d, c, b])
    np.testing.assert_allclose(means, [a, a, (a + c) / 2])  # the skip of d changes nothing
    np.testing.assert_allclose(cosines[:, 0], [0, 0, 0.5**0.5], atol=1e-6)
    assert clicked.tolist() == [False, True, True]


def test_ranking_uses_the_same_network_as_training():
    agent = PaperAgent(PaperOptions(), ENCODER)
    weights = {k: torch.from_numpy(v) for k, v in agent.initial(np.random.default_rng(0)).items()}
    log = log_of([0, 2, 1], [True] * 3)
    episode = Episode(log, Cut(np.array([2]), None, NOTHING), seed=0)
    state = torch.from_numpy(agent.prepare(ITEMS, [episode]).states[0])
    hidden = (state @ weights["hidden.weight"] + weights["hidden.bias"]).relu()
    logit = (hidden @ weights["heads.weight"] + weights["heads.bias"])[0, 0]
    scores = agent.scorer(weights, ITEMS)(Query(log.take(slice(2)), 0.0, log.context[0]))
    assert scores[1] == pytest.approx(logit.item(), abs=1e-6)


@pytest.mark.parametrize(("whole_pool", "drawn"), [(False, [1, 3]), (True, [0, 1, 2, 3])])
def test_negatives_come_from_untouched_items_or_from_the_whole_pool(whole_pool, drawn):
    agent = PaperAgent(PaperOptions(whole_pool=whole_pool), ENCODER)
    episode = Episode(log_of([0, 2], [True, True]), Cut(np.full(400, ~1), None, NOTHING), seed=0)
    prepared = agent.prepare(ITEMS, [episode])
    content = np.split(prepared.states[0, :400], agent.states.splits, axis=1)[1]
    offered = (content[:, None] == ITEMS.content.dense()).all(2).argmax(1)
    shares = np.bincount(offered, minlength=4)[drawn] / 400
    assert shares == pytest.approx(1 / len(drawn), abs=0.07)
    assert shares.sum() == pytest.approx(1)
    assert not prepared.clicked.any()


def test_the_preset_has_the_settings_that_the_paper_states():
    flat = dares.Dares(preset="paper").settings()
    stated = {"units": 100, "l1": 0.001, "dropout": 0.3, "warmup": 3, "negatives": 1}
    stated |= {"learning_rate": 5e-5, "batch_size": 1, "plain": True, "clip": None}
    assert {name: flat[name] for name in stated} == stated


@pytest.mark.parametrize("m", [1, 2, 7, 20])
def test_three_random_clicks_are_history_and_every_other_is_a_step_once(m):
    rules, rng = EpisodeRules(episode_length=m, negatives=1, warmup=3), np.random.default_rng(m)
    for n in range(30):
        cuts = cut_episodes(np.ones(n, bool), np.arange(n), rules, rng)
        assert len(cuts) == -(-2 * max(0, n - 3) // m)
        if cuts:
            steps = np.concatenate([cut.steps for cut in cuts])
            assert sorted([*steps[steps >= 0], *cuts[0].known]) == list(range(n))
            assert sorted(~steps[steps < 0]) == sorted(steps[steps >= 0])
            assert (np.diff(events_of(steps)) >= 0).all()
            assert [cut.following for cut in cuts] == [*(cut.steps[0] for cut in cuts[1:]), None]


def test_negatives_are_even_over_the_untouched_items():
    rng = np.random.default_rng(0)
    for _ in range(50):
        touched = rng.integers(12, size=rng.integers(30))
        counts = np.bincount(sample_negatives(12, touched, 6000, rng), minlength=12)
        free = np.setdiff1d(np.arange(12), touched)
        assert np.flatnonzero(counts).tolist() == free.tolist()
        assert not len(free) or counts[free].min() > 0.75 * 6000 / len(free)


def test_stacked_negatives_are_even_over_what_each_person_has_not_touched():
    rng = np.random.default_rng(0)
    for _ in range(30):
        sizes = rng.integers(40, size=4)
        touched, owners = rng.integers(8, size=sizes.sum()), np.arange(4).repeat(sizes)
        evenly = np.tile((np.arange(840) + 0.5) / 840, (4, 1))  # 840 is divisible by 1 to 8
        for person, drawn in enumerate(stacked_negatives(8, touched, owners, np.arange(4), evenly)):
            free = np.setdiff1d(np.arange(8), touched[owners == person]).tolist() or [-1]
            assert drawn.tolist() == np.repeat(free, 840 // len(free)).tolist()


def test_stacked_states_are_those_of_a_walk_through_each_log():
    rng, agent = np.random.default_rng(0), PaperAgent(PaperOptions(), ENCODER)
    rules, content = EpisodeRules(episode_length=4, negatives=1, warmup=2), ITEMS.content.dense()
    logs = [log_of(rng.integers(3, size=n), rng.random(n) < 0.7) for n in range(3, 15)]
    episodes = [
        Episode(log, cut, int(rng.integers(2**63)))
        for log in logs
        for cut in cut_episodes(log.clicked, np.arange(len(log)), rules, rng)
    ]
    prepared = agent.prepare(ITEMS, episodes)
    for device, episode in enumerate(episodes):
        log, cut = episode.log, episode.cut
        steps = [*cut.steps, *([] if cut.following is None else [cut.following])]
        assert prepared.valid[device].sum() == len(cut.steps)
        assert (
            np.flatnonzero(prepared.following[device]).tolist()
            == [*range(len(steps))][len(cut.steps) :]
        )
        for place, step in enumerate(steps):
            mean, item, _ = np.split(prepared.states[device, place], agent.states.splits)
            history = sorted({*np.flatnonzero(log.clicked[: max(step, ~step)]), *cut.known})
            np.testing.assert_allclose(mean, content[log.items[history]].mean(0), atol=1e-6)
            offered = (content == item).all(1).argmax()
            assert offered == log.items[step] if step >= 0 else offered not in log.items
            assert prepared.clicked[device, place] == (step >= 0 and log.clicked[step])
    assert (prepared.kept[prepared.valid] == 0).mean() == pytest.approx(0.3, abs=0.02)
    assert (prepared.kept[prepared.following] == 1).all()


def test_an_episodes_random_numbers_are_splitmix64():
    bits = random_bits(np.array([0, 1234567], np.uint64), 2, 1, stream=0)[..., 0]
    assert bits[0].tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert bits[1].tolist() == [6457827717110365317, 3203168211198807973]
    assert as_uniform(np.array([0, 2**64 - 1], np.uint64)).tolist() == [0, 1 - 2**-53]
