"""Before it has learned anything, the sequence agent ranks what is fresh, then what is read."""

import base64

import numpy as np
import pytest

from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Query
from dares.shared.agents.ranker import Ranker
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Cut, Episode, Log
from dares.shared.settings import Settings

NOW, HOUR = 1.8e9, 3600
HOURS = [0.2, 3, 12, 48, 200]


def log_of(items):
    nothing, n = np.zeros((len(items), 0), "f"), len(items)
    return Log(np.array(items, int), np.ones(n, bool), np.full(n, NOW), nothing, np.zeros(0, "f"))


class Site:
    def __init__(self, records):
        self.learner = Learner.start(Settings.of(), Schema(), records)
        self.items = ItemTable.build(records, self.learner.card.encoder)

    def read(self, clicks):
        """One batch, with a device for each click."""
        scheme, model = self.learner.scheme, self.learner.model()
        cut = Cut(np.array([~0, 0]), None, np.arange(0))
        episodes = [Episode(log_of([item]), cut, seed) for seed, item in enumerate(clicks)]
        found = self.learner.agent.gradients(model.training, model.placed(self.items), episodes)
        keys, rng = [self.items.keys[[item]] for item in clicks], np.random.default_rng(0)
        payloads = scheme.payloads(found[0], scheme.terms.in_arm(found[1]), rng, keys)
        self.learner.apply(scheme.add(payloads), [model.label("0" * 32)], NOW)

    def scores(self, history=(), now=NOW):
        model = self.learner.model()
        ranker = Ranker(self.learner.agent, model, model.placed(self.items))
        return ranker.scores(Query(log_of(history), now, np.zeros(0, "f")))


@pytest.fixture(params=[False, True], ids=["lasting", "expiring"])
def news(request):
    """Twenty articles at each of `HOURS`."""
    times = np.repeat(NOW - HOUR * np.array(HOURS), 20).tolist()
    return Site(
        [
            {"item": str(n), "published": at}
            | ({"expires": at + 300 * HOUR} if request.param else {})
            for n, at in enumerate(times)
        ]
    )


@pytest.mark.parametrize("history", [[], [45, 70]])
def test_an_untrained_model_ranks_by_age(news, history):
    by_age = news.scores(history).reshape(5, 20)
    assert (np.diff(np.median(by_age, axis=1)) < -0.5).all()
    assert np.argsort(-by_age.ravel())[:10].max() < 20


def test_one_batch_lifts_what_was_read_and_leaves_the_rest_by_age(news):
    news.read([85] * 16 + [5] * 8 + [*range(20, 28)])
    scores = news.scores()
    assert set(np.argsort(-scores)[:2].tolist()) == {5, 85}
    assert scores[20:28].mean() > scores[28:40].mean()
    assert (np.diff(scores.reshape(5, 20)[:, 10:].mean(1)) < 0).all()


def test_yesterdays_hit_gives_way_although_no_batch_has_come_since(news):
    news.read([85] * 32)
    now, later = (news.scores(now=at) for at in (NOW, NOW + 24 * HOUR))
    assert later[85] - later[80:].mean() < now[85] - now[80:].mean() - 1


def test_without_times_one_batch_ranks_by_clicks():
    site = Site([{"item": str(n)} for n in range(100)])
    site.read([7] * 20 + [3] * 9 + [50] * 3)
    assert np.argsort(-site.scores())[:3].tolist() == [7, 3, 50]


def test_an_untrained_model_follows_embeddings():
    rng = np.random.default_rng(0)
    topics = [rng.bytes(28) for _ in range(5)]
    vectors = [base64.b64encode(topics[n % 5] + rng.bytes(4)).decode() for n in range(50)]
    site = Site([{"item": str(n), "embedding": vector} for n, vector in enumerate(vectors)])
    assert set((np.argsort(-site.scores([2]))[:10] % 5).tolist()) == {2}
