import runpy

import numpy as np
import torch
from harness import ROOT

from dares.shared.evaluation.protocols import evaluate_ranking

EXAMPLES = ROOT / "examples"


def test_the_extended_cdae_is_short_and_trains_its_extra_network(split, tmp_path):
    script = EXAMPLES / "extend_cdae.py"
    code = script.read_text().split('"""')[2].splitlines()
    assert sum(bool(line) and not line.startswith(("import", "from")) for line in code) < 20

    kind = runpy.run_path(str(script))["ModifiedCDAE"]
    fresh, model = (kind(widths=(32, 16), negatives=1, epochs=n).fit(split.train) for n in (0, 60))
    assert not torch.equal(fresh.network.extra[0].weight, model.network.extra[0].weight)
    assert evaluate_ranking(model, *split, k=6)["hr@6"] > 0.85
    model.save(tmp_path)
    users = np.arange(80)
    np.testing.assert_array_equal(kind.load(tmp_path).score_users(users), model.score_users(users))


def test_the_thesis_tables_are_reproduced(real_data):
    tables = runpy.run_path(str(EXAMPLES / "thesis_knn.py"))["tables"]
    gaps = tables(real_data / "ml-100k")["largest_gap"]
    assert gaps["jaccard"] < 0.002
    assert gaps.max() < 0.05


def test_dmf_meets_the_thesis_after_its_50_batches_and_passes_it_with_more(real_data):
    figures = runpy.run_path(str(EXAMPLES / "thesis_dmf.py"))["figures"]
    table = figures(real_data / "ml-100k", epochs=5)
    for objective in ("nce", "ce"):
        thesis = table.loc[f"{objective}, thesis"]
        np.testing.assert_allclose(table.loc[f"{objective}, 50 batches"], thesis, atol=0.04)
        assert (table.loc[f"{objective}, trained"] >= thesis).all()
