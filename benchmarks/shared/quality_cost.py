"""Sizes and CPU times on one device, with a large synthetic catalogue.

python -m benchmarks.shared.quality_cost [--items 100000]
"""

import argparse
import json
import time

import numpy as np
import torch

from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Query
from dares.shared.agents.ranker import Ranker
from dares.shared.catalog.items import ItemTable
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Episode, Log, cut_episodes
from dares.shared.privacy.scheme import update_bytes
from dares.shared.settings import Settings

NOW, YEAR, CLICKS = 1.7e9, 365 * 86_400, 200


def synthetic_catalog(size, rng):
    words = rng.zipf(1.2, (size, 8)) % 50_000
    return [
        {
            "item": str(item),
            "title": " ".join(f"w{word}" for word in words[item]),
            "section": f"section {item % 30}",
            "published": NOW - YEAR * item / size,
        }
        for item in range(size)
    ]


def milliseconds(work, repeats=30):
    """CPU time of the first call, which fills caches, and the median of the rest."""
    times = []
    for _ in range(1 + repeats):
        started = time.process_time()
        work()
        times.append(1000 * (time.process_time() - started))
    return {"first": round(times[0], 2), "median": round(float(np.median(times[1:])), 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=100_000)
    size, rng = parser.parse_args().items, np.random.default_rng(0)
    torch.set_num_threads(1)
    catalog = synthetic_catalog(size, rng)
    fields = Schema(item={"title": "text", "section": "category"})
    learner = Learner.start(Settings.of(news=False), fields, catalog)
    agent, model, terms = learner.agent, learner.model(), learner.terms
    items = ItemTable.build(catalog, learner.card.encoder).with_slots(model.slots)
    nothing = np.zeros((CLICKS, 0), np.float32)
    times = NOW + 60.0 * np.arange(CLICKS)
    log = Log(rng.choice(size, CLICKS), np.ones(CLICKS, bool), times, nothing, nothing[0])
    cut = cut_episodes(log.clicked, np.arange(CLICKS), learner.card.episodes, rng)[-2]

    def episode():
        gradients, counts = agent.gradients(model.training, items, [Episode(log, cut, 0)])
        learner.scheme.payloads(gradients, terms.in_arm(counts), rng)

    figures = {
        "options": {"width": agent.options.width, "slots": agent.capacity},
        "update_bytes": update_bytes(terms, model.label("0" * 32)),
        "model_bytes": len(agent.download(model)),
        "episode_ms": milliseconds(episode),
    }
    ranker, query = Ranker(agent, model, items), Query(log, times[-1], nothing[0])
    print(json.dumps(figures | {"scoring_ms": milliseconds(lambda: ranker.scores(query))}))


if __name__ == "__main__":
    main()
