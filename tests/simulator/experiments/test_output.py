import csv
import re

import numpy as np
import pytest

from dares.simulator.experiments import output
from dares.simulator.experiments.cells import Sweep
from dares.simulator.experiments.findings import (
    Chart,
    Column,
    Criterion,
    Findings,
    Part,
    Sheet,
    figures_of,
)
from dares.simulator.experiments.significance import verdict
from dares.simulator.experiments.study import Study

NAMES = ["=1+1", " @SUM(A1)", "<script>alert(1)</script>", r"\input{x} 5% a_b & $\nope$", "_low"]
BY_AUC = Criterion("auc", "AUC")


def test_names_stay_text_everywhere_and_nothing_is_fetched(small, tmp_path):
    sheet = Sheet("Model", [Column("auc", "AUC")], {name: {"auc": [-0.5, -0.7]} for name in NAMES})
    chart = Chart("k", "CTR", {name: [(1, 0.5, 0.1), (10, 0.2, 0)] for name in NAMES}, True, True)
    findings = Findings(
        "Title", BY_AUC, NAMES, [Part(f"../{NAMES[2]}", NAMES[2], sheet, [chart])], {}
    )
    output.write(findings, Study(Sweep(small, tmp_path), seeds=[0, 1]))

    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "-0.600 ± 0.141" in page
    assert "synthetic data" in page
    assert re.search("</h1>\\s*<p[^>]*>Nobody wins: fewer than two", page)
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:"}

    with (tmp_path / "tables/script-alert-1-script.csv").open() as file:
        rows = list(csv.reader(file))
    assert rows[0] == ["model", "auc", "auc_sd"]
    assert [row[0] for row in rows[1:]] == ["'=1+1", "' @SUM(A1)", *NAMES[2:]]
    assert float(rows[1][1]) == -0.6

    latex = (tmp_path / "tables/script-alert-1-script.tex").read_text()
    assert (
        r"\textbackslash{}input\{x\} 5\% a\_b \& \$\textbackslash{}nope\$ & -0.600 $\pm$" in latex
    )

    svg = (tmp_path / "plots/ctr-by-k.svg").read_text()
    assert "<script" not in svg
    assert "_low" in svg
    assert (tmp_path / "plots/ctr-by-k.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("own", "criterion", "opening"),
    [
        (
            [0.80, 0.82, 0.81],
            BY_AUC,
            "b wins on synthetic data, with AUC 0.810 against 0.700 for a",
        ),
        ([0.60, 0.90, 0.66], BY_AUC, "Nobody wins clearly on synthetic data: b has AUC 0.720"),
        ([0.70, 0.71, 0.69], BY_AUC, "a and b tie on synthetic data"),
        ([0.9], BY_AUC, "b leads on synthetic data, with AUC 0.900 against 0.700 for a, but one"),
        ([0.80, 0.82, 0.81], BY_AUC._replace(lowest=True), "c wins"),
        ([0.80, 0.82, 0.81], BY_AUC._replace(among=["a", "c"]), "a wins"),
    ],
)
def test_only_a_lead_beyond_chance_is_a_win(own, criterion, opening):
    aucs = {"a": [0.70, 0.71, 0.69], "b": own, "c": [0.5, 0.49, 0.51]}
    runs = {
        group: [{"seed": seed, "metrics": {"auc": auc}} for seed, auc in enumerate(values)]
        for group, values in aucs.items()
    }
    runs["judged otherwise"] = [{"seed": 0, "metrics": {"mae": 2.0}}]
    assert verdict(runs, criterion, synthetic=True).startswith(opening)


def test_a_row_that_lacks_a_seed_says_so(small, tmp_path):
    def results(seeds):
        return [{"seed": s, "metrics": {"auc": s / 4}, "cpu_seconds": 0} for s in seeds]

    runs, study = (
        {"a": results([0, 1, 2]), "b": results([0, 2])},
        Study(Sweep(small, tmp_path), range(3)),
    )
    sheet = Sheet("Model", [Column("auc", "AUC")], figures_of(runs))
    output.write(Findings("Title", BY_AUC, [], [Part("All", sheet=sheet)], runs), study)
    assert "over 3 seeds, but cells failed: b has 2." in (tmp_path / "report.html").read_text()
    for name in ("report.html", "tables/all.csv", "tables/all.tex"):
        assert re.findall(r"\w \(\d of 3 seeds\)", (tmp_path / name).read_text()) == [
            "b (2 of 3 seeds)"
        ]


def test_a_lead_that_every_seed_repeats_is_no_win_unless_users_agree():
    def results(values):
        by_user = {"auc": dict(enumerate(values))}
        return [
            {"seed": s, "metrics": {"auc": np.mean(values)}, "by_user": by_user} for s in (0, 1)
        ]

    noise = np.tile([0.2, -0.2], 50)
    runs = {"a": results(0.51 + noise), "b": results(0.5 - noise), "c": results(0.1 + noise)}
    assert verdict(runs, BY_AUC, synthetic=False).startswith("Nobody wins clearly: a has")
    runs["b"] = results(0.5 + 0.9 * noise)
    assert re.match(
        "a wins.* for b .*users and seeds, corrected for 3", verdict(runs, BY_AUC, synthetic=False)
    )
