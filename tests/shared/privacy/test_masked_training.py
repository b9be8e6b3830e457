"""Learning from masked updates, live and in virtual time."""

import time
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from harness import FIELDS
from rig.desk import vouchers_of
from rig.devices import ITEMS, ticket_of, tiny_seed

import dares
from dares.server.learning.learner import Learner
from dares.server.tickets import VERIFY_SECONDS
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.sparse import SparseRows
from dares.shared.data.news import generate_news
from dares.shared.data.splits import leave_k_out
from dares.shared.errors import SettingsError
from dares.shared.evaluation.one_plus_k import evaluate_one_plus_k
from dares.shared.privacy.consent import Attempt, Consent, expiry
from dares.shared.protocol.keyholder import Offer
from dares.shared.protocol.terms import LONGEST
from dares.shared.protocol.update import Payload, Update
from dares.simulator.federation.virtual import VirtualFederation
from dares.simulator.population import Population
from dares.simulator.settings import Simulation
from dares.simulator.training import Job


def virtual(learner, catalog, histories, intercept=None):
    """Devices with these clicks, and no clock, context or profile."""
    encoder, clicks = learner.card.encoder, np.concatenate(histories)

    def blank(rows, width):
        return SparseRows.from_cells(*np.zeros((3, 0), np.int64), (rows, width))

    people = Population(
        starts=np.cumsum([0, *map(len, histories)]),
        items=clicks,
        clicked=np.ones(len(clicks), bool),
        times=np.zeros(len(clicks)),
        contexts=blank(len(clicks), encoder.context_width),
        profiles=blank(len(histories), encoder.user_width),
    )
    items = ItemTable.build(catalog, encoder)
    return VirtualFederation(Job(learner, catalog, None, items, people, Simulation()), intercept)


def test_an_update_that_is_too_long_is_discarded_alone(bench):
    attacked, spared = bench(), bench()
    attacked.send(payload=attacked.forger.garbage())
    for payload in [spared.forger.honest() for _ in range(4)]:
        for running in (attacked, spared):
            running.send(payload=payload)
            running.drain()
    assert attacked.counts() == {"applied": 4, "bad_proof": 1}
    assert np.array_equal(attacked.weights(), spared.weights())


@pytest.mark.parametrize(("length", "discarded"), [(LONGEST, False), (LONGEST + 1, True)])
def test_virtual_time_holds_updates_to_the_same_bound(bench, length, discarded):
    live, learner = bench(), tiny_seed().learner(ITEMS)
    forged = learner.scheme.add([])
    forged.gradient[0] = length
    live.send(payload=forged)
    live.drain()
    assert live.counts() == {"bad_proof" if discarded else "queued": 1}

    histories = np.random.default_rng(0).integers(len(ITEMS), size=(12, 6))
    run = virtual(learner, ITEMS, histories, lambda own, sent: forged if own.device < 4 else sent)
    applied = {member.device for batch in run.run() for member in batch.members}
    assert applied == set(range(4 * discarded, 12))


def test_a_batch_of_zero_gradients_is_applied(bench):
    bench = bench()
    bench.send(4, payload=Payload(*map(np.zeros_like, bench.forger.honest())))
    bench.drain()
    bench.train()
    assert bench.counts() == {"applied": 8}
    assert np.isfinite(bench.weights()).all()


def test_the_server_discards_only_the_update_with_a_bad_envelope(bench):
    bench = bench()
    good = bench.forger.update()
    bad = Update(good.label, good.payload, good.envelope[::-1], good.proof)
    bench.queue.put(ticket_of(bad), bad.to_bytes())
    bench.train()
    assert bench.counts() == {"applied": 4, "unreadable": 1}


def test_a_backlog_that_takes_many_rounds_to_verify_is_worked_off_without_a_pause(
    bench, monkeypatch
):
    running, clock = bench(), SimpleNamespace(monotonic=count(step=0.6 * VERIFY_SECONDS).__next__)
    for update in [running.forger.update() for _ in range(4)]:
        running.queue.put(ticket_of(update), update.to_bytes())
    monkeypatch.setattr("dares.server.tickets.time", clock)  # a round has time for one
    assert [running.trainer.work() for _ in range(5)] == [True] * 4 + [False]
    assert running.counts() == {"applied": 4}


@pytest.mark.parametrize("batch_size", [4, 65])
def test_masked_and_sealed_the_virtual_updates_give_the_very_same_weights(bench, batch_size):
    seed = tiny_seed(batch_size=batch_size, episode_length=4)
    live, learner = bench(seed=seed), seed.learner(ITEMS)
    consent = Consent(keyholder=live.keyholder.keyring.public_key(), min_batch_size=4)
    histories = np.random.default_rng(0).integers(len(ITEMS), size=(batch_size + 3, 6))
    for batch in virtual(learner, ITEMS, histories).run():
        for member in batch.members:
            secret, expires = member.device.to_bytes(32), expiry(time.time(), live.terms)
            attempt = Attempt(consent, secret, str(member.turn), expires, bytes(32))
            update = learner.scheme.seal(member.payload, member.label, attempt)
            live.queue.put(ticket_of(update), update.to_bytes())
        live.drain()
        assert np.array_equal(live.weights(), learner.optimizer.weights)
    assert live.head().step == learner.step >= 2


def test_real_clients_give_the_virtual_sum_but_for_rounding(federation):
    nothing_random = {"dropout": 0, "negatives": 0, "policy_weight": 0, "row_noise": 0}
    running, bodies = federation(clip=1, **nothing_random), []
    running.http.event_hooks["request"].append(lambda request: bodies.append(request.content))
    histories = np.random.default_rng(0).permutation(60)[:24].reshape(4, 6)
    for history in histories:
        client = running.client(http=running.http)
        client.import_history([running.catalog[n]["item"] for n in history])
        client.sync()
    learner = Learner.start(running.settings, FIELDS, running.catalog)
    (batch,) = virtual(learner, running.catalog, histories).run()

    updates = [Update.from_bytes(body) for body in bodies if body]
    vouchers = vouchers_of(updates, learner.terms, running.keyholder)
    masks = running.keyholder.answer(Offer(terms=learner.terms, vouchers=vouchers)).masks
    total = learner.scheme.unmask(learner.scheme.add(update.payload for update in updates), masks)
    assert np.abs(batch.total.gradient).max() > 100
    assert np.abs(total.gradient - batch.total.gradient).max() <= len(updates)


@pytest.mark.parametrize("devices", [1, 5, 31])
def test_fit_with_too_few_devices_names_the_option(devices):
    rows = [(user, item) for user in range(devices) for item in range(user, user + 50)]
    data = dares.load_dataset(pd.DataFrame(rows, columns=["user", "item"]))
    with pytest.raises(SettingsError, match=f"batch_size=32 needs {32 - devices} more"):
        dares.Dares().fit(data)


def test_the_paper_agent_learns_from_masked_updates():
    train, test = leave_k_out(generate_news(readers=200, articles=80), 0.2)
    models = [
        dares.Dares(agent="paper", passes=3, validation=0, seed=n).fit(train) for n in range(4)
    ]
    assert all(model.model.card.terms.masked for model in models)
    assert np.mean([evaluate_one_plus_k(m, train, test, ks=[10])["auc"] for m in models]) > 0.6


def test_the_paper_agent_trains_masked_on_a_real_server(federation):
    running = federation(agent="paper")
    running.train()
    status = running.status()
    assert (status["privacy"]["masked"], status["applied"], status["step"]) == (True, 4, 1)
