"""A run: train on each user's earlier rows, judge on the later ones, and keep it in a folder."""

import json
import math
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dares.server.first_start import Pretrained
from dares.shared.agents.registry import named_agent
from dares.shared.data.dataset import Dataset
from dares.shared.data.splits import temporal
from dares.shared.errors import DataError
from dares.shared.evaluation.one_plus_k import KS, evaluate_one_plus_k
from dares.shared.evaluation.results import Result
from dares.shared.protocol.model import Model
from dares.simulator.model import Dares
from dares.simulator.population import CLICK_COUNT
from dares.simulator.settings import SimulatorSettings
from dares.simulator.toolkit.baselines import Popularity, Random
from dares.simulator.training import Driver, Progress

SUMMARY, REPORT, MODEL, RECOMMENDER = "run.json", "report.html", "model.safetensors", "recommender"
CATALOG = "catalog.json"  # in a run that keeps no histories
LIBRARIES = ("dares", "torch", "numpy", "pandas", "duckdb")
MAX_TEST_USERS = 10_000
Summary = dict[str, Any]


@contextmanager
def run_folder(out: Path | None) -> Iterator[Path]:
    """Made before the work, so that a bad path fails at once; removed again if it stays empty."""
    if out is None:
        Path("runs").mkdir(exist_ok=True)
        out = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir="runs"))
        out = Path("runs", out.name)
    out.mkdir(parents=True, exist_ok=True)
    try:
        yield out
    finally:
        with suppress(OSError):
            out.rmdir()


def provenance(data: Dataset) -> Summary:
    """What it takes to repeat a result, besides its settings."""
    return {
        "data": {
            "name": data.name,
            "synthetic": data.synthetic,
            "sha256": data.fingerprint(),
            "users": len(data.users),
            "items": len(data.items),
            "interactions": len(data),
        },
        "versions": {"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
    }


def simulate(
    model: Dares,
    data: Dataset,
    test_ratio: float,
    driver: Driver,
    watch: Callable[[Progress], None],
) -> Summary:
    train, test = temporal(data, test_ratio) if test_ratio else (data, None)
    started, seed = time.perf_counter(), model.config.simulation.seed
    model.fit(train, driver=driver, watch=watch)
    summary = provenance(data) | {
        "settings": model.settings() | model.model.card.options,
        "seconds": round(time.perf_counter() - started, 1),
        "updates": model.history.updates,
        "stopped_early": model.history.stopped_early,
        "test_ratio": test_ratio,
        "metrics": {},
        "references": {},
        "lead": None,
    }
    if test:

        def judge(judged: Any, threshold: float | None) -> Result:
            options: Summary = {"threshold": threshold, "seed": seed, "max_users": MAX_TEST_USERS}
            return evaluate_one_plus_k(judged, train, test, **options)

        own = judge(model, 0.0)
        references = {
            "popularity": judge(Popularity().fit(train), None),
            "random": judge(Random(seed=seed).fit(train), 0.0),
        }
        best = max(references, key=lambda name: references[name]["auc"])
        difference, low, high, _ = own.compare(references[best], "auc")
        summary["metrics"] = dict(own)
        summary["references"] = {name: dict(result) for name, result in references.items()}
        interval = [low, high] if math.isfinite(low) else [-1.0, 1.0]  # JSON has no infinity
        summary["lead"] = {"reference": best, "difference": difference, "interval": interval}
    return summary


def figures_by_model(summary: Summary) -> dict[str, dict[str, float]]:
    figures: dict[str, dict[str, float]] = summary["references"]
    return {summary["settings"]["agent"]: summary["metrics"]} | figures


def verdict(summary: Summary) -> str:
    """Against the better reference, by AUC, which no model can raise by abstaining."""
    if not (lead := summary["lead"]):
        return "Nobody wins: no rows were held out to test on."
    agent, best, (low, high) = summary["settings"]["agent"], lead["reference"], lead["interval"]
    rivals = " and ".join(summary["references"])
    outcome = f"{agent} wins against {rivals}" if low > 0 else f"{agent} loses to {best}"
    if low <= 0 <= high:
        outcome = f"Neither {agent} nor {best} wins clearly"
    return (
        f"{outcome}{' on synthetic data' * summary['data']['synthetic']}: AUC "
        f"{summary['metrics']['auc']:.3f} against {summary['references'][best]['auc']:.3f} "
        f"for {best} (95% interval of the difference {low:+.3f} to {high:+.3f})."
    )


def describe(summary: Summary) -> list[str]:
    """The first sentence says who wins."""
    data, settings, updates = summary["data"], summary["settings"], summary["updates"]
    mode = "plain" if settings["plain"] else "masked"
    lines = [
        verdict(summary),
        f"{data['name']}{' (synthetic data)' * data['synthetic']}: {data['users']:,} devices, "
        f"{data['items']:,} items, {data['interactions']:,} interactions",
        f"{summary['driver']}, {mode} updates in batches of {settings['batch_size']}: "
        f"{updates['sent']:,} sent, {updates['applied']:,} applied, "
        f"{updates['discarded']:,} discarded, in {summary['seconds']} s"
        + ", stopped early"
        * summary["stopped_early"],
    ]
    if summary["metrics"]:
        lines.append(
            f"Tested on each user's last {summary['test_ratio']:.0%}, with k random items beside "
            "each click."
        )
    return lines


def write_run(folder: Path, summary: Summary, model: Dares) -> None:
    from dares.simulator import report

    model.save(folder / RECOMMENDER)
    (folder / CATALOG).unlink(missing_ok=True)  # or `pretrained` would take an earlier replay's
    (folder / MODEL).write_bytes(model.model.to_bytes())
    curve = model.history.curve
    (folder / SUMMARY).write_text(json.dumps(summary | {"curve": curve}, indent=2) + "\n")

    sections = []
    if summary["metrics"]:
        columns = {"auc": "AUC", "recall_k1": "Recall"} | {f"ctr_k{k}": f"CTR k={k}" for k in KS}
        halves = {f"ctr_half_k{k}": f"k={k}" for k in KS}
        rows = figures_by_model(summary)
        sections += [
            report.Section(
                "Test figures",
                "CTR is the share of recommended items that were clicked. Recommending almost "
                "nothing inflates it, so read it with recall. Popularity has no decision of its "
                "own, and recommends down to its median click.",
                report.figure_table(rows, columns),
            ),
            report.Section(
                "CTR at half recall",
                "Every model recommends down to its median click, so abstaining gains nothing.",
                report.figure_table(rows, halves),
            ),
        ]
    names = {"ctr": "Training CTR", "reward": "Mean reward", "validation_auc": "Validation AUC"}
    plots = [
        report.line_plot("Updates applied", name, {"": points}, shares=key == "ctr")
        for key, name in names.items()
        if (
            points := [(p["updates"], p[key], p.get(f"{key}_margin", 0)) for p in curve if key in p]
        )
    ]
    note = "From the counters that updates carry, on history that nobody was shown. Bands are 95%."
    if model.model.card.terms.budget:
        clear = any("ctr" in point for point in curve)
        note += (
            " Each point gathers updates until their clicks show through the privacy noise."
            if clear
            else " Privacy noise swamps the training CTR and the reward, so they are not shown."
        )
    facts = summary["settings"] | summary["versions"] | {"data SHA-256": summary["data"]["sha256"]}
    sections += [
        report.Section("Learning curves", note, plots=plots),
        report.Section("Settings and versions", facts={k: str(v) for k, v in facts.items()}),
    ]
    report.write(folder / REPORT, "Simulation report", describe(summary), sections)


def write_model_run(folder: Path, summary: Summary, trained: Pretrained) -> None:
    """All that a server needs to start from a model, and nobody's history."""
    (folder / MODEL).write_bytes(trained.model.to_bytes())
    (folder / CATALOG).write_text(json.dumps(trained.catalog))
    (folder / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")


def load_run(folder: Path, agent: str | None = None) -> Dares:
    if (folder / CATALOG).is_file():
        raise DataError(f"{folder} is a replay, which keeps no histories: use `dares simulate`")
    if not (folder / RECOMMENDER).is_dir():
        raise DataError(f"{folder} is not a run folder: `dares simulate --out DIR` makes one")
    return Dares.load(folder / RECOMMENDER, **({"agent": agent} if agent else {}))


def pretrained(folder: Path, agent: str | None) -> Pretrained:
    if (folder / CATALOG).is_file():
        return _read_model_run(folder, agent)
    run = load_run(folder, agent)
    counted = CLICK_COUNT if run.config.simulation.click_counts else None
    return Pretrained(run.model, run.config, run.catalog, counted)


def _read_model_run(folder: Path, agent: str | None) -> Pretrained:
    try:
        settings = json.loads((folder / SUMMARY).read_bytes())["settings"]
        name, catalog = settings["agent"], list(json.loads((folder / CATALOG).read_bytes()))
    except (KeyError, TypeError, ValueError):
        raise DataError(f"{folder} has a damaged {SUMMARY} or {CATALOG}: replay again") from None
    config = SimulatorSettings.of(**settings | {"agent": named_agent(str(name), agent)})
    return Pretrained(Model.from_bytes((folder / MODEL).read_bytes()), config, catalog, None)
