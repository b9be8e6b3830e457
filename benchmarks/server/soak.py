"""Memory and disk over a million updates to a tiny model.

    python -m benchmarks.server.soak [--updates 1000000] [--queue redis|sqlite] [--plain] [--http]

Prints one JSON object, with peak megabytes in each tenth of the run. `growth_mb` is the most that
any peak rose from the first half to the second. Receipts fill up over the first 200,000 updates.

The queue, the learner and the keyholder are the real ones, in this process, and every update is
from a new device. Their clock runs at 100 updates a second and envelopes last ten minutes, so that
records expire as they do over days. With `--http` the updates go to real processes instead, on the
real clock, and envelopes last ten seconds.
"""

import argparse
import asyncio
import json
import os
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
from harness import RedisServer
from rig.bench import Bench
from rig.devices import forged_steps
from rig.processes import Cluster
from rig.wire import Wire

ROUND = 250  # updates
BATCH = 50
POINTS = 10


def in_process(stack, folder, redis_url, plain):
    settings = {"plain": plain, "batch_size": BATCH, "lifetime": 600}
    bench = stack.enter_context(closing(Bench(folder, redis_url, **settings)))
    payload = bench.forger.honest()

    def send():
        bench.ahead += ROUND / 100
        bench.send(ROUND, payload=payload)
        bench.drain()
        return forged_steps(bench.head().arms)

    return send, {"server": os.getpid()}


def over_http(stack, folder, redis_url, plain):
    cluster = stack.enter_context(
        Cluster(folder, redis_url, plain=plain, batch_size=BATCH, lifetime=10)
    )
    server, payload = cluster.add_server("--rate-limit", 0), cluster.forger.honest()

    async def upload(status):
        async def device():
            with closing(await Wire().connect(server.port)) as wire:
                for _ in range(ROUND // BATCH):
                    update = cluster.forger.update(status["version"], status["step"], payload)
                    await wire.ask("POST /v1/updates?wait=30", update.to_bytes())

        await asyncio.gather(*(device() for _ in range(BATCH)))

    def send():
        asyncio.run(upload(cluster.status(server)))
        return forged_steps(cluster.status(server)["arms"])

    parts = {"server": server, "keyholder": cluster.keyholder}
    return send, {name: part.process.pid for name, part in parts.items() if part}


def sizes(folder, processes):
    found = {
        f"{name}_memory": psutil.Process(pid).memory_info().rss for name, pid in processes.items()
    }
    for name in ("server", "keyholder", "redis"):
        files = (Path(root, n) for root, _, names in os.walk(folder / name) for n in names)
        found[f"{name}_disk"] = sum(map(size_of, files))
    return {name: size / 1e6 for name, size in found.items() if size}


def size_of(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:  # Redis has just compacted its log
        return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--updates", type=int, default=1_000_000)
    parser.add_argument("--queue", default="redis", choices=["redis", "sqlite"])
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--http", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dares-soak-")))
        url, watched, peaks = None, {}, {}
        if options.queue == "redis":
            (folder / "redis").mkdir()
            redis = RedisServer(folder / "redis")
            stack.callback(redis.kill)
            url, watched = redis.url, {"redis": redis.process.pid}
        start = over_http if options.http else in_process
        send, processes = start(stack, folder, url, options.plain)
        for point in range(POINTS):
            for _ in range(options.updates // ROUND // POINTS):
                applied = send()
                for name, size in sizes(folder, processes | watched).items():
                    series = peaks.setdefault(name, [0.0] * POINTS)
                    series[point] = max(series[point], round(size, 1))
    half = POINTS // 2
    growth = max(max(series[half:]) - max(series[:half]) for series in peaks.values())
    print(
        json.dumps(
            vars(options) | {"applied": applied, "peak_mb": peaks, "growth_mb": round(growth, 1)}
        )
    )


if __name__ == "__main__":
    main()
