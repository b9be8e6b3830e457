"""No change of the catalogue costs a trained server over 5% of its precision."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dares import Dares, Dataset
from dares.server.first_start import Pretrained, first_start
from dares.server.storage.backup import roll_back
from dares.server.storage.catalog import CatalogLog
from dares.shared.agents.agent import Query
from dares.shared.agents.ranker import Ranker
from dares.shared.agents.registry import agent_for
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import Cut, Episode
from dares.shared.protocol.model import Model
from dares.simulator.population import Population

PEOPLE, SIZE, TASTES, KNOWN = 400, 200, 5, 16
ADDED = [{"item": f"new-{n}"} for n in range(1000)]


@pytest.fixture(scope="module")
def trained():
    """Each person clicks twenty items of one taste, which only the rows can know."""
    rng, chances = np.random.default_rng(0), 1 / np.arange(4, 4 + SIZE // TASTES)
    drawn = [rng.choice(len(chances), 20, False, chances / chances.sum()) for _ in range(PEOPLE)]
    clicks = rng.permuted(drawn, axis=1) * TASTES + np.arange(PEOPLE)[:, None] % TASTES
    rows = [(f"{u:03}", f"{i:03}") for u, own in enumerate(clicks) for i in own[:KNOWN]]
    data = Dataset.from_pandas(pd.DataFrame(rows, columns=["user", "item"]))
    run = Dares(width=16, units=8, slots=256, batch_size=8).fit(data)
    people = Population.of(data, run.model.card.encoder)
    wanted = [{f"{i:03}" for i in clicks[int(user), KNOWN:]} for user in data.users["user"]]
    return run, [people.log(user) for user in range(PEOPLE)], wanted


class Server:
    """The real trainer and queue, started from the run. Its catalogue begins with the run's."""

    def __init__(self, bench, trained, added=()):
        run, self.logs, self.wanted = trained
        past = Pretrained(run.model, run.config, run.catalog + list(added), None)
        self.bench = bench(seed=first_start(None, lambda: past, {"batch_size": 8}, {}, {}))
        self.catalog, self.log = run.catalog, CatalogLog(self.bench.queue)
        self.rng, self.clicks = np.random.default_rng(0), 0
        self.bench.drain()

    def push(self, records):
        self.log.replace(records, self.model().card.encoder.fields)
        self.bench.drain()

    def model(self):
        return Model.from_bytes(self.bench.queue.read("model").body)

    def ranker(self):
        self.log.refresh()
        model, listed = self.model(), {record["item"]: record for record in self.log.records()}
        records = [listed.pop(record["item"]) for record in self.catalog] + [*listed.values()]
        items = model.placed(ItemTable.build(records, model.card.encoder))
        return Ranker(agent_for(model.card), model, items)

    def train(self, batches=3):
        scheme = self.bench.checkpoint().learner().scheme
        for _ in range(batches):
            ranker, cut = self.ranker(), Cut(np.arange(KNOWN), None, np.arange(0))
            logs = [self.logs[user] for user in self.rng.choice(PEOPLE, 8)]
            live = [Episode(replace(log, times=log.times + time.time()), cut, 0) for log in logs]
            found, counts = ranker.agent.gradients(ranker.model.training, ranker.items, live)
            clicks = [ranker.items.keys[episode.clicks] for episode in live]
            for payload in scheme.payloads(found, scheme.terms.in_arm(counts), self.rng, clicks):
                self.bench.send(payload=payload)
            self.bench.trainer.work()  # after a rollback, this only finds that the model changed
            self.bench.drain()
            assert self.model().step == ranker.model.step + 1

    def precision(self):
        ranker, hits = self.ranker(), 0
        for log, wanted in zip(self.logs, self.wanted, strict=True):
            scores = ranker.scores(Query(log, time.time(), log.context[0]))
            scores[log.items] = -np.inf
            hits += len(wanted & {ranker.items.ids[n] for n in np.argsort(-scores)[:10]})
        return hits / PEOPLE / 10

    def assert_keeps(self, precision):
        assert precision > 0.15  # without rows it is about 0.04
        assert self.precision() > 0.95 * precision
        self.train()
        assert self.precision() > 0.95 * precision


@pytest.mark.parametrize("dated", [False, True], ids=["undated", "just published"])
def test_adding_a_thousand_items(bench, trained, dated):
    server = Server(bench, trained)
    before, model = server.precision(), server.model().to_bytes()
    server.push(
        server.catalog + [item | {"published": time.time()} if dated else item for item in ADDED]
    )
    assert server.model().to_bytes() == model
    server.assert_keeps(before)


def test_pushing_a_short_file_and_then_the_right_one(bench, trained):
    server = Server(bench, trained)
    before = server.precision()
    server.push(server.catalog[:5] + ADDED[:300])
    server.push(server.catalog)
    server.assert_keeps(before)


def test_starting_from_a_run_with_a_larger_catalogue(bench, trained):
    Server(bench, trained, ADDED).assert_keeps(Server(bench, trained).precision())


def test_a_rollback_is_not_undone_by_the_next_batch(bench, trained):
    server = Server(bench, trained)
    before, good, running = server.precision(), server.model(), server.bench
    server.push(ADDED)
    kept = running.archive.checkpoints()[0].path.read_bytes()
    for start in [0, 24] * 20:  # random gradients, and clicks on new items alone
        for first in range(start, start + 24, 3):
            clicks = [item["item"] for item in ADDED[first : first + 3]]
            running.send(payload=running.forger.honest(clicks))
        running.drain()
    server.push(server.catalog + ADDED)
    assert server.precision() < 0.95 * before
    assert server.model().slots.tolist() != good.slots.tolist()
    running.archive.keep(good.version, kept)
    roll_back(running.queue, running.archive, good.version)
    server.assert_keeps(before)
    assert set(good.slots.tolist()) - {0} <= set(server.model().slots.tolist())
