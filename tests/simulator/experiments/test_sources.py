"""An edit to any of a user's files runs their model's cells again."""

import importlib
import sys

import pytest

from dares.simulator.experiments.sources import source_digest

FILES = {
    "shop/__init__.py": "",
    "shop/model.py": """
import json, importlib, numpy
from dares.simulator.toolkit.baselines import Popularity
from beside import SCALE
from . import parts

class Model(Popularity):
    def later(self):
        import lazy.inner
        return importlib.import_module("named"), json.load(open("table.json"))
""",
    "shop/parts.py": "",
    "shop/table.json": "",
    "shop/plugins/deep.py": "",
    "beside.py": "from further import SCALE\n",
    "further.py": "SCALE = 1\n",
    "lazy/inner.py": "",
    "named.py": "",
}
UNRELATED = {"other.py": "", "shop/runs/results.json": ""}


@pytest.fixture
def model(tmp_path, monkeypatch):
    for name, text in (FILES | UNRELATED).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("shop.model").Model
    for name in ("shop", "shop.model", "shop.parts", "beside", "further"):
        del sys.modules[name]


def test_every_file_that_it_may_use_counts_and_no_other(model, tmp_path):
    for name, text in (FILES | UNRELATED).items():
        before = source_digest(model)
        (tmp_path / name).write_text(f"{text}\n0\n")
        assert (source_digest(model) != before) == (name in FILES), name


def test_only_that_models_cells_run_again(model, experiment, no_plots, tmp_path):
    def cells():
        experiment("compare", "--only", "shop.model:Model")
        return {path.name for path in (tmp_path / "out/cells").iterdir()}

    first = cells()
    assert cells() == first
    (tmp_path / "further.py").write_text("SCALE = 2\n")
    assert [name[:10] for name in cells() - first] == ["shop-model"]
