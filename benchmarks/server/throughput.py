"""Masked updates accepted and applied a second, against an endpoint that only stores them.

    python -m benchmarks.server.throughput [--catalog NAME|PATH] [--fsync always|everysec]

Prints one JSON object. Both sides get the same bodies over the same connections, and a new Redis
with the same settings for each run. The bare side is FastAPI with one XADD. The dares side is
`dares serve` with `dares keyholder`, timed until the last update is in a committed model. `ratio`
is the median of its rate over the bare one. `with_downloads` fetches the whole model before every
upload, gzipped as a client asks for it; the bare side then serves the last of them from memory.
"""

import argparse
import asyncio
import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import RedisServer, eventually, free_port
from rig.processes import Cluster, Process
from rig.wire import GZIP, Wire, cpu_seconds

from dares.server.first_start import first_start
from dares.shared.io.compression import compressed

CONNECTIONS = 64
WARM_UP = 64


def bare(port, url, model):
    import redis.asyncio
    import uvicorn
    from fastapi import FastAPI, Request, Response

    app, store = FastAPI(), redis.asyncio.from_url(url)

    @app.post("/v1/updates")
    async def add(request: Request):
        await store.xadd("updates", {"body": await request.body()})
        return Response(status_code=202)

    @app.get("/v1/model")
    async def download():
        return Response(model)

    uvicorn.run(app, port=port, access_log=False)


async def upload(port, bodies, downloads):
    async def device(wire):
        for body in waiting:
            if downloads:
                assert (await wire.ask("GET /v1/model", header=GZIP))[0] == 200
            status, _, said = await wire.ask("POST /v1/updates", body)
            assert status == 202, said
        wire.close()

    waiting = iter(bodies)
    await asyncio.gather(*[device(await Wire().connect(port)) for _ in range(CONNECTIONS)])


def measure(port, processes, bodies, downloads, finish):
    asyncio.run(upload(port, bodies[:WARM_UP], downloads))
    finish(WARM_UP)
    os.sync()  # so that no run pays for the writes of the one before
    before, started = cpu_seconds(processes), time.perf_counter()
    asyncio.run(upload(port, bodies[WARM_UP:], downloads))
    finish(len(bodies))
    seconds, count = time.perf_counter() - started, len(bodies) - WARM_UP
    used = {name: now - before[name] for name, now in cpu_seconds(processes).items()}
    return {
        "per_second": round(count / seconds, 1),
        "cpu_ms_per_update": {name: round(1000 * cpu / count, 2) for name, cpu in used.items()},
    }


def new_redis(stack, fsync):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dares-")))
    redis = RedisServer(folder, "--appendfsync", fsync)
    stack.callback(redis.kill)
    return folder, redis


def one_round(seed, options, downloads):
    with ExitStack() as stack:
        folder, redis = new_redis(stack, options.fsync)
        cluster = stack.enter_context(Cluster(folder / "run", redis.url, seed))
        server, payload = cluster.add_server("--rate-limit", 0), cluster.forger.honest()
        count = WARM_UP + options.batches * cluster.terms.batch_size
        bodies = [cluster.forger.update(payload=payload).to_bytes() for _ in range(count)]
        parts = {"server": server, "redis": redis, "keyholder": cluster.keyholder}
        processes = {name: part.process for name, part in parts.items()}
        ours = measure(
            server.port, processes, bodies, downloads, lambda n: cluster.applied(server, n)
        )
        model = compressed(cluster.request(server, "GET", "/v1/model").content, text=False)
    with ExitStack() as stack:
        (folder, redis), port = new_redis(stack, options.fsync), free_port()
        peer = Process(folder / "log", port, redis.url, model, target=bare)
        stack.callback(peer.kill)
        eventually(lambda: "running on" in peer.log.read_text())
        processes = {"server": peer.process, "redis": redis.process}
        theirs = measure(port, processes, bodies, downloads, lambda _: None)
    ratio = round(ours["per_second"] / theirs["per_second"], 3)
    sizes = {"update_bytes": len(bodies[0]), "model_bytes": len(model)}
    return sizes | {"dares": ours, "bare": theirs, "ratio": ratio}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--catalog", default="news")
    parser.add_argument("--fsync", default="always", choices=["always", "everysec"])
    parser.add_argument("--batches", type=int, default=32, help="of 32 updates, in each run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    seed = first_start(options.catalog, None, {}, {}, {})

    def median(downloads, rounds):
        runs = [one_round(seed, options, downloads) for _ in range(rounds)]
        ratios = [run["ratio"] for run in runs]
        return runs[ratios.index(statistics.median_low(ratios))] | {"ratios": ratios}

    result = {"catalog": options.catalog, "fsync": options.fsync} | median(False, options.rounds)
    print(json.dumps(result | {"with_downloads": median(True, 1)}))


if __name__ == "__main__":
    main()
