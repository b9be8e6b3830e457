"""`Client.recommend(10)` against the bare matrix product and top-10, on one core.

    python -m benchmarks.client.ranking

The client is a real one, synced from a real server, with 50 clicks and 70 skips in its store, and
it stores what it shows. Its model has weights for chance and worth, as a live site's has. The bare
side multiplies a matrix of the same size as the model's item vectors. The catalogues are synthetic.
`ratio` is the bare median time over the client's, at 100,000 items.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import dares
from dares.server.learning.learner import Learner
from dares.shared.catalog.schema import Schema
from dares.shared.settings import Settings
from dares.simulator.federation.live import local_federation

SIZES, CALLS, CLICKS = (10_000, 100_000), 300, 50


def catalog_of(size, rng):
    words = rng.zipf(1.3, (size, 6)) % 20_000
    return [
        {"item": f"i{n}", "title": " ".join(f"w{w}" for w in row), "topic": f"t{n % 30}"}
        for n, row in enumerate(words.tolist())
    ]


def milliseconds(call):
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def measure(size, folder):
    rng = np.random.default_rng(0)
    catalog, fields = catalog_of(size, rng), Schema(item={"title": "text", "topic": "category"})
    learner = Learner.start(Settings.of(plain=True, batch_size=1), fields, catalog)
    tensors = learner.agent.layout.split(learner.optimizer.weights)
    for name in "chance", "depths", "reading":
        tensors[name][:] = rng.normal(0, 0.1, len(tensors[name]))
    store = folder / f"{size}.db"
    with local_federation(learner, catalog) as server:
        client = dares.Client(
            server.url, store, key=server.join_key, plain=True, whole_catalog=True
        )
        figures = {"first_sync_ms": milliseconds(client.sync)}
        client.import_history(f"i{n}" for n in rng.choice(size, CLICKS, replace=False))
        client.sync(wait=60)
        figures["idle_sync_ms"] = milliseconds(client.sync)
        client.close()
    client = dares.Client(server.url, store)
    figures["first_recommend_after_restart_ms"] = milliseconds(client.recommend)
    assert client.recommend(70).fallback is None
    client.end_visit()

    width = learner.agent.layout.shapes["rows"][1]
    vectors, state = rng.random((size, width), np.float32), rng.random(width, np.float32)

    def bare():
        scores = vectors @ state
        best = np.argpartition(scores, -10)[-10:]
        return best[np.argsort(-scores[best])]

    pairs = [(milliseconds(client.recommend), milliseconds(bare)) for _ in range(CALLS)]
    ours, limit = map(statistics.median, zip(*pairs, strict=True))
    return figures | {"width": width, "recommend_ms": ours, "bare_ms": limit}


def main():
    with tempfile.TemporaryDirectory() as folder:
        figures = {str(size): measure(size, Path(folder)) for size in SIZES}
    largest = figures[str(SIZES[-1])]
    print(json.dumps(figures | {"ratio": largest["bare_ms"] / largest["recommend_ms"]}))


if __name__ == "__main__":
    main()
