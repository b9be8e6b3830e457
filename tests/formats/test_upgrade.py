"""A model of release 0.1.0 runs as it is, and a server upgrades it without changing a score."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from rig.bench import Bench
from rig.devices import ITEMS, Forger, forged_steps

import dares
from dares.server.first_start import Pretrained, first_start
from dares.server.learning.learner import Learner
from dares.server.storage.backup import restore, roll_back
from dares.server.storage.recovery import FirstStart
from dares.shared.agents.agent import Agent, Query
from dares.shared.agents.ranker import Ranker
from dares.shared.agents.registry import agent_for
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import ItemTable, item_keys
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Log
from dares.shared.protocol.model import Model
from dares.shared.settings import Settings


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0.1.0.zip"), tmp_path / "released")
    return tmp_path / "released"


@pytest.fixture
def old(bench, released):
    """The release's server, with four updates in its queue, and its keyholder."""
    with closing(Bench(released)) as running:
        running.ahead = json.loads((released / "facts.json").read_text())["time"] - time.time()
        yield running


def scores(model, records=ITEMS, own=None):
    """For people with none, one and several clicks."""
    items = model.placed(ItemTable.build(records, model.card.encoder))
    ranker, nothing = Ranker(agent_for(model.card, own), model, items), np.zeros((9, 0), "f")
    log = Log(np.arange(9) * 2, np.ones(9, bool), 1.8e9 + np.arange(9) ** 4, nothing, nothing[0])
    return np.array(
        [ranker.scores(Query(log.take(slice(n)), 1.9e9, nothing[0])) for n in (0, 1, 9)]
    )


def published(running):
    return Model.from_bytes(running.queue.read("model").body)


def formula(model):
    return model.card.agent_version, bool(model.card.terms.cells)


def assert_it_trains_with_counts(running, item="item-3"):
    before, key = published(running), running.keyholder.keyring.public_key()
    running.forger = Forger(before.card.terms, key, clock=running.now)
    running.send(4, payload=running.forger.honest([item]))
    running.drain()
    after = published(running)
    assert (after.version, after.step) == (before.version + 1, before.step + 1)
    assert after.counts.keys.tolist() == item_keys([item]).tolist()
    assert after.counts.totals[-1] == pytest.approx(4, rel=0.01)
    assert not np.array_equal(after.training, before.training)


def assert_it_is_upgraded_alike(running, records=ITEMS, own=None):
    before = published(running)
    assert not before.card.terms.cells
    running.drain()
    after = published(running)
    assert after.card.terms.cells
    assert (after.version, after.step) == (before.version + 1, before.step)
    assert scores(after, records, own) == pytest.approx(scores(before, records, own), abs=1e-5)


def test_the_upgrade_changes_no_score_and_no_counter(old):
    before = old.checkpoint().learner().model()
    old.drain()
    after = old.checkpoint().learner().model()
    assert old.counts() == {"applied": 4, "other_terms": 4}
    assert forged_steps(old.head().arms) == 4
    assert [(own.step, formula(own)) for own in (before, after)] == [
        (1, (1, False)),
        (1, (3, True)),
    ]
    assert scores(before).std() > 0.01
    assert scores(after) == pytest.approx(scores(before), abs=1e-5)
    old.restart()
    assert_it_trains_with_counts(old)


def test_the_upgrade_keeps_the_optimisers_state(old):
    before = old.checkpoint().learner()
    kept, after = before.optimizer.state, before.upgraded().optimizer.state
    assert all(np.array_equal(kept[n], after[n]) for n in kept.keys() - {"weights", "average"})


def test_a_restored_backup_is_upgraded(bench, released):
    running = bench()
    running.train()
    restore(running.queue, running.archive, released / "server.backup")
    running.restart()
    assert_it_is_upgraded_alike(running)
    assert_it_trains_with_counts(running)


def test_a_rollback_to_a_checkpoint_of_the_release_is_upgraded_again(old):
    first = published(old)
    old.archive.keep(first.version, old.queue.read("checkpoint").body)
    old.drain()
    assert_it_trains_with_counts(old)
    roll_back(old.queue, old.archive, first.version)
    old.restart()
    assert_it_is_upgraded_alike(old)
    assert scores(published(old)) == pytest.approx(scores(first), abs=1e-3)
    assert_it_trains_with_counts(old)


def test_a_running_learner_applies_updates_for_a_rolled_back_model_and_then_upgrades(old):
    first, forger = published(old), old.forger
    old.archive.keep(first.version, old.queue.read("checkpoint").body)
    old.drain()
    roll_back(old.queue, old.archive, first.version)
    assert old.head().terms == forger.terms
    old.train()  # which only finds that the model has changed
    old.drain()
    assert old.counts() == {"applied": 8, "other_terms": 4}
    assert formula(published(old)) == (3, True)


def test_a_server_starts_from_a_run_of_the_release(bench, released):
    run = dares.Dares.load(released / "model")
    past = Pretrained(run.model, run.config, run.catalog, None)
    running = bench(seed=first_start(None, lambda: past, {"batch_size": 4}, {}, {}))
    model = running.checkpoint().learner().model()
    assert (formula(run.model), formula(model)) == ((1, False), (3, True))
    assert scores(model, run.catalog) == pytest.approx(scores(run.model, run.catalog), abs=1e-5)
    assert_it_trains_with_counts(running, "i3")


class Biases(Agent):
    """An agent of one's own, with rows."""

    name, row_tensors = "biases", ("bias",)

    def initial(self, rng):
        return {"bias": rng.random((8, 1), np.float32), "base": np.ones(1, np.float32)}

    def loss(self, weights, items, episodes):
        raise NotImplementedError("forged updates need none")

    def scorer(self, weights, items):
        own = weights["bias"][items.slots, 0] * torch.from_numpy(items.slots >= 0)
        return lambda query: (own + sum(weights[n].sum() for n in weights if n != "bias")).numpy()


class LaterBiases(Biases):
    """Its second formula has replaced a tensor."""

    formula_version, earlier_formulas = 2, (1,)

    def initial(self, rng):
        first = super().initial(rng)
        return self.migrated(first) if self.formula > 1 else first

    def migrated(self, earlier):
        return {"bias": earlier["bias"], "halves": np.repeat(earlier["base"] / 2, 2)}


@pytest.mark.parametrize("agent", [Biases, LaterBiases])
def test_an_own_agent_with_rows_gains_counts(bench, agent, monkeypatch):
    monkeypatch.setattr("dares.shared.agents.registry.BUILT_IN", {"biases": agent})
    settings, encoder = Settings.of(agent=agent, batch_size=4), Encoder(fields=Schema())
    card = Learner(settings, encoder).card
    as_released = card.model_copy(update={"agent_version": 1, "terms": settings.terms(9)})
    learner = Learner(settings, encoder, as_released)
    learner.slots = item_keys([record["item"] for record in ITEMS[-8:]])
    running = bench(seed=FirstStart(lambda: ITEMS, lambda _: learner))
    assert_it_is_upgraded_alike(running)
    assert published(running).card.agent_version == agent.formula_version
    assert_it_trains_with_counts(running)
    assert item_keys(["item-3"]) in published(running).slots
