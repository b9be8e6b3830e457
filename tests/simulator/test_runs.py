"""What a run's report says of who won, and of counters under privacy noise."""

import json

import pytest

from dares.shared.data.news import generate_news
from dares.simulator import runs
from dares.simulator.federation.virtual import virtual_driver
from dares.simulator.model import Dares


def run(folder, test_ratio, **settings):
    model, data = Dares(**settings), generate_news(200, 100, 10)
    summary = runs.simulate(model, data, test_ratio, virtual_driver, lambda _: None)
    runs.write_run(folder, summary | {"driver": "virtual time"}, model)
    return json.loads((folder / runs.SUMMARY).read_text()), (folder / runs.REPORT).read_text()


def test_a_ctr_that_noise_swamps_is_not_plotted(tmp_path):
    summary, page = run(tmp_path, 0, epsilon=8)
    assert summary["curve"] and not any("ctr" in point for point in summary["curve"])
    assert "noise swamps the training CTR" in page and "<img" not in page
    assert "Nobody wins: no rows were held out" in page.split("</p>")[0]


def test_under_less_noise_points_gather_updates_and_have_margins(tmp_path):
    summary, page = run(tmp_path, 0, epsilon=100, contributions=1, batch_size=16)
    clear = [point for point in summary["curve"] if "ctr" in point]
    assert 0 < len(clear) < len(summary["curve"])
    assert all(0.1 < point["ctr_margin"] < point["ctr"] <= 1 for point in clear)
    assert 'alt="Training CTR' in page


@pytest.mark.parametrize(
    ("interval", "opening"),
    [
        ([0.01, 0.03], "paper wins against popularity: AUC"),
        ([-0.03, -0.01], "paper loses to popularity: AUC"),
        ([-0.01, 0.03], "Neither paper nor popularity wins clearly: AUC"),
    ],
)
def test_a_run_wins_only_beyond_its_interval(interval, opening):
    summary = {
        "lead": {"reference": "popularity", "interval": interval},
        "settings": {"agent": "paper"},
        "data": {"synthetic": False},
        "metrics": {"auc": 0.7 + sum(interval) / 2},
        "references": {"popularity": {"auc": 0.7}},
    }
    assert runs.verdict(summary).startswith(opening)
