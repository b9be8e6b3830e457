import numpy as np
import pytest

import dares
from dares.shared.episodes import Episode
from dares.shared.evaluation.one_plus_k import evaluate_one_plus_k
from dares.shared.evaluation.protocols import evaluate_predictions
from dares.simulator.federation.virtual import VirtualFederation
from dares.simulator.rl.local_steps import LocalStepsAgent
from dares.simulator.rl.ratings import RatingAgent
from dares.simulator.settings import SimulatorSettings
from dares.simulator.training import Job


def federation(data, **settings):
    job = Job.start(SimulatorSettings.of(click_counts=False, **settings), data)
    return VirtualFederation(job), job


def test_the_rating_agent_learns_ratings(split):
    model = dares.Dares(agent=RatingAgent, batch_size=4, passes=6).fit(split.train)
    errors = evaluate_predictions(model, *split)
    assert errors["mae"] <= errors["rmse"] < 0.5 * split.test.codes().rating.std()


def test_a_log_without_ratings_teaches_the_rating_agent_nothing(split):
    virtual, job = federation(split.train.drop("rating"), agent=RatingAgent, l1=0)
    episode = Episode(job.population.log(0), virtual.cuts[0][0], seed=0)
    learner = job.learner
    gradients, counters = learner.agent.gradients(learner.model().training, job.items, [episode])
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
    virtual, job = federation(split.train, agent=LocalStepsAgent, **settings)
    batch, agent = next(virtual.run()), job.learner.agent
    episodes = [member.episode for member in batch.members]
    moves, counters = agent.gradients(batch.model.training, job.items, episodes)
    assert counters[:, 0].tolist() == [len(episode.cut.steps) for episode in episodes]
    assert moves.any()
    local = batch.model.training - moves
    np.testing.assert_allclose(job.learner.model().training, local.mean(0), atol=1e-6)
