"""What changes of the catalogue cost a trained server, in precision@10 on each user's last fifth.

    python -m benchmarks.shared.catalog_changes DATA [--run FOLDER] [--set KEY=VALUE ...]

The server starts from a run on the rest of the data: a new one, or a saved `Dares` of any release.
It is scored straight after each change, and after further batches of one-click episodes by a real
clock. Those repeat training clicks, so nobody clicks a new item. The last line is JSON.
"""

import argparse
import json
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from dares import Dares, load_dataset
from dares.server.first_start import Pretrained, first_start
from dares.server.storage.checkpoint import Checkpoint
from dares.shared.agents.agent import Query
from dares.shared.agents.ranker import Ranker
from dares.shared.catalog.items import ItemTable
from dares.shared.data.splits import leave_k_out
from dares.shared.episodes import Episode, cut_episodes
from dares.shared.protocol.model import Model
from dares.simulator.population import Population

START, HOUR, YEAR = 1.8e9, 3600, 365 * 86_400
PACES = {"10 s apart": 10, "3 h apart": 3 * HOUR}


class Server:
    """A learner that starts as `dares serve --from-run` does, and the devices of the run."""

    def __init__(self, run, logs, catalog):
        past = Pretrained(run.model, run.config, run.catalog, None)
        self.learner = first_start(None, lambda: past, {}, {}, {}).learner(catalog)
        self.logs, self.now, self.rng = logs, START, np.random.default_rng(0)
        self.push(catalog)

    def push(self, catalog):
        self.learner.follow(catalog)
        self.items = ItemTable.build(catalog, self.learner.card.encoder)

    def roll_back_to(self, checkpoint, catalog):
        version, self.learner = self.learner.version, Checkpoint.from_bytes(checkpoint).learner()
        self.learner.rename(version + 1)
        self.push(catalog)

    def train(self, batches, seconds):
        learner, scheme = self.learner, self.learner.scheme
        sizes = np.array([len(log) for log in self.logs])
        for _ in range(batches):
            self.now += seconds
            users = self.rng.choice(len(sizes), scheme.terms.batch_size, False, sizes / sizes.sum())
            episodes, model = [self._click(self.logs[user]) for user in users], learner.model()
            items = model.placed(self.items)
            gradients, counts = learner.agent.gradients(model.training, items, episodes)
            clicks = [items.keys[episode.clicks] for episode in episodes]
            payloads = scheme.payloads(gradients, scheme.terms.in_arm(counts), self.rng, clicks)
            learner.apply(scheme.add(payloads), [model.label("0" * 32)], self.now)

    def precision(self, wanted):
        agent = self.learner.agent
        model = Model.from_bytes(agent.download(self.learner.model()))
        ranker, hits = Ranker(agent, model, model.placed(self.items)), []
        for user, held in wanted.items():
            log = self.logs[user]
            scores = ranker.scores(Query(log, self.now, log.context[-1]))
            scores[log.items] = -np.inf
            hits.append(np.isin(np.argsort(-scores)[:10], held).mean())
        return float(np.mean(hits))

    def _click(self, log):
        """One of the person's clicks, as if it happened now."""
        log = log.take(slice(self.rng.integers(len(log)) + 1))
        log = replace(log, times=log.times - log.times[-1] + self.now)
        last, rules = np.array([len(log) - 1]), self.learner.card.episodes
        (cut,) = cut_episodes(log.clicked, last, rules, self.rng)
        return Episode(log, cut, int(self.rng.integers(2**63)))


def new_items(catalog, count, rng):
    """Each field is that of a random item, and a title has two of the catalogue's words."""
    words = " ".join(str(record.get("title", "untitled")) for record in catalog).split()
    return [
        {name: catalog[rng.integers(len(catalog))].get(name) for name in catalog[0]}
        | {"item": f"new-{number}", "title": " ".join(rng.choice(words, 2))}
        for number in range(count)
    ]


def changed_servers(run, logs):
    catalog, rng = run.catalog, np.random.default_rng(0)
    added = new_items(catalog, 1000, rng)
    ages = {"just published": np.zeros(1000), "published over a year": YEAR * rng.random(1000)}
    pushes = {
        "no change": [],
        "1,000 more": [catalog + added],
        "a short file, then the right one": [catalog[:20], catalog],
    }
    for name, each in ages.items():
        dated = [item | {"published": START - age} for item, age in zip(added, each, strict=True)]
        pushes[f"1,000 more, {name}"] = [catalog + dated]
    for name, files in pushes.items():
        server = Server(run, logs, catalog)
        for file in files:
            server.push(file)
        yield name, server
    yield "from a run, with 1,000 more", Server(run, logs, catalog + added)

    server = Server(run, logs, catalog)
    kept = Checkpoint.of(server.learner).to_bytes()
    server.push(catalog + added)
    server.train(5, 10)
    server.roll_back_to(kept, catalog + added)
    yield "1,000 more, then a rollback", server


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--run")
    parser.add_argument("--batches", type=int, default=30)
    parser.add_argument("--set", type=lambda pair: pair.split("=", 1), action="append", default=[])
    args, table = parser.parse_args(), {}
    train, test = leave_k_out(load_dataset(args.data), 0.2)
    run = Dares.load(args.run) if args.run else Dares(**dict(args.set)).fit(train)
    people, held = Population.of(train, run.model.card.encoder), test.codes()
    logs = [people.log(user) for user in range(len(people))]
    wanted = {user: held.item[held.user == user] for user in np.unique(held.user).tolist()}
    for pace, seconds in PACES.items():
        for name, server in changed_servers(run, logs):
            row = table.get(name) or table.setdefault(name, {"at once": server.precision(wanted)})
            server.train(args.batches, seconds)
            row[pace] = server.precision(wanted)
    print(pd.DataFrame(table).T.round(4).to_string())
    print(json.dumps(table))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
