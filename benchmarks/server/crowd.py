"""2,000 devices connected at once to one server process, with Redis and the keyholder.

    python -m benchmarks.server.crowd [--devices 2000] [--episodes 2] [--spread 20]

Prints one JSON object. Every device keeps its own connection open throughout. At a random moment
within `--spread` seconds it fetches the model, uploads a masked update, and waits for its receipt;
then it pauses for up to as long again. `--spread 0` has all of them begin in the same instant.
The devices speak the real protocol with a ready-made gradient, so the machine's time goes to the
server. `latency_ms` is for one request, except `settle`: from acceptance to the receipt.
`bytes_per_episode` is counted at the socket, headers included, with the model gzipped.
"""

import argparse
import asyncio
import json
import random
import resource
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from harness import RedisServer
from rig.devices import forged_steps
from rig.processes import Cluster
from rig.wire import GZIP, Wire, cpu_seconds

from dares.server.first_start import first_start


class Crowd:
    def __init__(self, cluster, server, options):
        self._cluster, self._server, self._options = cluster, server, options
        self._payload, self._rng = cluster.forger.honest(), random.Random(0)
        self.seconds, self.events, self.peak_memory = defaultdict(list), Counter(), 0

    async def run(self):
        wires = [await Wire().connect(self._server.port) for _ in range(self._options.devices)]
        await asyncio.gather(*(wire.ask("GET /healthz") for wire in wires))
        watching = asyncio.create_task(self._watch())
        await asyncio.gather(*map(self._device, wires))
        watching.cancel()
        for wire in wires:
            wire.close()

    async def _watch(self):
        process = psutil.Process(self._server.process.pid)
        while True:
            self.peak_memory = max(self.peak_memory, process.memory_info().rss)
            await asyncio.sleep(0.2)

    async def _device(self, wire):
        for _ in range(self._options.episodes):
            await asyncio.sleep(self._options.spread * self._rng.random())
            up, down = wire.up, wire.down
            await self._episode(wire)
            self.events.update(up=wire.up - up, down=wire.down - down)

    async def _episode(self, wire):
        status = 409
        while status == 409:
            _, headers, _ = await self._timed("model", wire, "GET /v1/model", b"", GZIP)
            version = int(headers["x-dares-version"])  # and its step: only steps make versions here
            update = self._cluster.forger.update(version, version, self._payload)
            name, body = update.label.id, update.to_bytes()
            del update
            status, _, said = await self._timed("upload", wire, "POST /v1/updates", body)
        del body
        started = time.perf_counter()
        while status == 202:
            status, _, said = await wire.ask(f"GET /v1/updates/{name}?wait=30")
        self.seconds["settle"].append(time.perf_counter() - started)
        self.events[json.loads(said).get("state", "lost")] += 1

    async def _timed(self, name, wire, *request):
        while True:
            started = time.perf_counter()
            reply = await wire.ask(*request)
            self.seconds[name].append(time.perf_counter() - started)
            self.events[str(reply[0])] += 1
            if reply[0] != 429:
                return reply
            await asyncio.sleep(1 + self._rng.random())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--catalog", default="news")
    parser.add_argument("--devices", type=int, default=2000)
    parser.add_argument("--episodes", type=int, default=2)
    parser.add_argument("--spread", type=float, default=20)
    options = parser.parse_args()
    if (episodes := options.devices * options.episodes) % 32:
        parser.error("devices times episodes must fill whole batches of 32")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, options.devices + 1000), most))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dares-")))
        redis = RedisServer(folder, "--appendfsync", "always")
        stack.callback(redis.kill)
        seed = first_start(options.catalog, None, {}, {}, {})
        cluster = stack.enter_context(Cluster(folder / "run", redis.url, seed))
        server = cluster.add_server("--rate-limit", 0)
        crowd, started = Crowd(cluster, server, options), time.perf_counter()
        asyncio.run(crowd.run())
        seconds, status = time.perf_counter() - started, cluster.status(server)
        cpu = cpu_seconds({"server": server.process, "redis": redis.process})
    latency = {
        name: {f"p{p}": round(1000 * np.percentile(times, p), 1) for p in (50, 99)}
        for name, times in crowd.seconds.items()
    }
    figures = {
        "seconds": round(seconds, 1),
        "applied": status["applied"],
        "lost": episodes - min(crowd.events["applied"], forged_steps(status["arms"])),
        "told_to_wait": crowd.events["429"],
        "told_to_recompute": crowd.events["409"],
        "latency_ms": latency,
        "bytes_per_episode": {way: crowd.events[way] // episodes for way in ("up", "down")},
        "server_peak_mb": round(crowd.peak_memory / 1e6),
        "cpu_seconds": {name: round(used, 1) for name, used in cpu.items()},
    }
    print(json.dumps(vars(options) | figures))


if __name__ == "__main__":
    main()
