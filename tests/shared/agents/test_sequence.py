"""What the sequence agent does beyond the contract of every agent."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from dares import Dares, Dataset
from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Query
from dares.shared.agents.sequence.agent import MYOPIC, SequenceAgent, SequenceOptions
from dares.shared.agents.sequence.window import age_bands, ages
from dares.shared.agents.sequence.words import WordIndex
from dares.shared.catalog.counts import NO_COUNTS
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Cut, Episode, Log
from dares.shared.errors import SettingsError
from dares.shared.settings import Settings
from dares.shared.times import HOUR

FIELDS = Schema(item={"title": "text"})
NOW, SIZE = 1e9, 40
SMALL = {"width": 8, "units": 8, "memory": 6}


def catalog(timed=False):
    records = [{"item": str(n), "title": f"family{n % 8} word{n % 5}"} for n in range(SIZE)]
    return [r | {"published": NOW - HOUR * 1.3**n} if timed else r for n, r in enumerate(records)]


def start(records, **settings):
    """An agent, weights of which none is zero, and its items."""
    next_click_only = MYOPIC | {"policy_weight": 0, "row_noise": 0}
    settings = Settings.of(**SMALL | {"slots": SIZE} | next_click_only | settings)
    learner = Learner.start(settings, FIELDS, records)
    noise = np.random.default_rng(1).normal(0, 0.1, learner.agent.layout.size).astype(np.float32)
    items = ItemTable.build(records, learner.card.encoder).with_slots(learner.slots)
    return learner.agent, learner.optimizer.weights + noise, items


def log_of(items, skipped=()):
    n = len(items)
    clicked, times = ~np.isin(np.arange(n), skipped), NOW + 50.0 * np.arange(n) ** 2
    return Log(np.array(items), clicked, times, np.zeros((n, 0), "f"), np.zeros(0, "f"))


def episode_of(log, first=0, seed=0):
    return Episode(log, Cut(np.arange(first, len(log)), None, np.arange(0)), seed)


def loss(agent, weights, items, episode):
    views = {name: tensor[None] for name, tensor in agent.tensors(weights).items()}
    return agent.loss(views, items, [episode])[0].item()


def scores(agent, weights, items, history, time=NOW):
    query = Query(history.take(history.clicked), time, np.zeros(0, "f"))
    with torch.no_grad():
        return agent.scorer(agent.tensors(weights), items)(query)


@pytest.mark.parametrize(
    "settings",
    [{}, {"slots": 25}, {"softmax_items": 10}, {"dropout": 0.3, "lookahead": 0.5}],
    ids=["plain", "items without a row", "sampled", "regularised"],
)
def test_the_backward_pass_agrees_with_finite_differences(settings):
    agent, weights, items = start(catalog(timed=True), **settings)
    episode = episode_of(log_of([3, 11, 30, 19, 7, 11, 38, 2, 27], skipped=[4]))
    gradient = agent.gradients(weights, items, [episode])[0][0]
    for name, part in agent.layout.split(gradient).items():
        if name != "heads":  # they serve only the actor-critic loss, which is off
            step, length = np.zeros_like(weights), np.linalg.norm(part)
            agent.layout.split(step)[name][:] = 0.005 * part / (length or 1)
            up, down = (loss(agent, weights + s, items, episode) for s in (step, -step))
            assert (up - down) / 0.01 == pytest.approx(length, rel=0.03, abs=1e-3), name


@pytest.mark.parametrize("clicks", [0, 2, 15])
def test_ranking_uses_the_probabilities_that_training_does(clicks):
    agent, weights, items = start(catalog(timed=True), slots=30, calibrate=False)
    agent.layout.split(weights)["heads"][:] = 0
    log = log_of([*range(clicks), 33])
    logit = scores(agent, weights, items, log.take(slice(clicks)), log.times[-1])[33]
    surprise = loss(agent, weights, items, episode_of(log, first=clicks))
    assert logit == pytest.approx(math.log(SIZE) - surprise, abs=1e-4)


def test_a_state_knows_nothing_of_later_clicks():
    agent, weights, items = start(catalog())
    log = log_of([3, 11, 30, 19, 7])
    singly = [loss(agent, weights, items, episode_of(log.take(slice(n + 1)), n)) for n in range(5)]
    assert loss(agent, weights, items, episode_of(log)) == pytest.approx(sum(singly), rel=1e-5)


def test_a_sampled_softmax_estimates_the_whole_one():
    log = log_of([3, 11, 30])
    whole = loss(*start(catalog(), slots=5), episode_of(log))
    agent, weights, items = start(catalog(), slots=5, softmax_items=20)
    # Each batch has another sample. So few clicks in all change no rate.
    later = [replace(NO_COUNTS, totals=np.full(6, batch / 1000)) for batch in range(40)]
    estimates = [loss(agent, weights, replace(items, counts=c), episode_of(log)) for c in later]
    assert np.std(estimates) > 0
    assert np.mean(estimates) == pytest.approx(whole, rel=0.02)


def test_earlier_clicks_and_unavailable_items_get_no_gradient():
    records = catalog()
    records[20] |= {"expires": NOW - 1}
    records[21] |= {"published": NOW + 100 * HOUR}
    agent, weights, items = start(records)
    gradient = agent.gradients(weights, items, [episode_of(log_of([3, 11, 30, 19]), first=2)])[0]
    untouched = ~agent.layout.split(gradient[0])["rows"].any(axis=1)
    assert np.flatnonzero(untouched).tolist() == [3, 11, 20, 21]
    assert scores(agent, weights, items, log_of([3])).argmin() == 20


def test_skips_lower_an_item_through_the_policy():
    agent, weights, items = start(catalog(), policy_weight=0.1)
    log = log_of([3, *[9] * 6], skipped=range(1, 7))
    episodes = [episode_of(log, first=1, seed=seed) for seed in range(64)]
    gradient = agent.gradients(weights, items, episodes)[0].mean(axis=0)
    stepped = weights - 0.05 * gradient / np.linalg.norm(gradient)
    change = scores(agent, stepped, items, log) - scores(agent, weights, items, log)
    assert change.argmin() == 9


def test_only_the_clicked_rows_get_noise_and_it_has_no_bias():
    exact, weights, items = start(catalog())
    noisy = start(catalog(), row_noise=0.8)[0]

    def noise(log, seeds):
        episodes = [episode_of(log, seed=seed) for seed in range(seeds)]
        ours, theirs = (agent.gradients(weights, items, episodes)[0] for agent in (noisy, exact))
        return exact.layout.split(ours - theirs)["rows"]

    short = noise(log_of([3, 11, 30], skipped=[1]), 100)
    assert np.flatnonzero(short.any(axis=(0, 2))).tolist() == [3, 30]
    assert np.abs(short[:, 3].mean(axis=0)).max() < 0.4 * short[:, 3].std()
    assert noise(log_of(range(SIZE)), 1)[0, :SIZE].all()


def test_a_huge_table_is_refused_before_it_is_allocated():
    with pytest.raises(SettingsError, match="slots times width"):
        Settings.of(slots=1_000_000, width=512)


def test_word_overlap_is_the_cosine_of_tf_idf_vectors():
    titles = ["red jumbo bag", "blue jumbo bag", "red lantern", "teapot", ""]
    records = [{"item": str(n), "title": title} for n, title in enumerate(titles)]
    items = ItemTable.build(records, Encoder.fit(FIELDS, records))
    asked, related, parts = WordIndex(items).matches(np.array([0, 3]))
    np.add.at(cosines := np.zeros((2, 3)), (asked, related), parts)
    shared, own = math.log(6 / 2), math.log(6 / 1)
    red_bag, blue_bag = math.sqrt(3) * shared, math.hypot(shared, shared, own)
    expected = [
        1,
        2 * shared**2 / red_bag / blue_bag,
        shared**2 / red_bag / math.hypot(shared, own),
    ]
    assert np.unique(related).tolist() == [0, 1, 2]
    np.testing.assert_allclose(cosines, [expected, [0, 0, 0]], rtol=1e-5)


def test_age_bands_double():
    published = NOW - HOUR * np.array([-5, 0.2, 1, 3, 24, np.inf])
    assert age_bands(ages(np.array([NOW]), published)).tolist() == [[0, 0, 1, 2, 5, 15]]


@pytest.mark.parametrize("size", [1, 5000, 10_000, 100_000, 10_000_000])
def test_updates_and_models_stay_small_at_any_catalogue_size(size):
    encoder = Encoder.fit(FIELDS, catalog())
    agent = SequenceAgent(SequenceAgent.sized_for(SequenceOptions(), encoder, size), encoder)
    assert 2 * agent.layout.size < 950_000
    assert 4 * agent.layout.size + 8 * agent.capacity < 1_950_000
    assert agent.capacity > min(size, 3000)


def test_repeated_episodes_are_regularised_unless_told_otherwise():
    assert Settings.of().options.dropout == 0 < Settings.of(passes=3).options.dropout
    assert Settings.of(passes=3, dropout=0).options.dropout == 0


def fit(rows, items=None, users=None, **settings):
    log = pd.DataFrame(rows, columns=["user", "item", "timestamp", "screen"][: len(rows[0])])
    data = Dataset.from_pandas(log, items, users)
    return Dares(**SMALL | {"slots": 64, "batch_size": 8} | settings).fit(data)


def test_it_learns_what_follows_what():
    rows = [(f"u{u}", str((u + step) % 30), step) for u in range(400) for step in range(6)]
    model = fit(rows, width=16)
    hits = [model.recommend(f"u{u}", 1)[0].item == str((u + 6) % 30) for u in range(30)]
    assert np.mean(hits) > 0.8


def test_a_person_with_no_clicks_is_served_from_profile_and_an_unclicked_item_from_content():
    rng, towns = np.random.default_rng(0), ["north", "south"]
    items = pd.DataFrame({"item": [str(n) for n in range(22)], "topic": ["ski", "surf"] * 11})
    users = pd.DataFrame({"user": [f"u{u}" for u in range(2402)], "town": towns * 1201})
    rows = [(f"u{u}", str(2 * rng.integers(10) + u % 2), u) for u in range(2400)]
    model = fit(rows, items, users)
    north, south = (model.predict(user, ["20", "21"]) for user in ("u2400", "u2401"))
    assert north[0] > north[1] + 1
    assert south[1] > south[0] + 1


def test_context_and_age_reach_the_scores():
    records, fields = catalog(timed=True), Schema(context={"screen": "category"})
    learner = Learner.start(Settings.of(**SMALL, slots=SIZE), fields, records)
    agent, encoder = learner.agent, learner.card.encoder
    weights = np.random.default_rng(0).normal(0, 0.3, agent.layout.size).astype(np.float32)
    items = ItemTable.build(records, encoder).with_slots(learner.slots)
    phone, desk = encoder.contexts([{"screen": "phone"}, {"screen": "desk"}]).dense()
    history = replace(log_of([3]), context=phone[None])
    score = agent.scorer(agent.tensors(weights), items)
    usual = score(Query(history, NOW, phone))
    assert np.std(score(Query(history, NOW, desk)) - usual) > 1e-3
    assert np.std(score(Query(history, NOW + 24 * HOUR, phone)) - usual) > 1e-3


def test_a_log_replayed_by_its_clock_is_sent_click_by_click_or_under_a_budget_by_visit():
    rows = [(f"u{u}", str(n), NOW + 60 * n + HOUR * (n > 2)) for u in range(8) for n in range(5)]
    assert fit(rows).history.updates["sent"] == 8
    assert fit(rows, order="time").history.updates["sent"] == 40
    assert fit(rows, order="time", epsilon=8).history.updates["sent"] == 16
