import numpy as np
import pytest

import dares
from dares.server.first_start import first_start
from dares.shared.data.news import generate_news
from dares.shared.data.splits import temporal
from dares.shared.errors import ProtocolError, SettingsError
from dares.shared.evaluation.one_plus_k import one_plus_k
from dares.simulator import runs
from dares.simulator.federation.turns import TurnQueue
from dares.simulator.federation.virtual import VirtualFederation, virtual_driver

QUICK = {"sequence": {"batch_size": 8}, "paper": {"preset": "paper", "passes": 1}}


@pytest.fixture(scope="module")
def news():
    return generate_news(readers=60, articles=80)


@pytest.mark.parametrize("agent", QUICK)
def test_changing_the_held_out_items_leaves_the_weights_identical(news, agent):
    log = news.to_pandas()
    by_user = log.groupby("user")
    held = by_user.cumcount() >= by_user["item"].transform("size") * 4 // 5
    changed = log.copy()
    changed.loc[held, "item"] = np.random.default_rng(0).choice(news.items["item"], held.sum())
    files, figures = [], []
    for table in (log, changed):
        data = dares.Dataset.from_pandas(table, news.items, news.users)
        model = dares.Dares(**QUICK[agent])
        figures.append(runs.simulate(model, data, 0.2, virtual_driver, lambda _: None)["metrics"])
        files.append(model.model.to_bytes())
    assert files[0] == files[1]
    assert figures[0] != figures[1]


@pytest.mark.parametrize("batch_size", [1, 7])
@pytest.mark.parametrize("agent", ["paper", "sequence"])
def test_working_out_only_sums_gives_the_model_of_separate_updates(news, agent, batch_size):
    def fit(intercept):
        def driver(job):
            return VirtualFederation(job, intercept).reports()

        plain = {"plain": True, "clip": None, "adaptive": False, "learning_rate": 1e-3}
        pace = {"batch_size": batch_size, "concurrency": 15, "max_staleness": 20 // batch_size}
        model = dares.Dares(agent=agent, validation=0, average=0, **plain, **pace)
        return model.fit(news, driver=driver)

    summed, separate = fit(None), fit(lambda _, payload: payload)
    assert summed.history == separate.history
    assert summed.history.updates["recomputed"] > 0
    np.testing.assert_allclose(summed.model.ranking, separate.model.ranking, atol=1e-4)


def test_another_seed_gives_another_model(news):
    weights = [dares.Dares(seed=seed, batch_size=8).fit(news).model.ranking for seed in (0, 1)]
    assert not np.array_equal(*weights)


def test_early_stopping_keeps_the_best_model(news):
    model = dares.Dares(preset="paper", learning_rate=0.5, patience=2, passes=3).fit(news)
    scores = [p["validation_auc"] for p in model.history.curve if "validation_auc" in p]
    assert model.history.stopped_early
    assert np.argmax(scores) == len(scores) - 3
    best = next(p for p in model.history.curve if p.get("validation_auc") == max(scores))
    assert model.model.step == best["updates"] < model.history.updates["applied"]


def test_the_paper_preset_on_movielens(real_data):
    train, test = temporal(dares.load_dataset(real_data / "ml-100k"))
    model = dares.Dares(preset="paper").fit(train)
    assert model.history.updates["sent"] == model.history.updates["applied"]
    assert one_plus_k(model, train, test)["auc"] >= 0.77


@pytest.mark.parametrize(
    ("trained", "inherited"),
    [
        ({"episode_length": 200, "row_noise": 2}, True),
        ({"episode_length": 6, "row_noise": 0}, False),
    ],
)
def test_a_server_inherits_no_weaker_episodes_from_a_run(news, tmp_path, trained, inherited):
    dares.Dares(batch_size=8, memory=9, **trained).fit(news).save(tmp_path / "recommender")
    seed = first_start(None, lambda: runs.pretrained(tmp_path, None), {}, {}, {})
    served = seed.learner(seed.catalog()).settings.flat()
    expected = dares.Dares(**trained if inherited else {}).settings()
    assert [served[name] for name in trained] == [expected[name] for name in trained]
    assert served["memory"] == 9


def test_a_saved_model_cannot_name_a_module_to_import(news, tmp_path):
    dares.Dares(batch_size=8).fit(news).save(tmp_path)
    described = tmp_path / "model.json"
    described.write_text(described.read_text().replace('"sequence"', '"antigravity:Agent"'))
    with pytest.raises(ProtocolError, match="pass its class"):
        dares.Dares.load(tmp_path)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"passes": 0}, "passes"),
        ({"batch_size": 1}, "plain"),
        ({"clip": None}, "clip"),
        ({"concurrency": 3}, "never fill"),
        ({"plain": True, "epsilon": 1}, "masked"),
        ({"preset": "fast"}, "unknown preset"),
        ({"learning_rate": float("nan")}, "learning_rate"),
    ],
)
def test_bad_settings_name_the_cause(settings, words):
    with pytest.raises(SettingsError, match=words):
        dares.Dares(**settings)


def test_the_turn_queue_gives_every_turn_and_never_to_a_busy_device():
    rng = np.random.default_rng(0)
    for _ in range(50):
        turns = rng.integers(6, size=40).tolist()
        queue, busy, given = TurnQueue(turns), [], []
        while True:
            if rng.random() < 0.7 or not busy:
                if (device := queue.take()) is not None:
                    assert device not in busy
                    busy.append(device)
                    given.append(device)
                    continue
                if not busy:
                    break
            queue.release(busy.pop(rng.integers(len(busy))))
        assert sorted(given) == sorted(turns)
