"""What the element costs a page: code, bytes, the time to a list, long tasks, and an update.

    python -m benchmarks.client.web_page

Chromium, with its CPU slowed four times, reads a synthetic news site of 5,000 articles through a
real server and keyholder. The model is the default one for news, filled by random updates. A
returning reader has 50 clicks. A list is timed from the script's first statement, and from its
arrival, which includes compiling it. Only tasks over 50 ms are seen. Times are medians, in ms.
"""

import json
import shutil
import socket
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from harness import JOIN, Federation, eventually
from playwright.sync_api import sync_playwright
from rig.articles import Newsroom
from rig.devices import Forger
from rig.feeds import Site, answer

from dares.server.api.modules import installed_modules
from dares.shared.protocol.terms import Terms

ARTICLES, CLICKS, RUNS, SLOWDOWN = 5000, 50, 9, 4
WATCH = """
window.seen = {tasks: [], updates: []};
new PerformanceObserver((list) => seen.tasks.push(...list.getEntries().map((t) => t.duration)))
  .observe({type: "longtask"});
new MutationObserver(([{target}]) => {
  if (target.getAttribute("state") !== "ready") return;
  const scripts = performance.getEntriesByType("resource").filter((r) => /web.*js$/.test(r.name));
  const [now, arrived] = [performance.now(), Math.max(...scripts.map((r) => r.responseEnd))];
  seen.list ??= {from_start: now - seen.start, from_arrival: now - arrived};
}).observe(document, {subtree: true, attributeFilter: ["state"]});
// The first statement of the script is a class that extends Error.
const BuiltIn = Error;
Object.defineProperty(window, "Error", {get: () => ((seen.start ??= performance.now()), BuiltIn)});
window.Worker = class extends Worker {
  constructor(...given) {
    const start = performance.now();
    super(...given);
    const done = ({data}) => data.update && seen.updates.push(performance.now() - start);
    this.addEventListener("message", done);
  }
};
"""


class Meter:
    """Passes connections on to the server, and counts the bodies and headers that come back."""

    def __init__(self, port):
        self._listener, self._port = socket.create_server(("127.0.0.1", 0)), port
        self.bytes = np.zeros(2, int)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            near, far = (
                self._listener.accept()[0],
                socket.create_connection(("127.0.0.1", self._port)),
            )
            for ends in ((near, far, 0), (far, near, 1)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, target, counted):
        with suppress(OSError):
            while data := source.recv(65536):
                head = data.find(b"\r\n\r\n") + 4 if data.startswith(b"HTTP/") else 0
                self.bytes += counted * np.array([len(data) - head, head])
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def trained_site(folder, origin):
    rng, now = np.random.default_rng(0), time.time()
    catalog = [a | {"topic": f"s{rng.integers(12)}"} for a in Newsroom().until(now, ARTICLES)]
    running = Federation(folder, catalog=catalog, origins=[origin])
    terms = Terms(**running.request("GET", "/v1/card").json()["terms"])
    forger, recent = Forger(terms, running.public_key), [a["item"] for a in catalog[-600:]]
    for _ in range(300):
        update = forger.update(payload=forger.honest(rng.choice(recent, 3).tolist()))
        running.request("POST", "/v1/updates", content=update.to_bytes())
    eventually(lambda: not running.status()["queued"])
    return running


@contextmanager
def renderers_slowed():
    """DevTools slows no worker, so this stops the whole process for three quarters of the time."""
    own = [p for p in psutil.Process().children(recursive=True) if "=renderer" in str(p.cmdline())]
    done = threading.Event()

    def throttle():
        while not done.is_set():
            for act, seconds in (("suspend", 0.005 * (SLOWDOWN - 1)), ("resume", 0.005)):
                for process in own:
                    with suppress(psutil.NoSuchProcess):
                        getattr(process, act)()
                time.sleep(seconds)

    (thread := threading.Thread(target=throttle)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Visits:
    def __init__(self, site, running, meter):
        self._site, self._running, self._meter = site, running, meter
        self._unread = iter(running.catalog[::-1])

    def open(self, page, consent, *, slowed=True, front=False):
        """The next article, or the front page. Gives once it has a list."""
        article, keys = (
            next(self._unread),
            f'join-key="{JOIN}" keyholder="{self._running.public_key}"',
        )
        html = (
            f'<!doctype html><link rel="icon" href="data:,"><h1>{article["title"]}</h1>'
            f'<script type="module" async src="{self._meter.url}/web/element.js"></script>'
            f'<dares-list {keys} consent="{consent}" item="{"" if front else article["item"]}" '
            """options='{"minBatchSize": 4}' style="display: block; min-height: 20em">"""
            "</dares-list>"
        )
        self._site.pages[path := f"/{article['item']}"] = answer(
            200, html.encode(), Content_Type="text/html"
        )
        rate = {"rate": SLOWDOWN if slowed else 1}
        page.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", rate)
        page.goto(self._site.url + path)
        page.wait_for_timeout(1500)  # to ask the page sooner would take its time
        page.wait_for_function("seen.list")

    def history(self, count):
        now, read = time.time(), [next(self._unread)["item"] for _ in range(count)]
        return [{"item": item, "time": now - 600 * (count - n)} for n, item in enumerate(read)]


def first_visit(profile, visits, meter):
    """To the first list, and then until the read has been sent."""
    page, before = profile.new_page(), meter.bytes.copy()
    visits.open(page, "remember")
    figures = {"to_list_bytes": (meter.bytes - before).tolist()}
    page.evaluate("document.querySelector('dares-list').consent = 'contribute'")
    page.evaluate("document.querySelector('dares-list').client.record('any')")
    page.evaluate("document.querySelector('dares-list').client.sync()")
    tasks = page.evaluate("seen.tasks")
    return figures | {
        "in_all_bytes": (meter.bytes - before).tolist(),
        "longest_task": max(tasks, default=0),
    }


def returning(profile, visits):
    visits.open(page := profile.new_page(), "remember", slowed=False)
    page.evaluate(
        "(h) => document.querySelector('dares-list').client.importHistory(h)",
        visits.history(CLICKS),
    )
    times, tasks = {"new_tab": [], "next_page": [], "front_page": []}, []
    for _ in range(RUNS):
        page.close()
        page = profile.new_page()
        for name, own in times.items():
            visits.open(page, "contribute", front=name == "front_page")
            own.append(page.evaluate("seen.list"))
            tasks += page.evaluate("seen.tasks")
    medians = {
        name: {key: statistics.median(each[key] for each in own) for key in own[0]}
        for name, own in times.items()
    }
    return medians | {"long_tasks": len(tasks), "longest_task": max(tasks, default=0)}


def update(profile, visits, clicks):
    """From starting the worker until it has sealed an episode of so many clicks."""
    visits.open(page := profile.new_page(), "remember", slowed=False)
    ask = "async (h) => {const {client} = document.querySelector('dares-list'); %s}"
    page.evaluate(
        ask % "await client.setConsent('contribute'); await client.importHistory(h)",
        visits.history(clicks),
    )
    with renderers_slowed():
        page.evaluate(ask % "await client.sync({limit: 1})")
    return page.evaluate("seen.updates[0]")


def code_sizes():
    files = {
        n.partition("/")[2]: len(m.gzipped)
        for n, m in installed_modules().items()
        if "immutable" in str(m.headers)
    }
    return files | {"all": sum(files.values())}


def main():
    with ExitStack() as stack:
        site = stack.enter_context(Site())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        running = stack.enter_context(closing(trained_site(folder, site.url)))
        visits = Visits(site, running, meter := Meter(running.host.port))
        chromium = stack.enter_context(sync_playwright()).chromium

        def measured(measure, *more):
            """In a new profile on disk, as a reader's is."""
            where = tempfile.mkdtemp(dir=folder)
            with chromium.launch_persistent_context(
                where, executable_path=shutil.which("chromium")
            ) as profile:
                profile.add_init_script(WATCH)
                return measure(profile, visits, *more)

        firsts = [measured(first_visit, meter) for _ in range(3)]
        figures = {
            "code": code_sizes(),
            "first_visit": {name: max(each[name] for each in firsts) for name in firsts[0]},
            "returning": measured(returning),
            "update": {
                n: statistics.median(measured(update, n) for _ in range(3)) for n in (1, 40)
            },
        }
    print(json.dumps(json.loads(json.dumps(figures), parse_float=lambda x: round(float(x), 1))))


if __name__ == "__main__":
    main()
