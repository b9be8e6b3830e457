"""The browser client's downloads and lists, in Node and in Chromium, beside the Python client's.

    python -m benchmarks.client.web_ranking [--sizes 1400 10000 100000] [--embeddings]

Catalogues are synthetic news, with the default model at random weights and a reader of 50 clicks.
Lists are of 10, and are timed without a store. Chromium's CPU is slowed four times. A first list
is the median of five new processes or pages, from stored data, with the modules already loaded.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from rig.articles import Newsroom

from benchmarks.client.ranking import milliseconds
from dares.client.inputs import log_of
from dares.client.options import ClientOptions
from dares.client.public.view import View
from dares.client.ranking.recommending import recommend
from dares.client.ranking.request import Request
from dares.client.storage.events import EventColumns
from dares.server.learning.learner import Learner
from dares.shared.catalog.counts import ClickCounts
from dares.shared.catalog.items import item_keys
from dares.shared.catalog.schema import Schema
from dares.shared.protocol.catalog import CatalogChange
from dares.shared.settings import Settings

NOW, CLICKS, CALLS, STARTS, SLOWDOWN = 1_800_000_000.0, 50, 201, 5, 4
ROOT, MODULE = Path(__file__).parents[2], Path(__file__).with_suffix(".mjs")
IN_NODE = """
import {readFileSync as read, writeFileSync as write} from "node:fs";
import {deserialize, serialize} from "node:v8";
const [bench, step] = [await import(process.argv[1]), process.argv[2]];
const {change, requests} = JSON.parse(read("given.json"));
if (step === "download") {
  const {view, figures} = await bench.download(read("model"), read("catalog", "utf8"), change);
  write("view", serialize(view));
  console.log(JSON.stringify({...figures, warm: bench.warmList(view, requests.usual, %d)}));
} else {
  console.log(bench.firstList(structuredClone(deserialize(read("view"))), requests[step]));
}
"""
IN_PAGE = """async step => {
const bench = await import("/benchmarks/client/web_ranking.mjs");
const {change, requests} = await (await fetch("/given.json")).json();
const done = request => new Promise(to => request.onsuccess = () => to(request.result));
const opening = indexedDB.open("view");
opening.onupgradeneeded = () => opening.result.createObjectStore("view");
const database = await done(opening);
const store = () => database.transaction("view", "readwrite").objectStore("view");
if (step !== "download") return bench.firstList(await done(store().get(0)), requests[step]);
const file = new Uint8Array(await (await fetch("/model")).arrayBuffer());
const {view, figures} = await bench.download(file, await (await fetch("/catalog")).text(), change);
await done(store().put(view, 0));
await done(store().count());
return {...figures, warm: bench.warmList(view, requests.usual, %d)};
}"""


def prepare(size, embeddings, folder):
    rng, newsroom = np.random.default_rng(0), Newsroom(embedding=embeddings)
    items = [a | {"section": f"s{rng.integers(12)}"} for a in newsroom.until(NOW, size + 10)]
    fields = Schema(item={"title": "text", "section": "category"})
    learner, ids = Learner.start(Settings.of(), fields, items), [a["item"] for a in items[:size]]
    model, clicks = learner.model(), rng.zipf(1.5, (320, 6)).clip(max=1000)
    weights = model.ranking + rng.normal(0, 0.05, model.layout.size).astype(np.float32)
    counts = ClickCounts.of(item_keys(ids[-320:]), clicks, clicks.sum(0, float), NOW)
    model = replace(model, step=1, ranking=weights, counts=counts)
    read = rng.choice(ids[-1400:], CLICKS, replace=False).tolist()
    history = [{"item": item, "time": NOW - 600 * (CLICKS - n)} for n, item in enumerate(read)]
    usual, stamp = {"n": 10, "time": NOW, "clicks": history}, {"origin": "", "version": 1}
    given = {
        "change": stamp | {"full": False, "items": items[size:], "retired": ids[:5]},
        "requests": {"usual": usual, "related": usual | {"relatedTo": ids[-9]}},
    }
    (folder / "model").write_bytes(learner.agent.download(model))
    (folder / "catalog").write_text(json.dumps(stamp | {"full": True, "items": items[:size]}))
    (folder / "given.json").write_text(json.dumps(given))
    return given


def in_python(folder, given):
    bare, start = (
        View.empty().with_model((folder / "model").read_bytes(), None),
        time.perf_counter(),
    )
    view, _ = bare.with_change(CatalogChange.model_validate_json((folder / "catalog").read_bytes()))
    figures = {"encode": 1000 * (time.perf_counter() - start)}
    clicks = given["requests"]["usual"]["clicks"]
    blank = dict.fromkeys(EventColumns._fields) | {"clicked": True, "context": "{}", "visit": 0}
    events = EventColumns.of([[*(blank | click).values()] for click in clicks])
    request, rng = Request(10, NOW, log_of(view, events, "{}")), np.random.default_rng(0)
    listing = partial(recommend, view, request, ClientOptions(), rng)
    figures["first"] = milliseconds(listing)
    figures["warm"] = statistics.median(milliseconds(listing) for _ in range(CALLS))
    figures["change"] = milliseconds(lambda: view.with_change(CatalogChange(**given["change"])))
    return figures


def in_node(folder, step):
    command = ["node", "--input-type=module", "-e", IN_NODE % CALLS, MODULE.as_uri(), step]
    return json.loads(subprocess.run(command, cwd=folder, stdout=-1, check=True).stdout)


def in_chromium(context, step):
    with context.new_page() as page:
        page.goto("http://localhost/given.json")
        context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", {"rate": SLOWDOWN})
        return page.evaluate(IN_PAGE % CALLS, step)


def figures_of(run):
    figures = run("download")
    for name, step in (("first", "usual"), ("first_related", "related")):
        figures[name] = statistics.median(run(step) for _ in range(STARTS))
    return figures


def measure(size, embeddings, folder, browser):
    def serve(route):
        path = route.request.url.removeprefix("http://localhost/")
        route.fulfill(path=(ROOT if "/" in path else folder) / path)

    figures = {"python": in_python(folder, prepare(size, embeddings, folder))}
    figures["node"] = figures_of(partial(in_node, folder))
    with browser.new_context() as context:
        context.route("**", serve)
        return figures | {"chromium": figures_of(partial(in_chromium, context))}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1400, 10_000, 100_000])
    parser.add_argument("--embeddings", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        figures = {n: measure(n, given.embeddings, Path(folder), browser) for n in given.sizes}
    print(json.dumps(json.loads(json.dumps(figures), parse_float=lambda x: round(float(x), 2))))


if __name__ == "__main__":
    main()
