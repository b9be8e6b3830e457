"""Giving a running federation something to show: chosen counters and clicks, and a feed."""

import time

import numpy as np
from harness import eventually

from dares.server.storage.feeds import POLLING, Polling
from dares.server.storage.queue import Commit
from dares.shared.protocol.status import FeedStatus
from dares.shared.protocol.terms import Terms
from dares.shared.trials import GROUPS
from rig.devices import TINY, Forger

TRIAL = TINY | {"arms": {"agent": 0.5, "most_read": 0.5}}


def forger_for(running):
    return Forger(Terms(**running.request("GET", "/v1/card").json()["terms"]), running.public_key)


def send(running, forger, payloads):
    """Returns once all are settled, so they must fill whole batches."""
    status = running.status()
    for payload in payloads:
        update = forger.update(status["version"], status["step"], payload)
        assert running.request("POST", "/v1/updates", content=update.to_bytes()).is_success
    eventually(lambda: not running.status()["queued"])


def send_garbage(running, batches):
    forger = forger_for(running)
    send(running, forger, [forger.garbage() for _ in range(4 * batches)])


def send_clicks(running, clicks):
    """One update for each click on each item."""
    forger = forger_for(running)
    send(running, forger, [forger.honest([item]) for item, n in clicks.items() for _ in range(n)])


def send_trial(running, **arms):
    """Two updates from each group of each arm, each with the arm's pair of shown and clicked."""
    forger, payloads = forger_for(running), []
    for arm, (shown, clicked) in arms.items():
        for group in [*range(GROUPS)] * 2:
            counters = forger.terms.in_arm(np.array([[1, 0, shown, clicked]]), arm, group)
            payloads.append(forger.honest())
            payloads[-1].counters[:] = counters[0]
    send(running, forger, payloads)


def overwrite(queue, name, document):
    body = document.model_dump_json().encode()
    eventually(lambda: queue.commit(Commit(name, queue.read(name).revision, {name: body})))


def set_feed(running, **state):
    known = {"source": "https://feeds.example.org/rss", "checked_at": time.time(), "items": 40}
    overwrite(running.queue, POLLING, Polling(status=FeedStatus(**known | state)))
