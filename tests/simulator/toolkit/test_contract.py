"""What every recommender promises. To hold another model to it, add a line to MODELS."""

import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

from dares.shared.data.loading import load_dataset
from dares.shared.errors import DataError, NotFittedError, SettingsError, UnknownIdError
from dares.shared.evaluation.one_plus_k import one_plus_k
from dares.shared.evaluation.protocols import next_item
from dares.simulator.model import Dares
from dares.simulator.toolkit.baselines import Popularity, Random
from dares.simulator.toolkit.caser import Caser
from dares.simulator.toolkit.cdae import CDAE
from dares.simulator.toolkit.dmf import DMF
from dares.simulator.toolkit.ease import EASE
from dares.simulator.toolkit.knn import ItemKNN, UserKNN
from dares.simulator.toolkit.recommender import BUILT_IN, Recommender
from dares.simulator.toolkit.sasrec import SASRec


class Alphabetical(Recommender):
    """The least that a new model can be."""

    def predict(self, user, items):
        return [sum(map(ord, user + item)) for item in items]


MODELS = {
    "dares": partial(Dares, batch_size=8, width=8, slots=64),
    "predict-only": Alphabetical,
    "random": partial(Random, seed=3),
    "popularity": Popularity,
    "user-knn": partial(UserKNN, k=5),
    "user-knn-explicit": partial(UserKNN, similarity="pearson", scoring="explicit"),
    "item-knn": partial(ItemKNN, k=5, similarity="jaccard"),
    "item-knn-explicit": partial(ItemKNN, similarity="adjusted_cosine", scoring="explicit"),
    "ease": partial(EASE, regularization=5, decay=0.9),
    "dmf": partial(DMF, layers=(8, 8), epochs=2),
    "cdae": partial(CDAE, hidden=4, epochs=2),
    "caser": partial(Caser, width=4, epochs=2),
    "sasrec": partial(SASRec, width=8, window=6, epochs=2),
}

ODD_IDS = ["007", "7", "NA", "null", "-3499919498720038879"]
WARM = [*ODD_IDS, *(str(number) for number in range(240, 255))]
CATALOG = [*WARM, "cold"]
USERS = ["196", *ODD_IDS, *(f"u{number}" for number in range(34))]


def write_data(folder):
    """Forty ordinary users; one with a single click; one with every item; one repeated pair."""
    rng = np.random.default_rng(0)
    pairs = [(user, item) for user in USERS for item in rng.choice(WARM, 8, replace=False)]
    pairs += [pairs[0], ("once", "7"), *(("greedy", item) for item in WARM)]
    log = pd.DataFrame(pairs, columns=["user", "item"])
    log = log.assign(rating=rng.integers(1, 6, len(log)), timestamp=1_600_000_000 + log.index)
    folder.mkdir(exist_ok=True)
    log.to_csv(folder / "interactions.csv", index=False)
    pd.DataFrame({"item": CATALOG}).to_csv(folder / "items.csv", index=False)
    return log


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("contract")


@pytest.fixture(scope="module")
def log(folder):
    return write_data(folder)


@pytest.fixture(scope="module")
def data(folder, log):
    return load_dataset(folder)


@pytest.fixture(scope="module", params=MODELS)
def make(request):
    return MODELS[request.param]


@pytest.fixture(scope="module")
def model(make, data):
    return make().fit(data)


def test_every_catalogue_item_gets_a_finite_score(model):
    for user in ("196", "once", "greedy"):
        scores = model.predict(user, CATALOG)
        assert isinstance(scores, np.ndarray)
        assert scores.shape == (len(CATALOG),)
        assert np.isfinite(scores).all()


def test_a_score_does_not_depend_on_the_other_items_asked_for(model):
    scores = model.predict("196", CATALOG)
    np.testing.assert_allclose(model.predict("196", ["NA", "007", "NA"]), scores[[2, 0, 2]], 1e-5)
    assert model.predict("196", []).shape == (0,)


def test_a_number_and_its_text_are_one_id(model):
    expected = model.predict("196", ["242", "7"])
    np.testing.assert_array_equal(model.predict(196, [242, 7]), expected)
    np.testing.assert_array_equal(model.predict(np.int32(196), np.array([242.0, 7.0])), expected)
    assert model.recommend(196) == model.recommend("196")


def test_odd_ids_stay_distinct_and_return_as_typed(model):
    for user in ODD_IDS:
        assert sorted(item for item, _ in model.rank(user, ODD_IDS)) == sorted(ODD_IDS)


def test_an_unknown_id_raises(model):
    for call in (model.predict, model.rank):
        with pytest.raises(UnknownIdError, match="user '0196'"):
            call("0196", ["7"])
        with pytest.raises(UnknownIdError, match="item '07'"):
            call("196", ["7", "07"])
    with pytest.raises(UnknownIdError, match="user 'nobody'"):
        model.recommend("nobody")


def test_an_unknown_id_is_skipped_on_request(model):
    scores = model.predict("196", ["07", "7"], skip_unknown=True)
    np.testing.assert_array_equal(scores, [np.nan, *model.predict("196", ["7"])])
    assert np.isnan(model.predict("nobody", ["7"], skip_unknown=True)).all()
    assert model.rank("196", ["07", "7"], skip_unknown=True) == model.rank("196", ["7"])
    assert model.rank("nobody", ["7"], skip_unknown=True) == []
    assert model.recommend("nobody", skip_unknown=True) == []


def test_one_id_is_not_taken_for_a_list_of_its_letters(model):
    with pytest.raises(DataError, match="list of item ids"):
        model.predict("196", "77")


def test_rank_takes_a_subset_with_repeats_or_one_item(model):
    ranked = model.rank("196", ["242", "NA", 242, "cold", "NA"])
    assert sorted(entry.item for entry in ranked) == ["242", "NA", "cold"]
    assert [entry.score for entry in ranked] == sorted((e.score for e in ranked), reverse=True)
    assert model.rank("196", ["242", "NA", "cold"], n=2) == ranked[:2]
    assert model.rank("196", ["7"]) == [("7", pytest.approx(model.predict("196", ["7"])[0]))]


def test_recommend_gives_the_best_unseen_items(model, log):
    unseen = sorted(set(CATALOG) - set(log["item"][log["user"] == "196"]))
    shown = model.recommend("196", n=5)
    assert len({entry.item for entry in shown} & set(unseen)) == 5
    best = np.sort(model.predict("196", unseen))[::-1][:5]
    np.testing.assert_allclose([entry.score for entry in shown], best, 1e-5)
    np.testing.assert_allclose(model.predict("196", [entry.item for entry in shown]), best, 1e-5)


def test_recommend_with_too_few_eligible_items_gives_them_all(model, log):
    unseen = set(CATALOG) - set(log["item"][log["user"] == "196"])
    assert sorted(entry.item for entry in model.recommend("196", n=1000)) == sorted(unseen)
    assert [entry.item for entry in model.recommend("greedy")] == ["cold"]
    assert model.recommend("196", n=0) == []
    with pytest.raises(SettingsError, match="n must be"):
        model.recommend("196", n=-1)


def test_an_unfitted_model_says_so(make, tmp_path):
    with pytest.raises(NotFittedError, match="call fit"):
        make().predict("196", ["7"])
    with pytest.raises(NotFittedError):
        make().recommend("196")
    with pytest.raises(NotFittedError):
        make().save(tmp_path)


def test_fitting_again_forgets_the_first_data_and_repeats_exactly(make, model, log, data):
    again = make().fit(log[log["user"] != "u0"])
    assert "u0" not in again.users
    assert again.fit(data) is again
    np.testing.assert_array_equal(again.predict("u0", CATALOG), model.predict("u0", CATALOG))


def test_a_user_with_the_whole_catalogue_does_not_stall_training(make, log):
    assert make().fit(log).recommend("greedy") == []


def test_save_and_load_keep_scores_and_settings(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert loaded.settings() == model.settings()
    assert loaded.recommend("NA", n=20) == model.recommend("NA", n=20)


def test_protocols_see_the_same_scores_in_batches_as_through_predict(make, split):
    class OnlyPredict:
        predict = (fitted := make().fit(split.train)).predict

    for protocol in (next_item, one_plus_k):
        slow = protocol(OnlyPredict(), split.train, split.test)
        assert protocol(OnlyPredict.fitted, split.train, split.test) == pytest.approx(
            slow, abs=0.02
        )


def test_saved_models_score_the_same_in_a_new_process_without_their_data(tmp_path):
    write_data(tmp_path / "data")
    data, expected = load_dataset(tmp_path / "data"), {}
    for name, make in MODELS.items():
        if type(make()).__name__ in BUILT_IN:
            model = make().fit(data)
            model.save(tmp_path / name)
            expected[name] = model.predict("007", CATALOG).tolist()
    shutil.rmtree(tmp_path / "data")
    script = f"""
import json, sys
from dares.simulator.toolkit.recommender import Recommender
assert "torch" not in sys.modules
models = {{name: Recommender.load(name) for name in {list(expected)}}}
print(json.dumps({{name: m.predict("007", {CATALOG}).tolist() for name, m in models.items()}}))
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    assert json.loads(run.stdout) == expected
