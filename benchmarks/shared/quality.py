"""The sequence agent's ranking quality, beside references, under five protocols.

    python -m benchmarks.shared.quality next|ctr|time|cold|personalize DATA [--seeds 3]
        [--validation]
                                 [--set KEY=VALUE ...]

docs/sequence.md describes the protocols. The last line printed is the table as JSON.
"""

import argparse
import json
import time

import numpy as np
import pandas as pd

from dares import Dares, load_dataset
from dares.shared.data.splits import global_temporal, leave_k_out, temporal
from dares.shared.evaluation.metrics import auc
from dares.shared.evaluation.one_plus_k import one_plus_k
from dares.shared.evaluation.protocols import next_item
from dares.shared.times import DAY
from dares.simulator.toolkit.baselines import Popularity
from dares.simulator.toolkit.ease import EASE

MAX_USERS = 3000


def last_click(data):
    return leave_k_out(data, 1, min_interactions=5)


def last_week(data):
    return global_temporal(data, at=data.codes().timestamp.max() - 7 * DAY)


def fitted(train, args, **settings):
    """A federation for each seed, with the CPU seconds that it took."""
    for seed in range(args.seeds):
        started = time.process_time()
        model = Dares(seed=seed, **settings | dict(args.set)).fit(train)
        yield model, {"cpu_seconds": time.process_time() - started}


def beside_references(measure, train, args):
    yield "popularity", measure(Popularity().fit(train))
    yield "ease_recent", measure(EASE(decay=0.9).fit(train))
    for model, cost in fitted(train, args):
        yield "dares", measure(model) | cost


def next_click(train, test, args):
    return beside_references(lambda m: next_item(m, train, test, max_users=MAX_USERS), train, args)


def click_through(train, test, args):
    return beside_references(lambda m: one_plus_k(m, train, test, ks=[50]), train, args)


class RecentPopularity(Popularity):
    """Clicks in the last `days`; older ones only break ties."""

    def __init__(self, days):
        self.days = days

    def _fit(self, data):
        codes = data.codes()
        recent = codes.timestamp > codes.timestamp.max() - self.days * DAY
        self.counts = np.bincount(codes.item, recent + 1e-6, len(data.items))


def global_time(train, test, args):
    """Each user's first click after the cut. Devices train in the order of the log's clock."""
    first = test.take(~pd.Series(test.codes().user).duplicated().to_numpy())

    def measure(model):
        return next_item(model, train, first)

    yield "popularity", measure(Popularity().fit(train))
    for days in (1, 3, 7, 14, 30):
        yield f"popularity, last {days} days", measure(RecentPopularity(days).fit(train))
    for model, cost in fitted(train, args, order="time"):
        model.now = train.codes().timestamp.max()
        yield "dares", measure(model) | cost


def cold_items(train, test, args):
    """`test` holds every click on a tenth of the items. They stay in the catalogue."""
    clicks = test.to_pandas()
    cold = clicks["item"].unique()

    def measure(model):
        areas = []
        for user, own in clicks.groupby("user", observed=True)["item"]:
            scores, clicked = model.predict(user, cold), np.isin(cold, own)
            if not clicked.all():
                areas.append(auc(scores[clicked], scores[~clicked]))
        return {"auc": np.mean(areas)}

    for agent in ("paper", "sequence"):
        for model, cost in fitted(train, args, agent=agent):
            yield agent, measure(model) | cost


def withhold_items(data, seed=0):
    items = data.codes().item
    clicked = np.unique(items)
    cold = np.isin(items, np.random.default_rng(seed).choice(clicked, len(clicked) // 10, False))
    return data.take(~cold), data.take(cold)


def personalization(train, test, args):
    """The same trained model, ranking with and without the device's own tuning."""
    for model, _ in fitted(train, args):
        for name, own in (("shared", False), ("personalised", True)):
            model.config = type(model.config).of(**dict(args.set), personalize=own)
            yield name, next_item(model, train, test, max_users=MAX_USERS)


PROTOCOLS = {
    "next": (last_click, next_click),
    "ctr": (temporal, click_through),
    "time": (last_week, global_time),
    "cold": (withhold_items, cold_items),
    "personalize": (last_click, personalization),
}


def setting(text):
    key, value = text.split("=", 1)
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:
        return key, value


def report(rows):
    """Print the mean of the rows that share a name."""
    names, figures = zip(*rows, strict=True)
    table = pd.DataFrame(figures, names).groupby(level=0, sort=False).mean()
    print(table.round(3).to_string())
    print(table.to_json(orient="index", double_precision=4))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("protocol", choices=PROTOCOLS)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--validation", action="store_true", help="split the training part again")
    parser.add_argument("--set", type=setting, action="append", default=[])
    args = parser.parse_args()
    split, run = PROTOCOLS[args.protocol]
    train, test = split(load_dataset(args.data).deduplicate())
    report(run(*(split(train) if args.validation else (train, test)), args))


if __name__ == "__main__":
    main()
