"""Admission, staleness and batching are one piece, so all that drive it agree."""

import secrets
from contextlib import closing
from functools import partial

import httpx
import numpy as np
import pytest
from rig.devices import ITEMS, TINY, Forger, forged_steps, ticket_of

from dares.server.learning.batching import Admission, Batcher
from dares.server.learning.learner import Learner
from dares.server.storage.recovery import resume
from dares.shared.catalog.schema import Schema
from dares.shared.settings import Settings
from dares.simulator.experiments.loopback import URL, Loopback
from dares.simulator.experiments.race import Race
from dares.simulator.federation.virtual import VirtualFederation
from dares.simulator.settings import SimulatorSettings
from dares.simulator.training import Job
from dares.testing.recommenders import tastes

PLAIN = TINY | {"plain": True}


def started(**settings):
    return Learner.start(Settings.of(**PLAIN | settings), Schema(), ITEMS)


def republish(learner, times):
    """As each change of a setting does, it makes a version without a step."""
    learner.version += times


def test_catalogue_edits_do_not_age_an_update():
    learner = started()
    for _ in range(129):
        learner.follow([{"item": secrets.token_hex(8)}, *ITEMS[1:]])
    assert Admission.of(learner).refusal(Forger(learner.terms).update().label) is None


@pytest.mark.parametrize(("edits", "fresh"), [(128, True), (129, False)])
class TestVersionsWithoutAStepAgeAnUpdate:
    def test_on_the_server(self, federation, edits, fresh):
        running = federation(**PLAIN, catalog=ITEMS)
        running.host.stop()
        with closing(running.storage.open()) as queue:
            working = resume(queue, running.storage.checkpoints, {})
            republish(working.learner, edits)
            assert queue.commit(working.publication({}).commit)
        running.start_server()
        assert (running.status()["version"], running.status()["step"]) == (edits, 0)
        update = Forger(working.learner.terms).update().to_bytes()
        reply = running.request("POST", "/v1/updates", content=update)
        assert reply.status_code == (202 if fresh else 409)

    def test_in_the_closed_loop(self, edits, fresh):
        republish(learner := started(), edits)
        with httpx.Client(transport=Loopback(learner, ITEMS, float)) as http:
            reply = http.post(
                f"{URL}/v1/updates", content=Forger(learner.terms).update().to_bytes()
            )
        assert reply.status_code == (202 if fresh else 409)

    @pytest.mark.parametrize(
        "driver", [VirtualFederation, partial(Race, synchronous=False, dropout=0)]
    )
    def test_in_virtual_time(self, driver, edits, fresh):
        job = Job.start(SimulatorSettings.of(**PLAIN, concurrency=4), tastes())
        federation = driver(job)  # its devices fetch version 0
        republish(job.learner, edits)
        federation._start(0)
        federation._arrive(federation._travelling[0][2])
        assert federation.updates["recomputed"] == (0 if fresh else 1)


def test_an_update_for_a_model_that_never_was_is_refused():
    learner = started()
    forger, admission = Forger(learner.terms), Admission(10, 4, learner.terms, 5, floor=7)
    refusals = {
        (10, 4): None,
        (7, 1): None,
        (11, 4): "is unknown",
        (10, 5): "is unknown",
        (9, 2): "is unknown",
        (6, 4): "is too old",
    }
    assert {at: admission.refusal(forger.update(*at).label) for at in refusals} == refusals
    other = Forger(started(batch_size=8).terms).update(10, 4)
    assert admission.refusal(other.label) == "is under other terms"


@pytest.mark.parametrize("seed", range(10))
def test_every_admitted_update_is_settled_once_oldest_first(seed):
    rng = np.random.default_rng(seed)
    learner = started(batch_size=(size := int(rng.integers(1, 6))), max_staleness=2)
    batcher, forger, payloads, settled = Batcher(learner), Forger(learner.terms), {}, []

    def summed(members):
        return learner.scheme.add(payloads[ticket.label.id] for ticket in members)

    for _ in range(60):
        age = min(learner.version, int(rng.integers(5)))
        update = forger.update(learner.version - age, learner.step - age)
        assert batcher.admit(ticket_of(update)) == (age <= 2)
        if age <= 2:
            payloads[update.label.id] = update.payload
        if rng.random() < 0.4:
            for members, receipt, _ in batcher.settle(summed):
                assert (len(members), receipt.version) == (size, learner.version)
                settled += [ticket.label.id for ticket in members]
            assert len(batcher.waiting) < size
    assert [*settled, *batcher.waiting] == list(payloads)
    assert forged_steps(learner.sums.arms) == len(settled) > 0
