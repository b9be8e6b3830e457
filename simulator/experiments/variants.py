"""The paper's other settings: top-N ranking, rating prediction, and sharing weights."""

from collections.abc import Sequence

from dares.shared.data.dataset import Dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.evaluation.protocols import evaluate_predictions, next_item
from dares.simulator.experiments import entrants
from dares.simulator.experiments import findings as f
from dares.simulator.experiments.cells import Cell, Json
from dares.simulator.experiments.compare import CTR, RECALL, reference_cells
from dares.simulator.experiments.episode_length import run_length
from dares.simulator.experiments.findings import Column, Findings, Part, Sheet
from dares.simulator.experiments.judging import AUC, HALF, TEST_USERS
from dares.simulator.experiments.presets import with_item_means
from dares.simulator.experiments.study import PROTOCOL, Study, split_for

SHARING: dict[str, tuple[str, Json]] = {
    "gradients, m=20": ("paper", {"episode_length": 20}),
    "gradients, m=100": ("paper", {"episode_length": 100}),
    "weights, 5 local steps": ("local-steps", {"episode_length": 100, "local_length": 20}),
}


def run_top_n(spec: Json, data: Dataset) -> Json:
    train, test = leave_k_out(data)
    model = entrants.build(spec["model"], spec["settings"], spec["seed"])
    model.fit(train := with_item_means(train, spec["item_means"]))
    metrics = next_item(model, train, test, spec["seed"], TEST_USERS)
    return {"metrics": metrics, "settings": spec["resolved"]}


def run_ratings(spec: Json, data: Dataset) -> Json:
    split = split_for(spec, data)
    model = entrants.build(spec["model"], spec["settings"], spec["seed"]).fit(split.train)
    return {"metrics": dict(evaluate_predictions(model, *split)), "settings": model.settings()}


def variants(study: Study, ranked: Sequence[str]) -> Findings:
    study.check_names([*ranked, "paper", *entrants.VARIANTS])
    top_n, ratings, sharing = list[Cell](), list[Cell](), list[Cell]()
    for name in dict.fromkeys([*ranked, *entrants.REFERENCES]):
        settings = study.settings(name, agent=entrants.is_agent(name))
        top_n += study.cells(f"{name}, top-N", run_top_n, name, settings)
    if "rating" in study.sweep.data.columns:
        settings = entrants.rating_settings("rating", study.sweep.data) | study.settings("rating")
        ratings += study.cells("rating agent", run_ratings, "rating", settings)
        for name in entrants.MEANS:
            ratings += study.cells(name, run_ratings, name, {})
    for group, (agent, own) in SHARING.items():
        sharing += study.cells(group, run_length, agent, study.settings(agent) | own)
    sharing += reference_cells(study)
    runs = study.sweep.run(top_n + ratings + sharing)
    figures = f.figures_of(runs)

    def sheet(cells: Sequence[Cell], *columns: Column) -> Sheet | None:
        rows = {cell.group: figures[cell.group] for cell in cells if cell.group in figures}
        return Sheet("Model", columns, rows) if rows else None

    lists = [
        Column(f"{metric}10_{among}", f"{metric.upper()}@10, {among}")
        for among in ("sampled", "full")
        for metric in ("hr", "ndcg")
    ]
    errors = "Of each user's held-out ratings." if ratings else "The data has no ratings."
    messages = Column("messages_per_user", "Messages", ",.2f")
    parts = [
        Part(
            "Top-N ranking",
            "Each user's last click is ranked among 99 sampled items, and among all.",
            sheet(top_n, *lists),
        ),
        Part(
            "Rating prediction",
            errors,
            sheet(ratings, Column("mae", "MAE"), Column("rmse", "RMSE")),
        ),
        Part(
            "Sharing weights",
            f"The paper's network. Messages are per user. {PROTOCOL}",
            sheet(sharing, CTR, RECALL, HALF, AUC, messages),
        ),
    ]
    return Findings(
        "Variants", f.Criterion("ndcg10_full", "NDCG@10 among all items"), [], parts, runs
    )
