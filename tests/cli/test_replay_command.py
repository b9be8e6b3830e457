import json

import pytest
from harness import ROOT, run_dares

from dares.shared.data.news import generate_news
from dares.shared.errors import DataError
from dares.simulator import runs
from dares.simulator.replay.settings import ReplayOptions


def test_a_replay_prints_json_and_leaves_a_report_and_a_model(tmp_path):
    data, out = generate_news(readers=70, articles=80, days=3), tmp_path / "out"
    data.to_pandas().to_csv(tmp_path / "interactions.csv", index=False)
    data.items.to_csv(tmp_path / "items.csv", index=False)
    options = ["--read", "name=<b>site</b>", "--set", "batch_size=8", "--out", out, "--json"]
    done = run_dares("replay", "--data", tmp_path, *options)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert [*found["results"]] == ["dares", "newest", "most_read", "read_next"]
    for own in found["results"].values():
        for metric in ("hr10", "mrr10"):
            assert own[f"{metric}_interval"][0] < own[metric] < own[f"{metric}_interval"][1]
    assert min(found["bytes"][name] for name in ("update", "first_visit", "return_visit")) > 1000
    parts = found["first_clicks"], found["later_clicks"]
    for split in (parts, found["days"]):
        assert sum(part["clicks"] for part in split) == found["clicks"]["ranked"]

    page = (out / "report.html").read_text()
    assert page.partition('<p class="verdict">')[2].startswith(f"dares {found['verdict']}")
    assert "&lt;b&gt;site" in page and "<b>" not in page
    trained = runs.pretrained(out, None)
    assert (trained.model.step, len(trained.catalog)) == (found["steps"], 80)
    with pytest.raises(DataError, match="keeps no histories"):
        runs.load_run(out)
    (out / "catalog.json").write_text("[")
    with pytest.raises(DataError, match="damaged"):
        runs.pretrained(out, None)


def test_every_option_of_a_replay_is_listed_with_its_default():
    text = (ROOT / "docs" / "replay.md").read_text()
    assert [n for n, value in ReplayOptions() if f"| `{n}` | {value:g} |" not in text] == []
