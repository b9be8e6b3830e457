"""`dares replay` at several levels of traffic, made by sampling the readers of one large log.

    python -m benchmarks.simulator.replay PATH [--visits 50 500 5000] [--days 2] [--set KEY=VALUE]
    python -m benchmarks.simulator.replay small-site

A site keeps only the articles that its readers ever clicked, unless `--whole-catalog` is given.
Small sites are pooled, until they have `--pool` visits a day together. Each starts from scratch.
`small-site` is synthetic. The last line printed is every figure, as JSON.
"""

import argparse
import json
import time

import numpy as np
import pandas as pd

from dares.cli.options import pairs
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import load_dataset
from dares.simulator.replay.clicks import ClickLog
from dares.simulator.replay.clock import replay
from dares.simulator.replay.figures import METRICS, RankedClicks
from dares.simulator.replay.settings import ReplaySettings

DAY, START = 86_400, 1_704_067_200


def small_site(seed, days):
    """50 visits a day, 84% of one click; 2.5 articles a day, three years of them, none expiring.

    An article's pull is its appeal times a power of its age. A later click favours the same topic.
    """
    rng = np.random.default_rng(seed)
    count = round(2.5 * (3 * 365 + days))
    published = np.sort(START + DAY * rng.uniform(-3 * 365, days, count)).round()
    appeal, topics = rng.lognormal(0, 0.7, count), rng.integers(8, size=count)
    titles = [
        " ".join(f"t{topic}w{word}" for word in rng.integers(200, size=4))
        + "".join(f" w{word}" for word in rng.zipf(1.3, 4))
        for topic in topics
    ]
    rows, read = [], {}
    for now in np.sort(START + DAY * rng.uniform(0, days, 50 * days)):
        reader = int(rng.integers(len(read))) if read and rng.random() < 0.3 else len(read)
        age = (now - published) / DAY
        pull = appeal * (age >= 0) * (1 + age.clip(0)) ** -1.85
        for _ in range(1 if rng.random() < 0.84 else 1 + rng.geometric(0.6)):
            pull[read.setdefault(reader, [])] = 0
            article = rng.choice(count, p=pull / pull.sum())
            rows.append((reader, article, round(now)))
            read[reader].append(article)
            pull, now = pull * (1 + 2 * (topics == topics[article])), now + rng.lognormal(4, 1)
    items = {"item": range(count), "title": titles, "topic": [f"t{n}" for n in topics]}
    log = pd.DataFrame(rows, columns=["user", "item", "timestamp"])
    return Dataset.from_pandas(log, pd.DataFrame(items | {"published": published}), synthetic=True)


def sampled_sites(data, visits, sites, whole_catalog):
    log = ClickLog.of(data)
    daily = (log.previous < 0).sum() / ((log.times[-1] - log.times[0]) / DAY)
    rows, items = data.to_pandas(), data.items
    readers = rows.user.drop_duplicates().sample(frac=1, random_state=0)
    size = round(len(readers) * min(1, visits / daily))
    for site in range(min(sites, len(readers) // size)):
        own = rows[rows.user.isin(readers.iloc[site * size :][:size])]
        listed = items if whole_catalog else items[items["item"].isin(own["item"])]
        yield Dataset.from_pandas(own, listed, data.users[data.users.user.isin(own.user)])


def measure(sites, settings):
    ranked, runs, seconds = [], [], 0.0
    for data in sites:
        started, log = time.process_time(), ClickLog.of(data)
        runs.append(replay(log, settings))
        ranked.append(RankedClicks.of(log, runs[-1]))
        seconds += time.process_time() - started
    return RankedClicks.pooled(ranked).figures() | {
        "sites": len(runs),
        "clicks": sum(len(run.places) for run in runs),
        "lacking": sum(run.lacking for run in runs),
        "steps": np.mean([run.model.step for run in runs]),
        "updates": pd.DataFrame(run.updates for run in runs).sum().to_dict(),
        "bytes": pd.DataFrame(run.bytes for run in runs).mean().round().to_dict(),
        "cpu_seconds": round(seconds, 1),
    }


def show(title, found):
    parts = {"all": found, "first": found["first_clicks"], "later": found["later_clicks"]}
    parts |= {f"day {day['day']}": day for day in found["days"][:: 1 + len(found["days"]) // 5]}
    table = {
        part: {name: f"{r['hr10']:.3f}/{r['mrr10']:.3f}" for name, r in own["results"].items()}
        for part, own in parts.items()
    }
    print(f"\n{title}: dares {found['verdict']}\n{pd.DataFrame(table).to_string()}")
    for metric in METRICS:
        reference, difference, (low, high) = found["differences"][metric].values()
        share = difference / (found["results"][reference][metric] or np.nan)
        print(f"{metric} {difference:+.3f} ({low:+.3f}, {high:+.3f}), {share:+.1%} of {reference}")
    for name in ("sites", "clicks", "lacking", "steps", "cpu_seconds"):
        print(name, found[name], end="; ")
    print("", found["updates"], found["bytes"], found["variants"], sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a log's path, or small-site")
    parser.add_argument("--visits", type=int, nargs="+", default=[50, 500, 5000], help="a day")
    parser.add_argument("--days", type=int, help="only the log's first; 60 for small-site")
    parser.add_argument("--pool", type=int, default=1000, help="visits a day, of all sites")
    parser.add_argument("--whole-catalog", action="store_true")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    args, found = parser.parse_args(), {}
    settings = ReplaySettings.of(**pairs("--set", args.set))
    if args.data == "small-site":
        sites = (small_site(seed, args.days or 60) for seed in range(3))
        found["small-site"] = measure(sites, settings)
        show("A small site (synthetic)", found["small-site"])
    else:
        data = load_dataset(args.data)
        if args.days:
            data = data.take((times := data.codes().timestamp) < times[0] + args.days * DAY)
        for visits in args.visits:
            sites = sampled_sites(data, visits, -(-args.pool // visits), args.whole_catalog)
            found[visits] = measure(sites, settings)
            show(f"{visits:,} visits a day", found[visits])
    print(json.dumps(found))


if __name__ == "__main__":
    main()
