"""examples/own_agent.py, copied out of the repository and named only by its import path."""

import shutil

import numpy as np
import pytest
from harness import ROOT

import dares

EXAMPLE, AGENT = ROOT / "examples" / "own_agent.py", "own_agent:TasteAgent"
pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    (folder := tmp_path / "outside").mkdir()
    shutil.copy(EXAMPLE, folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))


def test_the_docs_show_it_in_under_sixty_lines():
    source = EXAMPLE.read_text()
    assert len(source.splitlines()) < 60
    assert source in (ROOT / "docs" / "agents.md").read_text()


def test_it_learns_in_simulate_and_saves_and_loads(command, tmp_path):
    found = command("simulate", "--agent", AGENT, "--out", run := tmp_path / "run")
    assert found["metrics"]["auc"] > found["references"]["popularity"]["auc"] + 0.1
    shown = command("recommend", run, "r1", "--agent", AGENT)["recommendations"]
    model = dares.Dares.load(run / "recommender", agent=AGENT)
    model.save(tmp_path / "again")
    again = dares.Dares.load(tmp_path / "again", agent=AGENT)
    scores = again.predict("r1", [row["item"] for row in shown])
    np.testing.assert_allclose(scores, [row["score"] for row in shown])
    with pytest.raises(dares.DaresError, match="pass its class"):
        dares.Dares.load(tmp_path / "again")


def test_it_runs_in_compare_and_the_closed_loop(experiment):
    settings = "--agent", AGENT, "--set", "batch_size=4"
    results = experiment("compare", "--only", "", *settings)["results"]
    assert results[AGENT]["auc"] > results["random"]["auc"]
    size = "--readers", 12, "--days", 3, "--seeds", 1
    assert experiment("online", *settings, *size, data="news")["runs"][AGENT][0]["steps"] > 0


def test_it_runs_live(command, small_folder, tmp_path):
    settings = "--set", "batch_size=8", "--set", "workers=1", "--set", "plain=true"
    where = "--data", small_folder, "--out", tmp_path / "run"
    found = command("simulate", "--live", "--agent", AGENT, *settings, *where)
    assert found["settings"]["agent"] == "taste"
    assert found["updates"]["applied"] > 50


def test_it_runs_in_the_audit(command, small_folder):
    settings = "--only", "masked", "--set", "batch_size=8", "--data", small_folder
    found = command("audit", "--agent", AGENT, *settings)["masked"]
    assert found["batch_size"] == 8
    assert 0 <= found["clicks"]["batch"]["precision"] <= 1
