"""Training curves and one-plus-k for every model: the paper's figure 4 and table 3."""

from collections.abc import Sequence
from itertools import combinations

from dares.shared.agents.registry import BUILT_IN
from dares.shared.data.dataset import Dataset
from dares.shared.evaluation.one_plus_k import KS
from dares.simulator.experiments import entrants
from dares.simulator.experiments import findings as f
from dares.simulator.experiments.cells import Cell, Json
from dares.simulator.experiments.findings import Chart, Column, Findings, Part, Sheet
from dares.simulator.experiments.study import PROTOCOL, Study, Trace, judge, split_for

CURVE_POINTS = 20
AUC, RECALL = Column("auc", "AUC"), Column("recall_k1", "Recall")
CTR = Column("ctr_k1", "CTR k=1")
HALF = Column("ctr_half_k10", "CTR k=10, half recall")
CPU = Column("cpu_seconds", "CPU s", ".0f")
BY_AUC = f.Criterion("auc", "AUC")
BESIDE_CTR = (
    "CTR is the share of recommended items that were clicked. Recommending almost nothing inflates "
    "it, so read it with recall."
)


def train_and_judge(spec: Json, data: Dataset) -> Json:
    split, trace = split_for(spec, data), Trace(CURVE_POINTS)
    model, more = entrants.build(spec["model"], spec["settings"], spec["seed"]), {}
    if isinstance(model, entrants.Federated):
        model.train(split.train, trace)
        more = {"updates": model.history.updates, "curve": trace.curve}
    else:
        model.fit(split.train)
    metrics = judge(model, split, spec["seed"])
    return {"metrics": metrics, "settings": spec["resolved"], **more}


def reference_cells(study: Study) -> list[Cell]:
    names = entrants.REFERENCES
    return [cell for name in names for cell in study.cells(name, train_and_judge, name, {})]


def compare(study: Study, models: Sequence[str] = entrants.LEARNERS) -> Findings:
    """Random and popularity always take part."""
    names = [name for name in dict.fromkeys(models) if name.lower() not in entrants.REFERENCES]
    study.check_names(names)
    cells = []
    for name in names:
        settings = study.settings(name, agent=entrants.is_agent(name))
        cells += study.cells(name, train_and_judge, name, settings)
    runs = study.sweep.run(cells + reference_cells(study))
    rows = f.figures_of(runs)

    leading = {*BUILT_IN, *names[:1]}
    pairs = [pair for pair in combinations(runs, 2) if pair[0] in leading]
    paired, tests = f.paired_part(runs, pairs, [AUC, HALF])
    by_k = {
        name: f.line({k: {"ctr": row[f"ctr_half_k{k}"]} for k in KS}, "ctr")
        for name, row in rows.items()
    }
    charts = [
        Chart("Training steps", "Training CTR", f.curves(runs, "steps", "training_ctr")),
        Chart("Random items for each click (k)", "CTR at half recall", by_k, True, True),
    ]
    parts = [
        Part(
            "One-plus-k",
            f"{BESIDE_CTR} A model that only ranks recommends down to its median click.",
            Sheet("Model", [*(Column(f"ctr_k{k}", f"CTR k={k}") for k in KS), RECALL], rows),
        ),
        Part(
            "CTR at half recall",
            "Every model recommends down to its median click, so abstaining gains nothing.",
            Sheet("Model", [*(Column(f"ctr_half_k{k}", f"k={k}") for k in KS), AUC, CPU], rows),
        ),
        Part(
            "Curves",
            "Training CTR is the mean since the start, over the actions taken while exploring.",
            charts=charts,
        ),
        *paired,
    ]
    return Findings("Comparison of models", BY_AUC, [PROTOCOL], parts, runs, {"paired": tests})
