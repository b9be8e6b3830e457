"""`compare` on a split and metrics of the user's choice."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from dares.shared.data.splits import leave_k_out
from dares.shared.errors import SettingsError
from dares.shared.evaluation.protocols import evaluate_ranking
from dares.simulator.experiments import best_five
from dares.simulator.experiments.judging import SPLITS, Judging
from dares.simulator.toolkit.baselines import Popularity
from dares.simulator.toolkit.ease import EASE

pytestmark = pytest.mark.usefixtures("no_plots")
OWN = """
import numpy as np
from dares.simulator.toolkit.recommender import Recommender


class Newest(Recommender):
    def predict(self, user, items):
        return self.items.positions(items).astype(float)
"""


def test_figures_and_tests_are_those_of_the_library(experiment, small, tmp_path, monkeypatch):
    (tmp_path / "newest.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    chosen = "--split", "leave-last:2", "--metric", "NDCG@5,coverage@5", "--negatives", 9
    found = experiment("compare", "--only", "ease,newest:Newest", *chosen)
    train, test = leave_k_out(small, 2)
    ease, popular = (
        evaluate_ranking(model.fit(train), train, test, k=5, negatives=9).per_user["ndcg@5"]
        for model in (EASE(), Popularity())
    )
    assert found["results"]["ease"]["ndcg@5"] == pytest.approx(ease.mean())
    tests = {(t["first"], t["second"]): t for t in found["paired"]}
    assert len(tests) == len(found["paired"]) == 6  # every pair; coverage is no user's own
    assert tests["ease", "popularity"]["p_value"] == pytest.approx(ttest_rel(ease, popular).pvalue)
    assert tests["ease", "newest:Newest"]["over"] == "users"
    assert "by_user" not in found["runs"]["ease"][0]
    assert "ranked among 9 random items" in (tmp_path / "out/report.html").read_text()


def test_the_lowest_error_leads_beside_the_mean_ratings(experiment, tmp_path):
    log = pd.DataFrame(
        [(u, (u + n) % 15) for u in range(30) for n in range(10)], columns=["user", "item"]
    )
    log.assign(rating=1 + log["item"] % 5).to_csv(path := tmp_path / "rated.csv", index=False)
    found = experiment("compare", "--only", "", "--metric", "rmse", "--split", "random", data=path)
    assert list(found["results"]) == ["overall mean", "item mean"]
    assert "item mean leads, with rmse" in (tmp_path / "out/report.html").read_text()


def test_ratings_are_predicted_on_the_datas_scale_or_refused(experiment, tmp_path):
    log = pd.DataFrame(
        [(u, (u + n) % 15) for u in range(40) for n in range(10)], columns=["user", "item"]
    )
    log.assign(rating=60 + 10 * (log["item"] % 3)).to_csv(path := tmp_path / "r.csv", index=False)
    found = experiment("compare", "--only", "rating,UserKNN,itemknn", "--metric", "mae", data=path)
    assert max(own["mae"] for own in found["results"].values()) < 15
    with pytest.raises(SettingsError, match="ease predicts no ratings"):
        experiment("compare", "--only", "ease", "--metric", "mae", data=path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--split", "leave-last:999"), "holds out no row"),
        (("--only", "absent:Model"), "PYTHONPATH"),
    ],
)
def test_a_mistake_is_refused_before_any_cell(experiment, arguments, message):
    with pytest.raises(SettingsError, match=message):
        experiment("compare", *arguments)


@pytest.mark.parametrize("name", [name for name in SPLITS if SPLITS[name].size])
def test_validation_rows_are_training_rows(small, name):
    def rows(*parts):
        return sorted(row for p in parts for row in p.to_pandas()[["user", "item"]].values.tolist())

    (train, test), validation = Judging(name).cut(small), Judging(name).cut(small, validating=True)
    assert len(test)
    assert len(validation.test)
    assert rows(*validation) == rows(train)


def test_the_best_five_are_labelled_and_cannot_win(experiment, tmp_path):
    quick = "--set", "units=4", "--set", "episode_length=200", "--set", "whole_pool=true"
    found = experiment("compare", "--only", "paper", "--preset", "ml-100k", "--best-five", *quick)
    table = pd.read_csv(tmp_path / "out/tables/learning-rates.csv")
    assert table["auc"].nunique() > 5
    assert "optimistic" in best_five.MEAN
    best = np.sort(table["auc"])[-5:].mean()
    assert found["results"][best_five.MEAN]["auc"] == pytest.approx(best)
    assert found["runs"]["paper"][0]["settings"]["whole_pool"]
    tested = {test[side] for test in found["paired"] for side in ("first", "second")}
    assert tested == found["results"].keys() - {best_five.MEAN} == {"paper", "random", "popularity"}
