"""The chance of a click on what is shown, as it is learned from clicks and skips."""

from dataclasses import replace

import numpy as np
import pytest

from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Query
from dares.shared.agents.ranker import Ranker
from dares.shared.agents.sequence import chance
from dares.shared.agents.sequence.depth import SMALL
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Episode, Log, cut_episodes
from dares.shared.settings import Settings
from dares.shared.times import DAY

NOW = 1.7e9
CATALOG = [
    {"item": f"a{n}", "title": f"story{n % 5} word{n}", "published": NOW - 9 * DAY + 9999 * n}
    for n in range(30)
]
SKIP, CLICK, FOUND = (False, True), (True, True), (True, False)  # clicked, and shown


class Site:
    def __init__(self, weights=0.0, **settings):
        fields = Schema(item={"title": "text"})
        self.learner = Learner.start(Settings.of(**settings), fields, CATALOG)
        self.agent, self.flat = self.learner.agent, self.learner.optimizer.weights
        self.chance = self.agent.layout.split(self.flat)["chance"]
        self.chance[:] = weights
        self.items = self.learner.model().placed(ItemTable.build(CATALOG, self.agent.encoder))

    def gradient(self, *episodes):
        gradients = self.agent.gradients(self.flat, self.items, episodes)[0]
        return self.agent.layout.split(gradients)["chance"].sum(0)

    def scores(self, log):
        query = Query(log.take(log.clicked), NOW, np.zeros(0, "f"), skips=log.skips_at(NOW))
        return Ranker(self.agent, self.learner.model(ranking=False), self.items).scores(query)


def visit(events, yesterday=()):
    """An episode of (item, kind) events, after those of the day before."""
    items, kinds = zip(*yesterday, *events, strict=True)
    clicked, shown = np.array(kinds).T
    times = NOW - DAY * (np.arange(len(items)) < len(yesterday))
    nothing = np.zeros((len(items), 0), "f"), np.zeros(0, "f")
    log = Log(
        np.array(items), clicked, times, *nothing, places=shown * (1 + np.arange(len(items)) % 5)
    )
    own, rules = np.arange(len(yesterday), len(items)), Settings.of().episodes
    return Episode(log, cut_episodes(clicked, own, rules, np.random.default_rng(0))[0], 0)


@pytest.mark.parametrize(
    ("kinds", "together"),
    [
        ([SKIP, SKIP, CLICK, CLICK, FOUND], [[0, 1, 2, 3]]),
        ([FOUND, SKIP, CLICK, SKIP, SKIP, CLICK, SKIP], [[1, 2], [3, 4, 5]]),
        ([SKIP, SKIP, FOUND], []),
        ([SKIP, FOUND, CLICK], []),
        ([CLICK, CLICK], []),
    ],
)
def test_only_a_click_on_a_recommendation_is_compared_with_the_skips_before(kinds, together):
    episode = visit(enumerate(kinds))
    assert [episode.cut.steps[run].tolist() for run in chance.showings(episode)] == together
    assert Site().gradient(episode).any() == bool(together)


def test_the_gradient_is_that_of_a_softmax_over_the_scores_that_made_the_list():
    rng = np.random.default_rng(0)
    earlier = [(0, FOUND), (1, SKIP), (6, SKIP), (2, CLICK)]
    episode = visit([(5, SKIP), (11, SKIP), (23, SKIP), (7, CLICK), (29, CLICK)], earlier)
    before, listed = episode.log.take(slice(4)), episode.log.items[4:]

    def loss(weights):
        scores = Site(weights).scores(before)[listed].astype(float)
        by_place = chance.LIMIT * np.tanh(weights[-1] * chance.CHANCE_GAIN / chance.LIMIT)
        scores += by_place * np.log(episode.log.places[4:])
        return 2 * np.logaddexp.reduce(scores) - scores[3:].sum()

    weights = rng.normal(0, 0.4, 6)
    slopes = [(loss(weights + step) - loss(weights - step)) / 0.02 for step in 0.01 * np.eye(6)]
    assert np.count_nonzero(np.abs(slopes) > 0.05) == 5  # nothing has been counted yet
    found = Site(weights).gradient(episode) * chance.CHANCE_GAIN / SMALL
    assert found == pytest.approx(slopes, abs=2e-3)


def test_it_learns_that_a_skipped_story_is_skipped_again():
    site, rng, sent = Site(), np.random.default_rng(0), []
    for _ in range(32):
        bored, *others = rng.permutation(5)[:3]
        today = [(10 + bored, SKIP), (10 + others[0], SKIP), (10 + others[1], CLICK)]
        sent.append(visit(today, [(bored, SKIP)]))
    asked = visit([(3, SKIP)], [(3, SKIP)]).log
    before = site.scores(asked)
    for _ in range(10):
        site.chance[2] -= site.gradient(*sent)[2]
    gained = (site.scores(asked) - before)[20:25]
    assert gained[3] < np.delete(gained, 3).min() - 0.2


def test_clicks_that_only_a_high_place_brings_teach_the_ranking_nothing():
    """The list has the newest on top, and a place's chance is 1 / its number."""
    site, listed, sent = Site(), np.array([29, 22, 15, 8, 1]), []
    site.chance[0] = -10  # so that the network's own liking for new items plays little part
    for hit in range(5):
        order = np.r_[np.delete(np.arange(5), hit), hit]
        episode = visit(zip(listed[order], [SKIP] * 4 + [CLICK], strict=True))
        sent += [replace(episode, log=replace(episode.log, places=order + 1))] * (60 // (1 + hit))
    by_age = site.gradient(*sent)[3]
    site.chance[-1] = np.arctanh(-1 / chance.LIMIT) * chance.LIMIT / chance.CHANCE_GAIN
    assert -0.5 * by_age < site.gradient(*sent)[3] < 0 < by_age


@pytest.mark.parametrize("settings", [{"calibrate": False}, {"epsilon": 4}])
def test_a_model_that_is_told_not_to_and_a_noised_one_neither_send_nor_use_it(settings):
    episode = visit([(1, SKIP), (2, CLICK)], [(6, FOUND)])
    assert not Site(0.5, **settings).gradient(episode).any()
    assert np.array_equal(*(Site(w, **settings).scores(episode.log) for w in (0, 0.5)))


def test_nothing_is_learned_from_a_log_without_showings_or_from_an_item_already_read():
    episode = visit([(1, SKIP), (2, CLICK)])
    assert not Site().gradient(replace(episode, log=replace(episode.log, places=None))).any()
    assert not Site().gradient(visit([(3, SKIP), (1, SKIP), (2, CLICK)], [(1, FOUND)])).any()


@pytest.mark.parametrize("size", [1e-3, 1, 3e38])
def test_any_weights_give_finite_numbers(size):
    rng, episode = np.random.default_rng(0), visit([(1, SKIP), (2, CLICK)], [(6, FOUND), (7, SKIP)])
    for _ in range(5):
        site = Site(size * rng.choice([-1, 1], 6))
        assert np.isfinite(site.scores(episode.log)).all()
        assert np.isfinite(site.gradient(episode)).all()
