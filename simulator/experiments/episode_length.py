"""The episode length m against quality, convergence and traffic: the paper's figures 5 and 6."""

from collections.abc import Sequence

import numpy as np

from dares.shared.agents.agent import Agent
from dares.shared.agents.registry import agent_for
from dares.shared.data.dataset import Dataset
from dares.shared.io.compression import compressed
from dares.shared.privacy.scheme import update_bytes
from dares.shared.protocol.model import Model
from dares.simulator.experiments import entrants
from dares.simulator.experiments import findings as f
from dares.simulator.experiments.cells import Json
from dares.simulator.experiments.compare import BESIDE_CTR, BY_AUC, CTR, RECALL, reference_cells
from dares.simulator.experiments.findings import Chart, Column, Findings, Part, Sheet
from dares.simulator.experiments.judging import AUC, HALF
from dares.simulator.experiments.study import PROTOCOL, Study, Trace, judge, split_for

CURVE_POINTS = 10
SETTLED = 0.95  # of the way from chance to a run's best AUC


def run_length(spec: Json, data: Dataset) -> Json:
    split, trace, seed = split_for(spec, data), Trace(CURVE_POINTS, models=True), spec["seed"]
    model = entrants.build_agent(spec["model"], spec["settings"], seed)
    model.train(split.train, trace)
    curve = trace.judged(model, split, seed)
    messages = model.history.updates["sent"] / len(data.users) / model.config.episodes.passes
    metrics = judge(model, split, seed) | {
        "messages_per_user": messages,
        "bytes_up_per_user": messages
        * update_bytes(model.model.card.terms, model.model.label("0" * 32)),
        "bytes_down_per_user": messages * download_bytes(model.model, model.config.agent),
    }
    if curve:
        aucs = np.array([point["auc"] for point in curve])
        enough = min(aucs.max(), 0.5 + SETTLED * (aucs.max() - 0.5))
        metrics["steps_to_settle"] = curve[int(np.argmax(aucs >= enough))]["steps"]
        metrics["worst_fall"] = float((np.maximum.accumulate(aucs) - aucs).max())
    return {"metrics": metrics, "settings": spec["resolved"], "curve": curve}


def download_bytes(model: Model, agent: type[Agent]) -> int:
    return len(compressed(agent_for(model.card, agent).download(model), text=False))


def episode_length(study: Study, agent: str, lengths: Sequence[int]) -> Findings:
    entrants.federated_kind(agent)
    study.check_names([agent], varied=["episode_length"])
    settings, groups = study.paper_settings(agent), {m: f"m={m}" for m in sorted(set(lengths))}
    cells = []
    for m, group in groups.items():
        cells += study.cells(group, run_length, agent, settings | {"episode_length": m})
    runs = study.sweep.run(cells + reference_cells(study))
    rows = f.figures_of(runs)
    by_length = {float(m): rows[group] for m, group in groups.items() if group in rows}
    own = {group: rows[group] for group in groups.values() if group in rows}
    x = "Episode length (m)"

    quality = {column.heading: f.line(by_length, column.key) for column in (CTR, RECALL, AUC)}
    traffic = [
        Column("messages_per_user", "Messages", ",.2f"),
        Column("bytes_up_per_user", "Bytes up", ",.0f"),
        Column("bytes_down_per_user", "Bytes down", ",.0f"),
    ]
    volumes = {column.heading: f.line(by_length, column.key) for column in traffic[1:]}
    settling = [Column("steps_to_settle", "Steps to settle", ",.0f"), Column("worst_fall", "Fall")]
    parts = [
        Part(
            "Quality",
            BESIDE_CTR,
            Sheet("Model", [CTR, RECALL, HALF, AUC], rows),
            [Chart(x, "Test figure", quality, log_x=True)],
        ),
        Part(
            "Traffic per user",
            "For one pass. Each message is one update, and a whole model is downloaded for it.",
            Sheet("Model", traffic, own),
            [
                Chart(x, "Messages per user", {"": f.line(by_length, traffic[0].key)}, True, True),
                Chart(x, "Bytes per user", volumes, True, True),
            ],
        ),
        Part(
            "Convergence",
            f"A run has settled once its AUC is {SETTLED:.0%} of the way from 0.5 to its best. "
            "Fall is its largest drop below an earlier AUC. These test figures choose no model.",
            Sheet("Model", settling, own),
            [
                Chart("Training steps", "Test CTR, k=1", f.curves(runs, "steps", "ctr_k1")),
                Chart("Training steps", "Test AUC", f.curves(runs, "steps", "auc")),
            ],
        ),
    ]
    return Findings("Episode length", BY_AUC, [f"The {agent} agent. {PROTOCOL}"], parts, runs)
