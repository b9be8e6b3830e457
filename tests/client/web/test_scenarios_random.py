"""Any sequence of calls leaves both clients with one history, having sent the same counts."""

from contextlib import closing

import numpy as np
import pytest
from rig.sites import ALONE, SMALL, Site, items, node

from dares.shared.protocol.update import Update
from dares.shared.times import DAY

__all__ = ["node"]

IDS = [*items(*range(12)), "not-held"]
PAUSES = [0, 1, 40, 1700, 1900, DAY, 8 * DAY, -100]
OPTIONS = {"explore": 0, "daily_updates": 6, "max_passes": 2}


def random_call(rng, now):
    """A function of a client, whose result must be the same for both kinds."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    item, flag, context = pick(*IDS), rng.random() < 0.7, pick(None, None, {"screen": "phone"})
    reaction = {"rating": pick(None, None, 4), "seconds": pick(None, 0, 7, 30), "context": context}
    reaction |= {"clicked": flag, "shown": rng.random() < 0.2}
    # Lists whose order no rounding can change.
    listed = pick({"candidates": [item]}, {"candidates": [item]}, {"by": "newest"})
    earlier = [
        {"item": pick(*IDS), "time": now - pick(*PAUSES), "clicked": rng.random() < 0.5}
        for _ in range(pick(1, 3, 8))
    ]
    limit = pick(None, None, 0, 1)
    calls = [
        (12, lambda c: c.record(item, **reaction)),
        (12, lambda c: [r.item for r in c.recommend(3, context=context, **listed)]),
        (5, lambda c: ((report := c.sync(30, limit=limit))[1:], report.held)),
        (2, lambda c: c.end_visit()),
        (1.5, lambda c: c.hide(item, flag)),
        (1.5, lambda c: setattr(c, "contribute", flag)),
        (1, lambda c: c.import_history(earlier)),
        (0.3, lambda c: c.erase()),
    ]
    weights = np.array([weight for weight, _ in calls])
    return calls[rng.choice(len(calls), p=weights / weights.sum())][1]


def sent(site):
    """Of imported history only the steps: its rewards are those of randomly drawn actions."""
    return [[counters[0], *counters[4:]] for counters in site.counters()]


@pytest.mark.parametrize("seed", range(6))
def test_both_clients_answer_alike(federation, node, seed):
    rules = {"episode_length": 4, "negatives": seed % 2, "passes": 1 + seed // 4, "visit_gap": 1800}
    rules["timed_share"] = seed // 2 % 2  # between these, each device would draw for itself
    running, rng = federation(**SMALL | ALONE | rules), np.random.default_rng(seed)
    with closing(Site(running)) as python, closing(Site(running, node)) as javascript:
        sites = python, javascript
        clients = [site.synced("person", **OPTIONS) for site in sites]
        for step in range(200):
            pause = PAUSES[rng.integers(len(PAUSES))] if rng.random() < 0.25 else 1
            python.now = javascript.now = python.now + pause
            if rng.random() < 0.05:  # as on a new page
                clients = [site.client("person", **OPTIONS) for site in sites]
            call = random_call(rng, python.now)
            assert call(clients[0]) == call(clients[1]), step
            assert clients[0].export() == clients[1].export(), step
        assert sent(python) == sent(javascript)
        assert len(python.uploads) > 5
        counted = sum(counters[4:8] for counters in python.counters())
        assert [*python.counted().values()] == (2 * counted).tolist()

        scores = []
        for client in clients:
            client.sync(limit=0)
            scores.append({r.item: r.score for r in client.recommend(60, shown=False)})
        assert scores[1] == pytest.approx(scores[0], abs=1e-3)


def test_after_months_both_clients_send_the_same_gradient(federation, node):
    exact = {"dropout": 0, "policy_weight": 0, "row_noise": 0, "negatives": 1, "episode_length": 8}
    running, gradients = federation(**SMALL | exact, plain=True, batch_size=5), []
    running.train()
    for runner in None, node:
        with closing(Site(running, runner)) as site:
            client, rng = site.synced(profile={"age": 34}), np.random.default_rng(0)
            site.now, site.share = 2e9, "0"
            for visit in range(9):
                site.now += 8 * DAY
                site.share = "1" if visit == 8 else "0"
                for item in rng.permutation(items(*range(5 if visit == 8 else 60), 99)):
                    site.now += 20
                    context = {"screen": f"screen {rng.integers(2)}"}
                    client.record(
                        str(item), clicked=rng.random() < 0.2 + visit // 8, context=context
                    )
                client.end_visit()
                client.sync(limit=2)
                if visit == 2:
                    client.contribute = False
                    client.contribute = True
            gradients.append([Update.from_bytes(body).payload.gradient for body in site.uploads])
    assert np.shape(gradients)[:2] == (2, 2)
    np.testing.assert_allclose(*gradients, atol=1e-3 * np.abs(gradients).max())
