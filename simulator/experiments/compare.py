"""Any models on one split, with paired tests. By default, the paper's figure 4 and table 3."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import combinations

from dares.shared.data.dataset import Dataset
from dares.shared.errors import SettingsError
from dares.shared.evaluation.one_plus_k import KS
from dares.simulator.experiments import best_five, entrants
from dares.simulator.experiments import findings as f
from dares.simulator.experiments.cells import Cell, Json
from dares.simulator.experiments.findings import Chart, Column, Findings, Part, Runs, Sheet
from dares.simulator.experiments.judging import AUC, Judging
from dares.simulator.experiments.significance import paired_part
from dares.simulator.experiments.study import Study, Trace, split_for

CURVE_POINTS = 20
RECALL = Column("recall_k1", "Recall")
CTR = Column("ctr_k1", "CTR k=1")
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
    judging, metrics, by_user = Judging(**spec["judging"]), dict[str, float](), Json()
    for result in judging.results(model, split, spec["seed"]):
        metrics |= result
        by_user |= {key: result.contributions(key) for key in judging.metrics if key in result}
    return {"metrics": metrics, "by_user": by_user, "settings": spec["resolved"], **more}


def reference_cells(study: Study) -> list[Cell]:
    """Random and popularity, or for ratings the overall mean and each item's."""
    names = entrants.MEANS if study.judging.of_ratings else entrants.REFERENCES
    settings = {name: study.settings(name, agent=False) for name in names}
    return [c for name in names for c in study.cells(name, train_and_judge, name, settings[name])]


def check_models(study: Study, models: Sequence[str]) -> None:
    """Refuse, before anything runs, what would be ignored or would make no sense."""
    judging, data = study.judging, study.sweep.data
    study.check_names(models)
    if judging.of_ratings and "rating" not in data.columns:
        raise SettingsError(f"{judging.metrics[0]} needs ratings, and {data.name} has none")
    rankers = [name for name in models if ":" not in name and name.lower() not in entrants.RATERS]
    if judging.of_ratings and rankers:
        raise SettingsError(f"{rankers[0]} predicts no ratings: try --only rating,userknn")
    if not len(judging.cut(data).test):
        raise SettingsError(f"--split {judging.full_split} holds out no row of {data.name}")


def compare(
    study: Study, models: Sequence[str] = entrants.LEARNERS, *, optimistic: bool = False
) -> Findings:
    """The references always take part. `optimistic` adds the paper's mean of its best five."""
    judging, names = study.judging, list(dict.fromkeys(models))
    check_models(study, names)
    references = reference_cells(study)
    names = [name for name in names if name.lower() not in {cell.group for cell in references}]
    cells = []
    for name in names:
        settings = study.settings(name, agent=entrants.is_agent(name))
        cells += study.cells(name, train_and_judge, name, settings)
    if optimistic and not ("paper" in names and study.preset.settings):
        raise SettingsError("--best-five is for the model `paper`, with a --preset such as ml-100k")
    for group, rate in best_five.GROUPS.items() if optimistic else ():
        settings = study.settings("paper") | {"learning_rate": rate}
        cells += study.cells(group, train_and_judge, "paper", settings)
    runs = study.sweep.run(cells + references)

    rates = {group: runs.pop(group) for group in best_five.GROUPS if group in runs}
    criterion = judging.criterion._replace(among=[*runs])
    paired, tests = paired_part(runs, combinations(runs, 2), judging.columns)
    extra: Json = {"judging": asdict(judging), "paired": tests}
    if rates:
        means, part = best_five.best_five(rates, criterion, judging.columns)
        runs |= {best_five.MEAN: means} if means else {}
        paired.append(part)
    parts = [*_figure_parts(runs, judging), *paired]
    lead = [judging.described()]
    if study.tuned and (untuned := [name for name in names if study.tuned_for(name) is None]):
        lead.append(f"Not tuned: {', '.join(untuned)}.")
    return Findings("Comparison of models", criterion, lead, parts, runs, extra)


def _figure_parts(runs: Runs, judging: Judging) -> list[Part]:
    rows, parts = f.figures_of(runs), []
    charts = [Chart("Training steps", "Training CTR", f.curves(runs, "steps", "training_ctr"))]
    if tuple(judging.metrics) != Judging.metrics:
        parts.append(Part("Chosen metrics", sheet=Sheet("Model", [*judging.columns, CPU], rows)))
    if judging.one_plus_k:
        by_k = {
            name: f.line({k: {"ctr": row[f"ctr_half_k{k}"]} for k in KS}, "ctr")
            for name, row in rows.items()
        }
        charts += [Chart("Random items for each click (k)", "CTR at half recall", by_k, True, True)]
        parts += [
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
        ]
    note = "Training CTR is the mean since the start, over the actions taken while exploring."
    return parts + [Part("Curves", note, charts=charts)] * any(chart.lines for chart in charts)
