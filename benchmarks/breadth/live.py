"""Every route, every `Client` call and the operator's commands, on a small and a large input.

    python -m benchmarks.breadth.live [routes] [client] [commands] [--size small|large]

The small input has 1,000 items and 20 events of history, and the large one 100,000 and 20,000.
Both are synthetic, with a title, a topic, tags, a price, a link and a publication time. The
services are real processes with the default settings and the SQLite queue, and a command's time
includes starting Python. Each figure is the median, in milliseconds, of as many calls as fit in
half a second. The last line printed is the table as JSON.
"""

import argparse
import hashlib
import itertools
import json
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from harness import ADMIN, TOKEN, eventually, run_dares
from rig.desk import vouchers_of
from rig.devices import Forger
from rig.processes import KEYS

from dares.client.client import Client
from dares.server.keyholder.remote import RemoteKeyholder
from dares.shared.io.connection import Connection
from dares.shared.protocol.keyholder import Offer
from dares.shared.protocol.model import read_header
from dares.shared.protocol.terms import Terms
from dares.simulator.federation.processes import Child

SIZES = {"small": (1000, 20), "large": (100_000, 20_000)}
SECONDS, MOST_CALLS = 0.5, 60
FLEET, CLICKS = 64, 20  # devices of `dares devices` and `dares up`, and the clicks of each


def timed(call, prepare=tuple, once=False):
    """`prepare` gives the arguments of each call, and is not timed."""
    times = []
    while not times or not (once or sum(times) > SECONDS or len(times) == MOST_CALLS):
        arguments, started = prepare(), time.perf_counter()
        call(*arguments)
        times.append(time.perf_counter() - started)
    return round(1000 * statistics.median(times), 2)


class Site(ExitStack):
    """A shop's files, its keyholder and its server."""

    def __init__(self, items, events):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="dares-")))
        rng, self.now = np.random.default_rng(items), time.time()
        syllables = rng.choice([c + v for c in "bdfgklmnprstv" for v in "aeiou"], (30_000, 3))
        words = np.array(["".join(parts) for parts in syllables])
        titles = words[rng.zipf(1.2, (items, 8)) % len(words)].tolist()
        table = {
            "item": [f"sku-{n}" for n in range(items)],
            "title": [" ".join(title).capitalize() for title in titles],
            "topic": rng.choice(words[:40], items),
            "tags": ["|".join(tags) for tags in rng.choice(words[:300], (items, 3)).tolist()],
            "price": rng.lognormal(3, 1, items).round(2),
            "link": [f"https://shop.example/{n}" for n in range(items)],
            "published": (self.now - rng.uniform(1e3, 3e7, items)).round(),
        }
        self.ids, self.records = table["item"], pd.DataFrame(table).to_dict("records")
        self.history = [
            {"item": self.ids[n], "time": self.now - 300 * (events - age), "clicked": age % 4 < 3}
            for age, n in enumerate(rng.integers(items, size=events).tolist())
        ]
        pd.DataFrame(table).to_csv(self.folder / "items.csv", index=False)
        log = {
            "user": np.arange(FLEET).repeat(CLICKS),
            "item": rng.choice(self.ids, FLEET * CLICKS),
        }
        pd.DataFrame(log).to_csv(self.folder / "interactions.csv", index=False)
        self.state = "--state", self.folder / "server"

    def start(self, *arguments):
        child = Child(arguments[0], "dares", [*arguments, "--port", 0, "--json"], KEYS)
        return child, self.enter_context(child).first_report()

    def start_keyholder(self):
        _, self.keyholder = self.start("keyholder", "--state", self.folder / "keyholder")

    def start_server(self):
        given = "--catalog", self.folder / "items.csv", "--keyholder", self.keyholder["url"]
        self.server, announced = self.start("serve", *self.state, *given, "--rate-limit", 0)
        self.url = announced["url"]
        self.http = self.enter_context(httpx.Client(trust_env=False, timeout=60))
        eventually(lambda: self.http.get(f"{self.url}/readyz").is_success)
        self.forger = Forger(Terms(**self.json("/v1/card")["terms"]), self.keyholder["public_key"])

    def ask(self, method, path, content=None, key=ADMIN, url=None, headers=()):
        """The body is read and not inflated, so that the time is the server's."""
        options = {
            "content": content,
            "headers": {"Authorization": f"Bearer {key}", **dict(headers)},
        }
        with self.http.stream(method, (url or self.url) + path, **options) as reply:
            assert not reply.is_error, reply.read()
            sum(map(len, reply.iter_raw()))
        return reply

    def get(self, path):
        return self.http.get(self.url + path, headers={"Authorization": f"Bearer {ADMIN}"})

    def json(self, path):
        return self.get(path).json()

    def updates(self, count):
        """They attest the real model, so that they can share a batch with a real client's."""
        model = self.get("/v1/model").content
        header, digest = read_header(model), hashlib.sha256(model).digest()
        made = header.version, header.step, self.forger.honest()
        return [self.forger.update(*made, model=digest) for _ in range(count)]

    def train(self):
        """Fill the batch under way, and wait for it."""
        for update in self.updates(32 - self.json("/v1/status")["queued"] % 32):
            self.ask("POST", "/v1/updates", update.to_bytes())
        eventually(lambda: not self.json("/v1/status")["queued"], 10)
        return ()


def routes(site):
    get, edits = partial(site.ask, "GET"), itertools.count()
    keyholder = {"key": TOKEN, "url": site.keyholder["url"]}
    for path in ("/healthz", "/readyz", "/", "/docs", "/openapi.json", "/metrics", "/v1/status"):
        yield f"GET {path}", timed(partial(get, path))
    yield "GET /v1/card", timed(partial(get, "/v1/card"))
    yield (
        "GET /v1/model, the first of a version",
        timed(partial(get, "/v1/model"), site.train, True),
    )
    yield "GET /v1/model", timed(partial(get, "/v1/model"))
    current = {"If-None-Match": get("/v1/model").headers["ETag"]}
    yield "GET /v1/model, 304", timed(partial(get, "/v1/model", headers=current))
    post = partial(site.ask, "POST", "/v1/updates")
    yield "POST /v1/updates", timed(post, lambda: [site.updates(1)[0].to_bytes()])
    post((known := site.updates(1)[0]).to_bytes())
    yield "GET /v1/updates/{id}", timed(partial(get, f"/v1/updates/{known.label.id}"))

    def edited(records):
        return [json.dumps({"items": [records[0] | {"price": next(edits)}, *records[1:]]})]

    patch, put = (partial(site.ask, method, "/v1/catalog") for method in ("PATCH", "PUT"))
    yield "PUT /v1/catalog, one item differs", timed(put, partial(edited, site.records))
    yield "PATCH /v1/catalog, one item", timed(patch, partial(edited, site.records[:1]))
    yield "GET /v1/catalog, the first of a version", timed(partial(get, "/v1/catalog"), once=True)
    yield "GET /v1/catalog", timed(partial(get, "/v1/catalog"))
    since = site.json("/v1/status")["catalog_version"] - 1
    yield "GET /v1/catalog?since", timed(partial(get, f"/v1/catalog?since={since}"))

    def offer():
        remote = RemoteKeyholder(Connection(site.keyholder["url"], TOKEN, http=site.http))
        vouchers = vouchers_of(site.updates(32), site.forger.terms, remote)
        return [Offer(terms=site.forger.terms, vouchers=vouchers).model_dump_json()]

    yield (
        "keyholder: POST /v1/offers",
        timed(partial(site.ask, "POST", "/v1/offers", **keyholder), offer),
    )
    yield "keyholder: GET /v1/status", timed(partial(get, "/v1/status", **keyholder))


def client(site):
    keys = {"key": ADMIN, "keyholder": site.keyholder["public_key"]}
    opened, items = (
        partial(Client, site.url, site.folder / "history.db", whole_catalog=True, **keys),
        itertools.cycle(site.ids),
    )
    site.train()
    with opened() as device:
        yield "sync, the first", timed(device.sync, once=True)
        yield "import_history", timed(partial(device.import_history, site.history), once=True)
        yield "sync, cutting the history", timed(partial(device.sync, limit=0), once=True)
        yield "sync, nothing new", timed(partial(device.sync, limit=0))
    yield "Client(), close", timed(lambda: opened().close())
    with opened() as device:
        yield "recommend, the first after a restart", timed(device.recommend, once=True)
        yield "recommend(10)", timed(device.recommend)
        yield (
            "recommend(10), 100 candidates",
            timed(partial(device.recommend, candidates=site.ids[:100])),
        )
        yield (
            "recommend(10) after a click",
            timed(device.recommend, lambda: device.record(next(items)) or ()),
        )
        yield "record", timed(lambda: device.record(next(items)))
        yield "end_visit", timed(device.end_visit)

        def settled():
            site.train()
            assert device.settle(30)
            device.record(next(items))
            device.end_visit()
            return ()

        def edited():
            site.ask(
                "PATCH", "/v1/catalog", json.dumps({"items": [{"item": next(items), "price": 0}]})
            )
            time.sleep(0.1)
            return ()

        def ranked():
            device.sync(limit=0)
            device.recommend()

        def few(call, prepare):
            return statistics.median(timed(call, prepare, once=True) for _ in range(3))

        yield "sync, a new model and an update", few(partial(device.sync, limit=1), settled)
        yield "settle", timed(device.settle)
        yield "sync and recommend, a new model", few(ranked, site.train)
        yield "sync and recommend, one item edited", few(ranked, edited)
        yield "export", timed(device.export)
        yield "contribute = False", timed(partial(setattr, device, "contribute", False), once=True)
        yield "erase", timed(device.erase, once=True)


def commands(site):
    def run(*arguments):
        done = run_dares(*arguments, cwd=site.folder, **KEYS)
        assert not done.returncode, done.stderr

    server, key = ("--server", site.url), site.keyholder["public_key"]
    for name, arguments in {
        "catalog push": ["items.csv", *server],
        "devices": ["--data", site.folder, *server, "--keyholder-key", key],
        "backup server": ["server.backup", *site.state],
        "restore server": ["server.backup", *site.state],
        "backup keyholder": ["keyholder.backup", "--state", "keyholder"],
        "restore keyholder": ["keyholder.backup", "--state", "restored"],
    }.items():
        yield f"dares {name}", timed(partial(run, *name.split(), *arguments), once=True)
    site.server.stop()
    yield "dares serve, restart to ready", timed(site.start_server, once=True)
    yield "dares up, to serving", timed(partial(site.start, "up", "--data", site.folder), once=True)


def main():
    groups = {group.__name__: group for group in (routes, client, commands)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--size", choices=SIZES)
    options, table = parser.parse_args(), {}
    if unknown := set(options.groups) - groups.keys():
        parser.error(f"unknown group {min(unknown)!r}")
    for size in [options.size] if options.size else SIZES:
        with Site(*SIZES[size]) as site:
            table[size] = {
                "dares keyholder, to serving": timed(site.start_keyholder, once=True),
                "dares serve, first start to ready": timed(site.start_server, once=True),
            }
            for name, group in groups.items():
                if name in (options.groups or groups):
                    table[size].update(group(site))
    print(pd.DataFrame(table).to_string(float_format="{:,.1f}".format), json.dumps(table), sep="\n")


if __name__ == "__main__":
    main()
