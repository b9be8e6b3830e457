"""A federation under load whose processes are killed, and the proof that it lost nothing.

Every upload is saved before it is sent. Afterwards a fresh learner steps through the batches that
the receipts name, at the times that the servers noted, and must arrive at the stored weights and
counts bit for bit.
"""

import hashlib
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import count

import httpx
import numpy as np
from harness import JOIN, RedisServer, eventually

import dares
from dares.server.keyholder.keyring import Keyring
from dares.server.learning.learner import Learner
from dares.server.storage.checkpoint import Checkpoint
from dares.server.storage.head import CHECKPOINT
from dares.shared.errors import ServiceError
from dares.shared.io.files import write_private
from dares.shared.privacy.envelope import unseal
from dares.shared.privacy.pine import PUBLIC_BYTES
from dares.shared.protocol.model import read_header
from dares.shared.protocol.update import Update
from rig.devices import ITEMS, Forger
from rig.processes import Cluster, Process, command_line

PEOPLE = 6


def save(folder, body):
    write_private(folder / "uploads" / Update.from_bytes(body).label.id, body)


def serve(folder, *arguments):
    """The real server, which notes the time of each step before it commits."""
    apply = Learner.apply

    def noted(learner, total, members, now):
        with (folder / "steps").open("a") as steps:
            steps.write(f"{learner.version + 1} {now!r}\n")
        return apply(learner, total, members, now)

    Learner.apply = noted
    command_line(*arguments)


def people(folder, url, public_key):
    """Real clients that click and sync for ever. Each click is noted once `record` has returned."""

    def witness(request):
        if request.content:
            save(folder, request.content)

    http = httpx.Client(verify=False, trust_env=False, event_hooks={"request": [witness]})
    options = {"key": JOIN, "keyholder": public_key, "min_batch_size": 2, "http": http}
    options |= {"daily_updates": None, "daily_bytes": None}
    clients = [dares.Client(url, folder / f"person-{n}.db", **options) for n in range(PEOPLE)]
    with (folder / "clicks").open("a", buffering=1) as clicks:
        for turn in count():
            client = clients[person := turn % PEOPLE]
            with suppress(ServiceError):
                if client.sync(limit=1).waiting:
                    continue
            for item in random.sample(ITEMS, 4):
                client.record(item["item"])
                clicks.write(f"{person} {item['item']}\n")
            client.end_visit()
            time.sleep(0.02)


class Load:
    """Forged devices. They retry through any server, and send some updates twice on purpose."""

    def __init__(self, cluster):
        self._cluster, self._lock = cluster, threading.Lock()
        self.stopping, self.retries = False, 0
        self.acknowledged, self.models, self.receipts = set(), {}, {}

    def run(self, seed):
        rng, latest = random.Random(seed), 0
        forger = Forger(self._cluster.terms, self._cluster.public_key, seed)
        while not self.stopping:
            model = self._ask(rng, "GET", "/v1/model").content
            header, digest = read_header(model), hashlib.sha256(model).digest()
            assert header.version >= latest, "the version went back"
            assert self.models.setdefault(header.version, digest) == digest, "one name, two models"
            latest = header.version
            update = forger.update(header.version, header.step, model=digest)
            name, body = update.label.id, update.to_bytes()
            save(self._cluster.folder, body)
            for wait in [0] if rng.random() < 0.7 else [0, 0.1]:
                reply = self._ask(rng, "POST", f"/v1/updates?wait={wait}", content=body)
                if reply.status_code == 409:
                    assert name not in self.acknowledged, "an accepted update was forgotten"
                    break
                self.acknowledged.add(name)
                if reply.status_code == 200:
                    assert self.receipts.setdefault(name, reply.json()) == reply.json()
            time.sleep(0.02)

    def _ask(self, rng, method, path, **options):
        def answered():
            with suppress(httpx.TransportError):
                server = rng.choice(self._cluster.servers)
                reply = self._cluster.request(server, method, path, JOIN, **options)
                assert reply.status_code in (200, 202, 409, 503), reply.text
                if reply.status_code != 503:
                    return reply
            with self._lock:
                self.retries += 1

        return eventually(answered, 120)


def storm(folder, kills, seed, *, redis):
    """Raises AssertionError if a promise is broken, and otherwise gives the run's figures."""
    rng, killed = random.Random(seed), Counter()
    with ExitStack() as stack:
        victims = {}
        if redis:
            victims["redis"] = RedisServer(folder, "--appendfsync", "always")
            stack.callback(victims["redis"].kill)
        cluster = stack.enter_context(Cluster(folder, victims["redis"].url if redis else None))
        for number in range(2 if redis else 1):
            victims[f"server {number}"] = first = cluster.add_server(
                "--rate-limit", 0, target=partial(serve, folder)
            )
        arguments = folder / "people.log", folder, first.url, cluster.public_key
        victims["clients"] = cluster.own(Process(*arguments, target=people))
        victims["keyholder"] = cluster.keyholder

        load, pool = Load(cluster), stack.enter_context(ThreadPoolExecutor())
        stack.callback(setattr, load, "stopping", True)
        running = [pool.submit(load.run, 10 * seed + n) for n in range(3)]

        def progress():
            before, deadline = cluster.status(first)["applied"], time.monotonic() + 120
            while cluster.status(first)["applied"] == before:
                for thread in running:
                    assert not thread.done() or thread.result()
                assert time.monotonic() < deadline, "training did not recover"
                time.sleep(0.05)

        eventually((folder / "clicks").exists)
        order = []
        while len(order) < kills:  # everyone has a turn before anyone has another
            order += rng.sample(sorted(victims), len(victims))
        for name in order[:kills]:
            if rng.random() < 0.8:  # otherwise the blow falls during the recovery from the last
                progress()
            time.sleep(0.3 * rng.random())
            assert name == "redis" or victims[name].process.is_alive(), victims[
                name
            ].log.read_text()
            victims[name].kill()
            killed[name.split()[0]] += 1
            time.sleep(0.1 * rng.random())
            victims[name].start()
            if name.startswith("server"):  # one that finds Redis away as it starts would exit
                victims[name].announced()
        progress()
        load.stopping = True
        victims["clients"].kill()
        for thread in running:
            thread.result()
        eventually(lambda: cluster.status(first)["need"])
        status = cluster.status(first)
        assert all(server.stop() == 0 for server in cluster.servers)
        figures = _audit(cluster, load)
        _check_histories(folder, first.url)
        assert not status["notices"], status["notices"]
        return {"kills": dict(killed), "retried_requests": load.retries} | figures


def _audit(cluster, load):
    terms, learner = cluster.terms, cluster.first
    paths = (cluster.folder / "uploads").glob("[0-9a-f]*")
    updates = {path.name: Update.from_bytes(path.read_bytes()) for path in paths}
    with closing(cluster.storage.open()) as queue:
        found = zip(updates, queue.receipts(list(updates)), strict=True)
        receipts = {name: receipt for name, receipt in found if receipt}
        counts, stored = queue.counts(), Checkpoint.from_bytes(queue.read(CHECKPOINT).body)
    assert load.acknowledged <= receipts.keys(), "an accepted update was lost"
    assert all(receipts[name].model_dump() == told for name, told in load.receipts.items())
    states = Counter(receipt.state for receipt in receipts.values())
    assert len(receipts) == counts["accepted"]
    assert (states["applied"], states["queued"]) == (counts["applied"], counts["queued"])

    batches, tags = defaultdict(list), set()
    for name, receipt in receipts.items():
        if receipt.state == "applied":
            batches[receipt.version].append(updates[name])
    keys = Keyring(cluster.folder / "keyholder").private_keys()
    times = dict(
        map(str.split, (cluster.folder / "steps").read_text().splitlines())
    )  # the last try
    for version, members in sorted(batches.items()):
        claims = [unseal(m.envelope, m.label.id, m.proof[-PUBLIC_BYTES:], keys)[0] for m in members]
        assert len({claim.pseudonym for claim in claims}) == len(claims) == terms.batch_size
        tags.update(claim.tag for claim in claims)
        masks = learner.scheme.masks((claim.seed for claim in claims), b"")
        total = learner.scheme.unmask(learner.scheme.add(m.payload for m in members), masks)
        labels = [member.label for member in members]
        assert learner.apply(total, labels, float(times[str(version)])).version == version
    assert len(tags) == states["applied"], "an episode was applied twice"
    replayed = Checkpoint.of(learner)
    assert replayed.facts == stored.facts
    assert all(np.array_equal(array, stored.arrays[n]) for n, array in replayed.arrays.items())
    return {
        "accepted": counts["accepted"],
        "from_real_clients": len(receipts.keys() - load.acknowledged),
        **{state: states[state] for state in ("applied", "discarded", "queued")},
        "versions": learner.version,
    }


def _check_histories(folder, url):
    noted = Counter((folder / "clicks").read_text().splitlines())
    kept = Counter()
    for person in range(PEOPLE):
        with dares.Client(url, folder / f"person-{person}.db") as client:
            kept.update(f"{person} {event['item']}" for event in client.export()["events"])
    assert noted <= kept, "a killed client lost history"
