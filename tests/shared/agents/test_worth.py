"""What an item is worth: reading times, the critic, and what they let out."""

from dataclasses import replace

import numpy as np
import pytest

from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Query
from dares.shared.agents.ranker import Ranker
from dares.shared.agents.sequence import depth, worth
from dares.shared.agents.sequence.agent import MYOPIC
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Cut, Episode, Log
from dares.shared.settings import Settings

START, DAY = 1.7e9, 86_400
CATALOG = [
    {"item": f"a{n}", "title": f"{'sober' if n % 2 else 'shocking'} word{n}", "published": START}
    for n in range(20)
]
OWN = "depths", "reading", "critic"


class Site:
    def __init__(self, **settings):
        self.learner = Learner.start(
            Settings.of(**settings), Schema(item={"title": "text"}), CATALOG
        )
        self.agent, self.flat = self.learner.agent, self.learner.optimizer.weights
        self.weights = self.agent.layout.split(self.flat)
        self.items = self.learner.model().placed(ItemTable.build(CATALOG, self.agent.encoder))

    def gradient(self, episode):
        return self.agent.layout.split(self.agent.gradients(self.flat, self.items, [episode])[0][0])

    def own_gradient(self, *episodes):
        total = {name: np.zeros_like(self.weights[name]) for name in OWN}
        for each in episodes:
            worth.add_worth_gradient(total, self.weights, self.items, each, self.agent.options)
        return total

    def scores(self, skips=0):
        query = Query(log_of([]), START, np.zeros(0, "f"), skips=np.zeros(skips, int))
        return Ranker(self.agent, self.learner.model(ranking=False), self.items).scores(query)


def log_of(items, days=None, seconds=None):
    size = len(items)
    times = START + DAY * np.array(range(size) if days is None else days, float)
    nothing = np.zeros((size, 0), "f"), np.zeros(0, "f")
    read = None if seconds is None else np.array(seconds, "f")
    return Log(np.array(items, int), np.ones(size, bool), times, *nothing, seconds=read)


def latest(log, seed=0):
    return Episode(log, Cut(np.array([len(log) - 1]), None, np.empty(0, int)), seed)


def one_by_one(log):
    """As a device sends them: each click knows nothing of the next."""
    return [latest(log.take(slice(end + 1)), end) for end in range(len(log))]


def test_without_reading_times_nothing_is_sent_or_changed():
    for seconds in None, [np.nan, np.nan]:
        gradient = Site().gradient(latest(log_of([2, 3], seconds=seconds)))
        assert not any(gradient[name].any() for name in OWN)
    assert np.array_equal(Site().scores(), Site(**MYOPIC).scores())


def test_the_first_time_is_told_without_its_words_since_no_other_click_would_hide_them():
    gradient = Site().gradient(latest(log_of([2, 3], seconds=[9, 9])))
    assert [gradient[name].any() for name in OWN] == [False, True, True]


@pytest.mark.parametrize("settings", [MYOPIC, {"epsilon": 4}])
def test_a_myopic_model_and_a_noised_one_send_nothing_of_reading_times(settings):
    site = Site(**settings)
    before = site.scores()
    site.weights["reading"][:], site.weights["depths"][::2] = 0.1, 1
    gradient = site.gradient(latest(log_of([2, 3], seconds=[9, 9])))
    assert not any(gradient[name].any() for name in OWN)
    assert np.array_equal(site.scores(), before)
    assert (site.agent.timed_share, Site().agent.timed_share) == (0, 0.2)


def test_items_whose_words_were_read_briefly_are_demoted():
    site, rng = Site(), np.random.default_rng(0)
    before = site.scores()
    for step in range(40):
        read = rng.integers(16, size=32)
        logs = (log_of([n], seconds=[90 if n % 2 else 8]) for n in read)
        gradient = site.own_gradient(*(latest(log, 32 * step + n) for n, log in enumerate(logs)))
        for name in "depths", "reading":
            site.weights[name] -= 0.05 * gradient[name]
    gained = site.scores() - before
    assert gained[16] < gained[17] - 0.4  # which nobody has read
    assert np.log(worth.LEAST / worth.MOST) - 1e-6 <= gained.min() < gained.max() == 0


@pytest.mark.parametrize("returning", [0.0, 0.5])
@pytest.mark.parametrize("bootstrap", [True, False])
def test_readers_who_never_return_count_for_nothing_though_they_send_nothing(returning, bootstrap):
    """Each comes back after the horizon with this chance, and the true value has no gradient."""
    site = Site(bootstrap=bootstrap, horizon=1, reward_reading=0)
    reach = returning * worth.CLICK_DISCOUNT / 2  # and each return earns one unit
    truth = reach / (1 - bootstrap * reach)
    readers = [one_by_one(log_of([2] * visits)) for visits in range(1, 16 if returning else 2)]

    def slope(value):
        site.weights["critic"][1] = np.log(value) / depth.GAIN
        gradients = [site.own_gradient(*sent)["critic"][1] for sent in readers]
        return np.average(gradients, weights=returning ** np.arange(len(readers)))

    if truth:
        assert slope(0.99 * truth) < 0 < slope(1.01 * truth)
    else:
        assert slope(1e-3) > 0


def test_the_critic_learns_that_brief_reads_cost_later_visits():
    """Reading earns nothing here, so only what follows a read can tell the two kinds apart."""
    site, rng = Site(reward_reading=0), np.random.default_rng(0)
    words = depth.hashed_words(site.items).dense()
    site.weights["depths"][:] = 4 * (words[1::2].mean(0) - words[::2].mean(0))
    site.weights["reading"][0], site.weights["critic"][0] = 1e-3, 0  # it starts with no belief
    before = site.scores()
    assert np.allclose(before, Site(**MYOPIC).scores())
    sent = []
    for _ in range(150):
        read = [rng.integers(20)]
        while rng.random() < (0.8 if read[-1] % 2 else 0.3):
            read.append(rng.integers(20))
        sent += one_by_one(log_of(read))
    for _ in range(8):
        site.weights["critic"] -= (
            [8, 0.8, 0.8, 0.8] * site.own_gradient(*sent)["critic"] / len(sent)
        )
    gained = site.scores() - before
    assert gained[::2].max() < gained[1::2].min() - 0.2


def test_skips_are_in_the_state_when_ranking_and_when_training():
    site = Site()
    site.weights["reading"][0], site.weights["depths"][::2] = 0.01, -0.4
    site.weights["critic"][:] = 0.3, 0, 0, -5
    assert np.ptp(site.scores(skips=50)) != pytest.approx(np.ptp(site.scores()), rel=0.05)
    log = log_of([4, 5, 6, 7], days=[0, 7.5, 8 - 1e-3, 8])
    log = replace(log, clicked=np.arange(4) == 3)  # one skip is too old, and one is of this visit
    critic = site.own_gradient(latest(log))["critic"]
    assert critic[3] / critic[1] == pytest.approx(np.log1p(1 / 5) / 10 / depth.GAIN)


@pytest.mark.parametrize("own", [1, np.nan])
def test_an_earlier_click_is_never_named_nor_its_time_told(own):
    site = Site()
    site.weights["reading"][:] = 0.1
    logs = log_of([1, 5], seconds=[9, own]), log_of([2, 5], seconds=[900, own])
    first, second = (site.gradient(latest(log)) for log in logs)
    assert all(np.array_equal(first[name], second[name]) for name in OWN)
    words = depth.hashed_words(site.items).row(5)
    assert np.array_equal(first["depths"] != 0, words != 0)


def signs_sent(seconds):
    """[2, updates] what each of an update's two clicks adds to its words."""
    site, both = Site(), Cut(np.arange(2), None, np.empty(0, int))
    site.weights["reading"][0] = 1e-3
    log, words = log_of([2, 3], seconds=seconds), depth.hashed_words(site.items).dense()[2:4]
    sent = [site.own_gradient(Episode(log, both, seed))["depths"] for seed in range(400)]
    return np.linalg.lstsq(words.T, np.transpose(sent))[0] / depth.SMALL


@pytest.mark.parametrize(("seconds", "briefer"), [(0, 1), (30, 0.5), (600, 0), (np.nan, 0.5)])
def test_a_click_tells_only_a_sign_and_its_size_does_not_show_that_it_was_timed(seconds, briefer):
    sent = signs_sent([seconds, seconds])
    assert np.mean(sent > 0) == pytest.approx(briefer, abs=0.06)
    assert np.array_equal(abs(sent).round(4), abs(signs_sent([0, 0])).round(4))


def test_two_reads_of_one_update_do_not_share_a_size_that_would_pair_them_in_a_sum():
    """Both are as short as can be, so their signs are equal, and clipping scales both alike."""
    sizes = signs_sent([0, 0])
    assert sizes.mean(1) == pytest.approx([1, 1], abs=0.06)
    assert np.std(sizes[0] - sizes[1]) > 0.3


def test_untimed_clicks_draw_a_depth_back_to_the_usual_one():
    site = Site()
    site.weights["reading"][0], site.weights["depths"][:] = 1e-3, -2
    log = log_of([2] * 3000)
    gradient = site.own_gradient(Episode(log, Cut(np.arange(3000), None, np.empty(0, int)), 0))
    assert gradient["depths"].min() < -0.04 * 3000 * depth.SMALL / 2
    assert not gradient["reading"].any()


def test_a_catalogue_without_words_has_one_depth_and_sends_no_cells():
    catalog = [{"item": f"a{n}", "length": n} for n in range(5)]
    learner = Learner.start(Settings.of(), Schema(item={"length": "number"}), catalog)
    agent, flat = learner.agent, learner.optimizer.weights
    agent.layout.split(flat)["reading"][:] = 0.1
    items = learner.model().placed(ItemTable.build(catalog, agent.encoder))
    (gradient,), _ = agent.gradients(flat, items, [latest(log_of([1, 2], seconds=[9, 9]))])
    assert [agent.layout.split(gradient)[name].size for name in OWN] == [0, 2, 4]
    assert agent.timed_share == 0
    assert np.isfinite(gradient).all()
    query = Query(log_of([1]), START, np.zeros(0, "f"))
    assert np.isfinite(Ranker(agent, learner.model(ranking=False), items).scores(query)).all()


@pytest.mark.parametrize("size", [1e-3, 1, 6e4, 3e38])
def test_any_weights_give_finite_numbers(size):
    site, rng = Site(), np.random.default_rng(0)
    for _ in range(5):
        for name in OWN:
            site.weights[name][:] = size * rng.choice([-1, 1], len(site.weights[name]))
        log = log_of([1, 2, 3], days=[5, 0, 0], seconds=[0, 6e5, np.nan])
        assert np.isfinite(site.scores()).all()
        assert all(np.isfinite(part).all() for part in site.own_gradient(*one_by_one(log)).values())
