import json

import pandas as pd
import pytest

import dares
from dares.shared.data.splits import temporal
from dares.simulator.experiments import entrants, tune
from dares.simulator.experiments.cells import Sweep
from dares.simulator.experiments.judging import Judging
from dares.simulator.experiments.spaces import LogRange, read_space, space_of, trials_in
from dares.simulator.experiments.study import Study

pytestmark = pytest.mark.usefixtures("no_plots")
OWN = """
from dares.shared.agents.paper.agent import PaperAgent
from dares.simulator.toolkit.baselines import Popularity


class Signed(Popularity):
    search_space = {"sign": ["up"], "size": (2, 50)}

    def __init__(self, sign="down", size=1):
        self.sign, self.size = sign, size

    def score_users(self, users):
        return super().score_users(users) * (1.0 if self.sign == "up" else -1.0)


class Small(PaperAgent):
    search_space = {"units": (2, 8)}
"""


def test_tune_gives_equal_budgets_and_compare_takes_its_winners(experiment, tmp_path):
    found = experiment("tune", "--only", "linucb,a2c-f", "--trials", 3, out="tuned")
    assert list(found["results"]) == [f"{m} {n}" for m in ("linucb", "a2c-f") for n in (1, 2, 3)]
    winner = max(range(3), key=lambda n: found["results"][f"linucb {n + 1}"]["auc"])
    assert found["best"]["linucb"] == trials_in(space_of("linucb"), 3)[winner]
    compared = experiment("compare", "--only", "linucb", "--tuned", tmp_path / "tuned")
    tried = found["runs"][f"linucb {winner + 1}"][0]["settings"]
    assert compared["runs"]["linucb"][0]["settings"] == tried
    with pytest.raises(dares.DaresError, match="with --online"):
        experiment("online", "--tuned", tmp_path / "tuned", data="news")


def test_spaces_come_from_a_class_or_from_the_command_line(experiment, tmp_path, monkeypatch):
    (tmp_path / "tunable.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    assert space_of("tunable:Small") == {"units": LogRange(2, 8, whole=True)}
    task, space = ("--split", "leave-last", "--metric", "hr@3"), ("--space", "decay=0.5,1")
    found = experiment("tune", "--only", "tunable:Signed,EASE", *task, *space, out="tuned")
    tried = found["runs"]["tunable:Signed 2"][0]["settings"]
    assert (tried["sign"], type(tried["size"])) == ("up", int)
    best = max((1, 2), key=lambda n: found["results"][f"tunable:Signed {n}"]["hr@3"])
    assert found["best"]["tunable:Signed"] == [{}, tried][best - 1]
    assert found["spaces"]["EASE"] == {"decay": {"choices": [0.5, 1]}}
    assert [group for group in found["runs"] if "EASE" in group] == ["EASE 1", "EASE 2", "EASE 3"]

    found["best"]["EASE"] = {"decay": 0.5}
    (tmp_path / "tuned/results.json").write_text(json.dumps(found))
    tuned = "--only", "ease", "--tuned", tmp_path / "tuned"
    assert experiment("compare", *tuned, *task)["runs"]["ease"][0]["settings"]["decay"] == 0.5
    with pytest.raises(dares.DaresError, match="give both the same split"):
        experiment("compare", *tuned)


def test_fixed_settings_stay_with_the_best_and_untuned_models_are_named(experiment, tmp_path):
    experiment("tune", "--only", "ease", "--set", "ease.decay=0.5", "--trials", 2, out="tuned")
    found = experiment("compare", "--only", "ease,itemknn", "--tuned", tmp_path / "tuned")
    assert found["runs"]["ease"][0]["settings"]["decay"] == 0.5
    assert "Not tuned: itemknn." in (tmp_path / "out/report.html").read_text()


def test_a_range_keeps_within_its_ends_and_choices_keep_their_types():
    space = read_space({"a": "0.991:0.999", "b": "1:1000", "c": "none,relu,true", "d": [[8, 4]]})
    trials = pd.DataFrame(trials_in(space, 4)[1:], dtype=object)
    assert trials["a"].between(0.991, 0.999).all()
    assert trials["a"].nunique() == 3
    assert sorted(trials["b"]) == [3, 32, 316]
    assert set(trials["c"]) == {None, "relu", True}
    assert trials["d"][0] == [8, 4]


@pytest.mark.parametrize(
    "model",
    sorted({*entrants.LEARNERS, *entrants.VARIANTS, *entrants.TOOLKIT} - {*entrants.REFERENCES}),
)
def test_every_model_has_a_space_of_valid_settings(model):
    trials = trials_in(space_of(model), 4)
    assert len(trials) == 4
    for trial in trials:
        settings = entrants.build(model, json.loads(json.dumps(trial)), 0).settings()
        assert json.dumps({name: settings[name] for name in trial}) == json.dumps(trial)


@pytest.mark.parametrize(("model", "metric"), [("linucb", "auc"), ("ease", "ndcg@10")])
def test_tuning_never_sees_the_test_rows(small, tmp_path, model, metric):
    train, test = (part.to_pandas() for part in temporal(small))
    results = []
    for number, items in enumerate([test["item"], test["item"][::-1].to_numpy()]):
        rows = pd.concat([train, test.assign(item=items)])
        data = dares.Dataset.from_pandas(rows, small.items, small.users, ties="file")
        study = Study(Sweep(data, tmp_path / str(number)), judging=Judging(metrics=[metric]))
        results.append(tune.tune(study, [model], 1).runs[f"{model} 1"][0]["metrics"])
    assert results[0] == results[1]
