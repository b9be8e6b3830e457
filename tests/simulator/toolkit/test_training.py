from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dares.shared.data.samplers import PointSampler
from dares.shared.errors import DataError, NotFittedError, ProtocolError, SettingsError
from dares.shared.evaluation.protocols import evaluate_ranking
from dares.simulator.toolkit.cdae import CDAE
from dares.simulator.toolkit.training import AVERAGED_SHARE, EarlyStopping, NeuralRecommender

EVERYONE = np.arange(80)


@dataclass(kw_only=True, eq=False)
class Factorization(NeuralRecommender):
    width: int = 8

    def build(self):
        sizes = {"user": len(self.users), "item": len(self.items)}
        return nn.ParameterDict({k: 0.1 * torch.randn(n, self.width) for k, n in sizes.items()})

    def batches(self, rng):
        sampler = PointSampler(self.data, negative_ratio=3, seed=rng.integers(2**32))
        points = sampler.sample_codes(4 * len(self.data))
        return self.shuffled(rng, points.user, points.item, points.positive)

    def loss(self, batch):
        users, items, positive = batch
        logits = (self.network["user"][users] * self.network["item"][items]).sum(dim=1)
        return nn.functional.binary_cross_entropy_with_logits(logits, positive.float())

    def scores(self, users):
        return self.network["user"][self.tensor(users)] @ self.network["item"].T


def scripted(*values):
    figures = iter(values)
    return lambda model: {"merit": next(figures)}


def assert_same_scores(first, second):
    np.testing.assert_array_equal(first.score_users(EVERYONE), second.score_users(EVERYONE))


def test_a_new_model_on_a_shared_sampler_learns_and_resumes(split, tmp_path):
    model = Factorization(epochs=4, learning_rate=0.05).fit(split.train)
    assert evaluate_ranking(model, *split, k=6)["hr@6"] > 0.8
    model.save(tmp_path)
    loaded = Factorization.load(tmp_path)
    with pytest.raises(NotFittedError, match="needs its training data"):
        loaded.resume(1)
    assert_same_scores(loaded.resume(1, split.train), model.resume(1))


def test_callbacks_run_at_their_frequency_and_at_the_end(tastes):
    seen = []
    callbacks = [lambda model: seen.append(len(model.log.rows)), scripted(1, 2, 3)]
    log = CDAE(epochs=7).fit(tastes, callbacks=callbacks, every=3).log.to_pandas()
    assert seen == [3, 6, 7]
    assert log["merit"].dropna().to_dict() == {3: 1, 6: 2, 7: 3}
    assert log["loss"][7] < log["loss"][1]


def test_evaluating_in_a_callback_does_not_disturb_training(split):
    watched = CDAE(epochs=3).fit(split.train, callbacks=[lambda m: evaluate_ranking(m, *split)])
    assert_same_scores(watched, CDAE(epochs=3).fit(split.train))


@pytest.mark.parametrize(
    ("stopping", "values", "ran", "best"),
    [
        (EarlyStopping("merit", patience=2), (1, 0, 3, 3, 2, 9), 5, 3),
        (EarlyStopping("merit", patience=1, maximize=False), (5, 4, 6, 0, 0, 0), 3, 2),
        (EarlyStopping("merit", patience=None), (np.nan, 9, 1, 1, 1, 1), 6, 2),
    ],
)
@pytest.mark.parametrize("average", [0, 0.9])
def test_early_stopping_restores_the_best_weights(tastes, stopping, values, ran, best, average):
    model = CDAE(epochs=6, average=average)
    model.fit(tastes, callbacks=[scripted(*values)], stopping=stopping)
    assert (len(model.log.rows), model.log.best_epoch) == (ran, best)
    expected = CDAE(epochs=best, average=average).fit(tastes)
    assert_same_scores(model, expected)
    moments = (m.optimizer.state_dict()["state"] for m in (model, expected))
    torch.testing.assert_close(*moments)


def test_a_running_average_of_the_weights_scores_and_leaves_training_alone(tastes):
    steps, settings = [], {"epochs": 12, "batch_size": 80}  # one step an epoch
    latest = CDAE(**settings).fit(
        tastes, callbacks=[lambda m: steps.append(parameters_to_vector(m.network.parameters()))]
    )
    averaged = CDAE(average=0.6, **settings).fit(tastes)
    assert averaged.log == latest.log
    expected = steps[0]
    for done, weights in enumerate(steps):
        expected = expected.lerp(weights, max(0.4, 1 / (1 + AVERAGED_SHARE * done)))
    vector_to_parameters(expected, latest.network.parameters())
    np.testing.assert_allclose(*(m.score_users(EVERYONE) for m in (averaged, latest)), atol=1e-5)


@pytest.mark.parametrize("average", [0, 0.9])
def test_a_run_saved_and_resumed_equals_one_that_never_stopped(tastes, tmp_path, average):
    CDAE(epochs=2, average=average).fit(tastes).save(tmp_path)
    resumed, whole = CDAE.load(tmp_path).resume(3), CDAE(epochs=5, average=average).fit(tastes)
    assert_same_scores(resumed, whole)
    assert resumed.log == whole.log
    with pytest.raises(ProtocolError, match="weights do not fit"):
        CDAE.load(tmp_path, hidden=3)


def test_resume_takes_newer_clicks_of_the_same_users_and_items(tastes, split):
    model = CDAE(epochs=1).fit(split.train)
    before = model.score_users(EVERYONE)
    assert len(model.resume(0, tastes).recommend("u0", 100)) == 50
    assert not np.allclose(model.score_users(EVERYONE), before)
    with pytest.raises(DataError, match="fit again"):
        model.resume(1, tastes.to_pandas()[:30])
    assert len(model.recommend("u0", 100)) == 50


def test_the_optimiser_and_the_step_can_be_replaced(tastes):
    class Bounded(CDAE):
        def make_optimizer(self):
            return torch.optim.SGD(self.network.parameters(), lr=0.0)

        def step(self, batch):
            loss = super().step(batch)
            self.network.encode.bias.data += 1
            return loss

    start, end = (Bounded(epochs=epochs).fit(tastes).network.encode for epochs in (0, 3))
    torch.testing.assert_close(end.weight, start.weight)
    torch.testing.assert_close(end.bias, start.bias + 6)  # two batches an epoch


def test_the_seed_decides_and_global_random_state_is_left_alone(tastes):
    state = torch.get_rng_state()
    first, second = (CDAE(epochs=1, seed=seed, device="auto").fit(tastes) for seed in (0, 1))
    assert torch.equal(torch.get_rng_state(), state)
    assert first.log != second.log


def test_the_plot_shows_loss_figures_and_best_epoch(tastes, tmp_path):
    stopping = EarlyStopping("merit")
    model = CDAE(epochs=3).fit(tastes, callbacks=[scripted(1, 5, 2)], stopping=stopping)
    losses, figures = model.log.plot(tmp_path / "loss.svg").axes
    assert list(losses.lines[0].get_ydata()) == [row["loss"] for row in model.log.rows]
    assert list(figures.lines[0].get_ydata()) == [1, 5, 2]
    assert figures.lines[1].get_xdata()[0] == 2
    assert "<svg" in (tmp_path / "loss.svg").read_text()


def test_training_faults_are_named(tastes):
    with pytest.raises(SettingsError, match="watches 'ndcg', but only epoch, loss"):
        CDAE().fit(tastes, stopping=EarlyStopping("ndcg"))
    with pytest.raises(SettingsError, match="lower learning_rate"):
        CDAE(learning_rate=1e30, activation="identity", objective="square").fit(tastes)
    with pytest.raises(NotFittedError):
        CDAE().resume(1)
