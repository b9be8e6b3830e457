"""What research.py times. A case's arguments name the inputs, or earlier cases, it needs."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import typer

import dares
from dares.cli.main import app
from dares.shared.data import splits
from dares.shared.data.loading import load_catalog
from dares.shared.data.news import generate_news
from dares.shared.data.samplers import ListSampler, PointSampler
from dares.shared.evaluation import protocols
from dares.shared.evaluation.metrics import Rankings
from dares.shared.evaluation.one_plus_k import evaluate_one_plus_k
from dares.simulator.toolkit.baselines import Popularity, Random
from dares.simulator.toolkit.caser import Caser
from dares.simulator.toolkit.cdae import CDAE
from dares.simulator.toolkit.dmf import DMF
from dares.simulator.toolkit.ease import EASE
from dares.simulator.toolkit.knn import ItemKNN, UserKNN
from dares.simulator.toolkit.recommender import Recommender
from dares.simulator.toolkit.sasrec import SASRec

USER, ITEM = "u7", "i7"
TEST_USERS = 1000  # for protocols with a fitted model, so that only the model's cost can grow
MODELS = {
    **{kind.__name__: kind for kind in (Random, Popularity, UserKNN, ItemKNN, EASE)},
    **{kind.__name__: partial(kind, epochs=1) for kind in (DMF, CDAE, Caser, SASRec)},
    "Dares": dares.Dares,
}
EXPERIMENTS = {
    "compare": "--only sequence",
    "episode-length": "--lengths 20",
    "workers": "--counts 1 --no-wall-clock",
    "variants": "--only popularity",
    "tune": "--only sequence --trials 1",
}


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def command(words, *more):
    python("-m", "dares", *words.split(), *more)


def command_names(group, prefix=""):
    yield prefix
    for name, member in getattr(group, "commands", {}).items():
        yield from command_names(member, f"{prefix}{name} ")


def experiment(words, scratch, *data):
    command(f"experiment {words} --jobs 1 --seeds 1 --out", scratch / words.split()[0], *data)


def model_cases(name, make):
    """The first optimiser of a process takes a second to import: `start.torch.optim` has that."""
    torch.optim.Adam([torch.zeros(1)])

    def fit(train):
        return make().fit(replace(train))  # a copy, which has nothing cached

    def save(model, scratch):
        model.save(scratch / name)
        return scratch / name

    def sampled(model, split):
        return protocols.evaluate_ranking(model, *split, negatives=99, max_users=TEST_USERS)

    needs = {"model": f"{name}.fit", "path": f"{name}.save"}
    cases = {
        "fit": fit,
        "predict": lambda model, some_items: model.predict(USER, some_items),
        "rank": lambda model, some_items: model.rank(USER, some_items),
        "recommend": lambda model: model.recommend(USER),
        "evaluate": sampled,
        "save": save,
        "load": lambda path: Recommender.load(path),
    }
    return {f"{name}.{call}": (case, needs) for call, case in cases.items()}


def simulate(folder, scratch):
    command("simulate --data", folder, "--out", scratch / "run")
    return scratch / "run"


# These have no input, or run on the small one only.
ONE_SIZE = {
    "start.python": lambda: python("-c", "pass"),
    "start.torch.optim": lambda: python("-c", "import torch; torch.optim.Adam([torch.zeros(1)])"),
    "start.import dares": lambda: python("-c", "import dares"),
    **{
        f"start.dares.{name}": partial(python, "-c", f"import dares; dares.{name}")
        for name in dares.__all__
    },
    **{
        f"help.dares {words}--help": partial(command, f"{words}--help")
        for words in command_names(typer.main.get_command(app))
    },
    **{
        f"experiment.{name}": lambda scratch, folder, words=f"{name} {options}": experiment(
            words, scratch, "--data", folder
        )
        for name, options in EXPERIMENTS.items()
    },
    "experiment.online": lambda scratch: experiment("online --readers 40 --days 4", scratch),
    "audit.masked": lambda folder: command("audit --only masked --data", folder),
}

TWO_SIZES = {
    "command.data describe": lambda folder: command("data describe", folder),
    "command.simulate": simulate,
    "command.recommend": (lambda run: command("recommend", run, USER), {"run": "command.simulate"}),
    "load.csv folder": lambda folder: dares.load_dataset(folder),
    "load.spreadsheet": lambda spreadsheet: dares.load_dataset(spreadsheet),
    "load.json lines": lambda jsonl: dares.load_dataset(jsonl),
    "load.DataFrame": lambda frame: dares.load_dataset(frame),
    "load.saved": lambda saved: dares.load_dataset(saved),
    "load.catalog": lambda folder: load_catalog(folder / "items.csv"),
    "load.generate_news": lambda shape: generate_news(*shape[:2]),
    "Dataset.to_pandas": lambda data: data.to_pandas(),
    "Dataset.batches": lambda data: list(data.batches()),
    "Dataset.codes": lambda data: replace(data).codes(),
    "Dataset.positions": lambda data, some_items: data.positions("item", some_items),
    "Dataset.select": lambda data: data.select("rating >= 4, device in (phone, tablet)"),
    "Dataset.select users": lambda data: data.select(user=data.users["user"][::2]),
    "Dataset.take": lambda data: data.take(np.arange(len(data)) % 2 == 0),
    "Dataset.deduplicate": lambda data: data.deduplicate(),
    "Dataset.k_core": lambda data: data.k_core(10),
    "Dataset.unique": lambda data: data.unique("user", "device"),
    "Dataset.counts": lambda data: data.counts("item"),
    "Dataset.count": lambda data: data.count("user", "item"),
    "Dataset.min, max": lambda data: (data.min("timestamp"), data.max("user")),
    "Dataset.drop": lambda data: data.drop("device"),
    "Dataset.apply": lambda data: data.apply("timestamp", lambda time: time + 1),
    "Dataset.with_kinds": lambda data: data.with_kinds({"age": "category", "device": "tags"}),
    "Dataset.vectors": lambda data: (data.user_vector(USER), data.item_vector(ITEM)),
    "Dataset.matrix": lambda data: data.matrix(),
    "Dataset.fingerprint": lambda data: replace(data).fingerprint(),
    "Dataset.save": lambda data, scratch: data.save(scratch / "copy"),
    "split.temporal": lambda data: splits.temporal(data),
    "split.leave_k_out": lambda data: splits.leave_k_out(data),
    "split.leave_k_out, random": lambda data: splits.leave_k_out(data, 2, last=False),
    "split.global_temporal": lambda data: splits.global_temporal(data),
    "split.random_split": lambda data: splits.random_split(data),
    "split.matrix_split": lambda data: splits.matrix_split(data),
    "split.k_fold": lambda data: list(splits.k_fold(data)),
    "sampler.points": lambda data: PointSampler(data),
    "sampler.points, observed": lambda data: PointSampler(data, threshold=3, negatives="observed"),
    "sampler.points.sample": (lambda made: made.sample(1024), {"made": "sampler.points"}),
    "sampler.lists": lambda data: ListSampler(data, length=5, targets=3),
    "sampler.lists.sample": (lambda made: made.sample(1024), {"made": "sampler.lists"}),
    **{
        f"metric.{name}": lambda lists, metric=metric: metric(lists)
        for name, metric in protocols.RANKING_METRICS.items()
    },
    "metric.from_lists": lambda lists: Rankings.from_lists(
        lists.items.tolist(), lists.items[:, 5:].tolist(), 10
    ),
    "protocol.full": lambda popular, split: protocols.evaluate_ranking(popular, *split),
    "protocol.sampled": lambda popular, split: protocols.evaluate_ranking(
        popular, *split, negatives=99
    ),
    "protocol.next_item": lambda popular, split: protocols.next_item(popular, *split),
    "protocol.predictions": lambda popular, split: protocols.evaluate_predictions(popular, *split),
    "protocol.one_plus_k": lambda popular, split: evaluate_one_plus_k(popular, *split),
    "result.per_user": lambda result: result.per_user,
    "result.summary": lambda result: result.summary(),
    "result.compare": lambda result: result.compare(result, "ndcg@10"),
    **{name: case for model in MODELS.items() for name, case in model_cases(*model).items()},
}
