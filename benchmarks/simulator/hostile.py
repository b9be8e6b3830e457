"""What 5% of hostile devices cost in ranking quality.

    python -m benchmarks.simulator.hostile DATA [--seeds 3] [--attacks NAME ...] [--validation]
        [--set KEY=VALUE]

Prints one JSON object: for each attack, NDCG@10 among 100 sampled items and among all, the share of
updates discarded, and `loss`, the share of the honest run's two figures that is gone. Hostile
devices send as many updates as they would if honest. Identities are not signed.

Each user's last click is tested. In a log with publication times, a quarter of the readers train by
the clock for a day, and their clicks in the next half hour are tested, at three times of day.
"""

import argparse
import json
from dataclasses import replace

import numpy as np

from benchmarks.shared.quality import last_click, setting
from dares import Dares, load_dataset
from dares.shared.evaluation.protocols import next_item
from dares.shared.protocol.terms import LONGEST
from dares.shared.protocol.update import Payload
from dares.shared.times import DAY
from dares.simulator.federation.virtual import VirtualFederation


class Attacker:
    """Each attack gives the numbers that it sends, gradient and cells, in place of the honest."""

    def __init__(self, job, rng):
        self.job, self.rng, self.scheme = job, rng, job.learner.scheme
        self.weights, items = job.learner.agent.layout.size, job.items
        # Something that hardly anyone reads, and that is there from the start.
        logs = [*map(job.population.log, range(len(job.population)))]
        clicks = np.bincount(np.concatenate([log.items for log in logs]), minlength=len(items))
        start = np.concatenate([log.times for log in logs]).min()
        early = np.flatnonzero(items.available(start))
        self.target = early[np.lexsort([-items.published[early], clicks[early]])[0]]

    def garbage(self, member, honest):
        """Its proof fails."""
        return self.rng.integers(-(2**30), 2**30, len(honest))

    def noise(self, member, honest):
        """As long as a proof allows."""
        return self.longest(self.rng.standard_normal(len(honest)))

    def reversed(self, member, honest):
        return np.append(-honest[: self.weights], honest[self.weights :])

    def tenfold(self, member, honest):
        """Reversed, too. Its proof fails unless it was short."""
        return np.append(-10 * honest[: self.weights], honest[self.weights :])

    def reversed_longest(self, member, honest):
        return self.longest(np.append(-honest[: self.weights], 0 * honest[self.weights :]))

    def push(self, member, honest):
        """The honest update of one whose last click was on the target."""
        episode, learner = member.episode, self.job.learner
        items = episode.log.items.copy()
        items[episode.cut.events[-1]] = self.target
        forged = replace(episode, log=replace(episode.log, items=items))
        model = learner.model(ranking=False)
        gradients, counts = learner.agent.gradients(
            model.training, model.placed(self.job.items), [forged]
        )
        clicks = [self.job.items.keys[[self.target]]]
        counters = learner.terms.in_arm(counts)
        return self.scheme.payloads(gradients, counters, self.rng, clicks)[0].gradient

    def push_longest(self, member, honest):
        return self.longest(self.push(member, honest))

    def push_counts(self, member, honest):
        """All of its length goes into clicks on the target."""
        nothing, clicks = np.zeros((1, self.weights), "f"), [self.job.items.keys[[self.target]]]
        counters = np.zeros((1, self.scheme.terms.n_counters))
        return self.longest(self.scheme.payloads(nothing, counters, self.rng, clicks)[0].gradient)

    def fill_counts(self, member, honest):
        """A little in every cell."""
        return self.longest(np.arange(len(honest)) >= self.weights)

    def longest(self, numbers):
        length = LONGEST - np.sqrt(len(numbers)) / 2 if self.scheme.masked else self.scheme.bound
        return numbers * (length / max(np.linalg.norm(numbers.astype(float)), 1e-9))


ATTACKS = [name for name in vars(Attacker) if name[0] != "_" and name != "longest"]


def driver_with(attack, share, seed):
    def driver(job):
        rng = np.random.default_rng([seed, 7])
        hostile = rng.permutation(len(job.population)) < round(share * len(job.population))
        attacker, masked = Attacker(job, rng), job.learner.scheme.masked

        def intercept(member, payload):
            if attack == "none" or not hostile[member.device]:
                return payload
            sent = getattr(attacker, attack)(member, payload.gradient.astype(float))
            sent = np.rint(sent).astype(np.int64) if masked else sent.astype(np.float32)
            return Payload(sent, np.zeros_like(payload.counters))

        return VirtualFederation(job, intercept).reports()

    return driver


def splits(data, validation):
    """Training data, test data and settings."""
    if "published" not in data.items.columns:
        train, test = last_click(data)
        yield *(last_click(train) if validation else (train, test)), {}
        return
    codes = data.codes()
    day = (codes.timestamp.max() // DAY - 1 - validation) * DAY
    for hour in (12, 17, 22):
        ahead, own = codes.timestamp - day - 3600 * hour, codes.user % 4 == 0
        past, coming = own & (ahead >= -DAY) & (ahead < 0), own & (ahead >= 0) & (ahead < 1800)
        rows = np.flatnonzero(coming)
        rows = rows[np.argsort(ahead[rows], kind="stable")]
        last = np.zeros_like(coming)
        last[rows[::-1][np.unique(codes.user[rows[::-1]], return_index=True)[1]]] = True
        yield data.take(past), data.take(last), {"order": "time"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--attacks", nargs="+", default=ATTACKS, choices=ATTACKS)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--set", type=setting, action="append", default=[])
    options, result = parser.parse_args(), {}
    parts = [*splits(load_dataset(options.data).deduplicate(), options.validation)]
    for name in ("none", *options.attacks):
        runs = []
        for seed in range(options.seeds):
            for train, test, settings in parts:
                model = Dares(seed=seed, **settings | dict(options.set))
                model.fit(train, driver=driver_with(name, options.share, seed))
                figures, updates = next_item(model, train, test), model.history.updates
                ndcg = [figures["ndcg10_sampled"], figures["ndcg10_full"]]
                runs.append([*ndcg, updates["discarded"] / updates["sent"]])
        *ndcg, discarded = np.mean(runs, 0).round(4).tolist()
        loss = 1 - np.divide(ndcg, result["none"]["ndcg10"] if result else ndcg)
        result[name] = {"ndcg10": ndcg, "discarded": discarded, "loss": loss.round(3).tolist()}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
