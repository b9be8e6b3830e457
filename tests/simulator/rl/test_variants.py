import numpy as np
import pytest

import dares
from dares.server.learning.learner import Learner
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Episode
from dares.shared.evaluation.one_plus_k import evaluate_one_plus_k
from dares.shared.evaluation.protocols import evaluate_predictions
from dares.shared.settings import Settings
from dares.simulator.federation.virtual import VirtualFederation
from dares.simulator.population import Population, catalog_of
from dares.simulator.rl.local_steps import LocalStepsAgent
from dares.simulator.rl.ratings import RatingAgent


def federation(data, **settings):
    catalog, fields = catalog_of(data, click_counts=False)
    learner = Learner.start(Settings.of(**settings), fields, catalog)
    items = ItemTable.build(catalog, learner.card.encoder)
    return VirtualFederation(learner, items, Population.of(data, learner.card.encoder)), items


def test_the_rating_agent_learns_ratings(split):
    model = dares.Dares(agent=RatingAgent, batch_size=4, passes=6).fit(split.train)
    errors = evaluate_predictions(model, *split)
    assert errors["mae"] <= errors["rmse"] < 0.5 * split.test.codes().rating.std()


def test_a_log_without_ratings_teaches_the_rating_agent_nothing(split):
    virtual, items = federation(split.train.drop("rating"), agent=RatingAgent, l1=0)
    episode = Episode(virtual.population.log(0), virtual.cuts[0][0], seed=0)
    learner = virtual.learner
    gradients, counters = learner.agent.gradients(learner.model().training, items, [episode])
    assert not gradients.any()
    assert not counters.any()


def test_a_rating_scale_must_rise():
    with pytest.raises(dares.DaresError, match="below highest"):
        dares.Dares(agent=RatingAgent, lowest=5)


def test_sharing_weights_learns(split):
    settings = {"batch_size": 4, "passes": 5, "local_length": 6, "validation": 0}
    model = dares.Dares(agent=LocalStepsAgent, **settings).fit(split.train)
    assert evaluate_one_plus_k(model, *split, ks=[1])["auc"] > 0.85


def test_the_server_takes_the_mean_of_the_devices_weights(split):
    settings = {"plain": True, "clip": None, "batch_size": 3, "concurrency": 3, "local_length": 6}
    virtual, items = federation(split.train, agent=LocalStepsAgent, **settings)
    batch, agent = next(virtual.run()), virtual.learner.agent
    episodes = [member.episode for member in batch.members]
    moves, counters = agent.gradients(batch.model.training, items, episodes)
    assert counters[:, 0].tolist() == [len(episode.cut.steps) for episode in episodes]
    assert moves.any()
    local = batch.model.training - moves
    np.testing.assert_allclose(virtual.learner.model().training, local.mean(0), atol=1e-6)
