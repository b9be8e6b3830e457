import csv
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dares
from dares.simulator.experiments import executors
from dares.simulator.experiments.cells import Sweep
from dares.simulator.experiments.presets import PRESETS
from dares.simulator.experiments.study import Study, split_for

pytestmark = pytest.mark.usefixtures("no_plots")
MODELS = ["sequence", "paper", "linucb", "dqn", "ddqn", "a2c-d", "a2c-f", "random", "popularity"]


def test_compare_has_every_model_and_any_of_the_toolkits(experiment, tmp_path):
    found = experiment("compare", "--model", "ItemKNN", "--set", "a2c-d.actors=2")
    assert set(found["results"]) == {*MODELS, "ItemKNN"}
    wanted = {f"{m}_k{k}" for m in ("ctr", "recall", "ctr_half") for k in (1, 5, 10, 50, 100)}
    assert all(figures.keys() > wanted for figures in found["results"].values())
    assert found["results"]["random"]["ctr_k10"] == pytest.approx(1 / 11, abs=0.03)
    assert all(found["runs"][name][0]["curve"] for name in MODELS[:7])
    assert [found["runs"][name][0]["settings"]["actors"] for name in ("a2c-d", "a2c-f")] == [2, 5]
    assert found["data"]["synthetic"]
    with (tmp_path / "out/tables/one-plus-k.csv").open() as file:
        written = {row["model"]: float(row["ctr_k5"]) for row in csv.DictReader(file)}
    assert written == {name: figures["ctr_k5"] for name, figures in found["results"].items()}
    assert json.loads((tmp_path / "out/results.json").read_text())["results"] == found["results"]


def test_seeds_give_mean_spread_and_paired_tests(experiment):
    found = experiment("compare", "--only", "ease", "--seeds", 3)
    ease, chance = ([r["metrics"]["auc"] for r in found["runs"][m]] for m in ("ease", "random"))
    assert found["results"]["ease"]["auc"] == pytest.approx(np.mean(ease))
    assert found["spread"]["ease"]["auc"] == pytest.approx(np.std(ease, ddof=1))
    test = next(t for t in found["paired"] if (t["second"], t["metric"]) == ("random", "auc"))
    assert test["difference"] == pytest.approx(np.mean(ease) - np.mean(chance))
    assert test["over"] == "users and seeds"
    assert test["low"] < test["difference"] < test["high"]
    assert test["p_value"] < test["p_holm"]


def test_a_failed_model_leaves_a_report_of_the_rest(experiment, tmp_path):
    with pytest.raises(dares.DaresError, match=r"1 cell\(s\) failed"):
        experiment("compare", "--only", "ease", "--set", "ease.max_items=1")
    found = json.loads((tmp_path / "out/results.json").read_text())
    assert list(found["results"]) == ["random", "popularity"]
    assert "max_items" in found["failed"]["ease, seed 0"]
    assert "Failed cells" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare --model nothing", "unknown model"),
        ("compare --model no.such:Thing", "cannot import"),
        ("compare --model json:JSONDecoder", "neither"),
        ("compare --set dqm.l1=0", "names no model"),
        ("compare --set dqn.alpha=1", "unknown setting"),
        ("compare --only ease --set ease.alpha=1", "bad setting for ease"),
        ("compare --set seed=1", "cannot change seed"),
        ("compare --preset mind", "unknown preset"),
        ("compare --tuned nowhere", "not a folder from"),
        ("episode-length --lengths 0", "whole numbers"),
        ("episode-length --lengths 5000", "episode_length"),
        ("episode-length --agent dqn", "centralised"),
        ("workers --set concurrency=3", "cannot change"),
        ("workers --agent ease", "centralised"),
        ("compare --only ease --set decay=1", "write ease.decay"),
        ("compare --split future", "unknown split"),
        ("compare --split temporal:nan", "is no split"),
        ("compare --split temporal:3", "between 0 and 1"),
        ("compare --metric ndcg", "unknown metric"),
        ("compare --metric ndcg@0", "unknown metric"),
        ("compare --negatives 99", "metric of lists"),
        ("compare --metric rmse", "needs ratings"),
        ("compare --metric rmse,auc", "run them apart"),
        ("compare --best-five", "with a --preset"),
        ("tune --only random", "no search space"),
        ("tune --only ease --space decay=0:1", "logarithmic range"),
        ("tune --only ease --space decay=", "list of choices"),
        ("tune --only ease --space decay=2,3", "decay"),
        ("tune --only ease --space decoy=1,2", "no setting of ease"),
        ("tune --only ease --space dqn.l1=0,1", "names no model"),
        ("tune --only ease --space seed=1,2", "cannot change seed"),
        ("tune --only ease --space decay=0.5,1 --set ease.decay=1", "--set fixes decay"),
        ("tune --online --metric auc", "are for logs"),
        ("online", "readers who react"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(experiment, tmp_path, arguments, message):
    with pytest.raises(dares.DaresError, match=message):
        experiment(*arguments.split())
    assert not (tmp_path / "out").exists()


def test_messages_follow_the_papers_count(experiment, tmp_path):
    rng, sizes = np.random.default_rng(0), np.arange(1, 16)
    rows = [(u, item) for u, n in enumerate(sizes) for item in rng.choice(60, n, replace=False)]
    pd.DataFrame(rows, columns=["user", "item"]).to_csv(path := tmp_path / "log.csv", index=False)
    found = experiment("episode-length", "--lengths", "1,5", data=path)["results"]
    steps = 2 * np.maximum(0, sizes * 4 // 5 - 3)
    assert found["m=1"]["messages_per_user"] == pytest.approx(steps.mean())
    assert found["m=5"]["messages_per_user"] == pytest.approx(np.ceil(steps / 5).mean())
    weights = 4 * (2 * 100 + 100 + 2 * 100 + 2)  # of a state that holds only two click counts
    assert weights < found["m=1"]["bytes_up_per_user"] / steps.mean() < weights + 1000
    assert {"random", "popularity"} < found.keys()


def test_workers_speed_up_and_rounds_wait_for_stragglers(experiment, monkeypatch):
    monkeypatch.setattr(executors, "cores", lambda: 1)
    arguments = "--agent", "paper", "--counts", "4", "--set", "batch_size=4", "--set", "passes=1"
    found = experiment("workers", *arguments)["results"]
    assert found["1 in virtual time"]["speedup"] == found["1 by the wall clock"]["speedup"] == 1
    assert 2 < found["4 in virtual time"]["speedup"] < 6
    assert "4 by the wall clock" not in found
    free, first, waiting = (
        found[name] for name in ("asynchronous", "rounds, first half", "rounds, wait for all")
    )
    assert free["time"] < waiting["time"]
    assert 0.05 < free["wasted"] < 0.35 < first["wasted"]
    assert all(0 < row["time_to_target"] <= row["time"] for row in (free, first, waiting))


def test_variants_cover_lists_ratings_and_weights(experiment, tmp_path):
    rng = np.random.default_rng(0)
    pairs = [(u, item) for u in range(40) for item in rng.choice(range(u % 4, 120, 4), 20, False)]
    log = pd.DataFrame(pairs, columns=["user", "item"])
    log.assign(rating=1 + log["item"] % 5).to_csv(path := tmp_path / "rated.csv", index=False)
    found = experiment("variants", "--only", "ease", data=path)["results"]
    assert found["ease, top-N"]["hr10_full"] > found["random, top-N"]["hr10_full"]
    assert found["item mean"]["mae"] < found["overall mean"]["mae"]
    assert 0 < found["rating agent"]["mae"] <= found["rating agent"]["rmse"]
    messages = [
        found[g]["messages_per_user"] for g in ("weights, 5 local steps", "gradients, m=20")
    ]
    assert messages[0] < messages[1]


def test_the_adressa_preset_has_the_papers_filter_features_and_rate(tmp_path):
    fixed = {"title": "a b", "keywords": "x,y", "author": "z", "category1": "c", "country": "no"}
    fixed |= {"deviceType": "Mobile", "os": "Android", "region": "north", "city": "town"}
    events = [
        fixed
        | {"userId": f"u{n}", "id": f"a{at}", "time": 1_483_228_800 + at, "activeTime": n + at}
        for n in (2, 3, 5)
        for at in range(n)
    ]
    (tmp_path / "20170101").write_text("\n".join(map(json.dumps, events)))
    preset = PRESETS["adressa"]
    data = preset.load(tmp_path)
    assert data.unique("user")["user"].tolist() == ["u3", "u5"]
    assert set(data.schema.context) == {"device", "os", "region", "city"}

    study = Study(Sweep(data, tmp_path), preset=preset)
    (cell,) = study.cells("g", print, "paper", study.settings("paper"))
    train = split_for(cell.spec, data).train
    assert set(train.schema.item) == {"title", "keywords", "author", "mean_active_time"}
    means = train.items.set_index("item")["mean_active_time"].sort_index()
    np.testing.assert_array_equal(means, [4, 5, 7, 8, np.nan])  # of training rows alone
    resolved = cell.spec["resolved"]
    assert (resolved["learning_rate"], resolved["concurrency"]) == (1e-4, 5)
    assert "learning_rate" not in replace(study, preset=PRESETS["outbrain"]).settings("dqn")
    with pytest.raises(dares.DaresError, match="needs the column"):
        replace(preset, read={}).load("news")
