"""What staleness, and not knowing the length of the run, cost the sequence agent.

    python -m benchmarks.simulator.asynchrony DATA --concurrency 32 128 [--horizon] [--seeds 3]
    python -m benchmarks.simulator.asynchrony --readers 40000 --concurrency 32 1000

With 32 devices in flight, one batch, no gradient is stale. `--readers` generates synthetic news.
`--horizon` adds a run that knows its length, and lowers its rate to zero over the second half.
"""

import argparse

import numpy as np

from benchmarks.shared.quality import MAX_USERS, last_click, report, setting
from dares import Dares, load_dataset
from dares.shared.data.news import generate_news
from dares.shared.evaluation.protocols import next_item
from dares.simulator.federation.virtual import VirtualFederation
from dares.simulator.training import Progress


def measure(train, test, settings, *, horizon=False):
    figures = {}

    def driver(job):
        learner, rules = job.learner, job.learner.optimizer.settings
        federation = VirtualFederation(job)
        planned, updates = len(federation.turns), federation.updates
        applied, staleness = np.zeros(len(job.population)), []
        for batch in federation.run():
            applied[[member.device for member in batch.members]] += 1
            staleness += [batch.model.step - member.label.step for member in batch.members]
            if horizon:
                rate = rules.learning_rate * min(1, 2 * (1 - updates["applied"] / planned))
                learner.optimizer.settings = rules.model_copy(update={"learning_rate": rate})
        slowest = federation.slowness >= np.quantile(federation.slowness, 0.9)
        figures.update(
            steps=learner.step,
            staleness=np.mean(staleness),
            wasted=(updates["recomputed"] + updates["discarded"]) / planned,
            slowest_applied=applied[slowest].sum() / slowest[federation.turns].sum(),
        )
        yield Progress(planned, updates, learner.sums.arms, learner.model)

    model = Dares(**settings | ({"anneal": 0} if horizon else {})).fit(train, driver=driver)
    return next_item(model, train, test, max_users=MAX_USERS) | figures


def runs(train, test, args):
    for seed in range(args.seeds):
        settings = {"seed": seed} | dict(args.set)
        for devices in args.concurrency:
            yield f"{devices} in flight", measure(train, test, settings | {"concurrency": devices})
        if args.horizon:
            yield "known length", measure(train, test, settings, horizon=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("data", nargs="?")
    source.add_argument("--readers", type=int)
    parser.add_argument("--concurrency", type=int, nargs="*", default=[32, 128])
    parser.add_argument("--horizon", action="store_true")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--validation", action="store_true", help="split the training part again")
    parser.add_argument("--set", type=setting, action="append", default=[])
    args = parser.parse_args()
    data = load_dataset(args.data) if args.data else generate_news(readers=args.readers)
    train, test = last_click(data.deduplicate())
    report(runs(*(last_click(train) if args.validation else (train, test)), args))


if __name__ == "__main__":
    main()
