"""The training worker in Chromium: under a page's policies, and when things go wrong."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from harness import FIELDS, ROOT, small_catalog
from rig.desk import Desk

from dares.server.learning.learner import Learner
from dares.shared.protocol.update import Update
from dares.shared.settings import Settings

ARTICLE = "/articles/a-private-matter"
PAGE = '<script type="module" nonce="once" src="/page.js"></script>'
# A policy does not bind what a test evaluates, so the page's own script does all the work.
SCRIPT = """
window.errors = [];
addEventListener("error", (event) => errors.push(event.message));
window.train = async ({ model, change, attempt, web, worker }) => {
  const { emptyView, withChange, withModel } = await import(`${web}/model/view.js`);
  const { computeUpdate } = await import(`${web}/training/trainer.js`);
  const view = await withChange(await withModel(emptyView(), new Uint8Array(model)), change);
  const events = [{ item: "item-1", time: 1, clicked: true }];
  const episode = { events, steps: [~0, 0], following: null };
  attempt.secret = crypto.getRandomValues(new Uint8Array(32));
  const job = { view, episode, clicks: ["item-1"], counters: null, attempt };
  return computeUpdate(job, { worker }).then(
    ({ body }) => ({ body: [...body] }),
    (error) => ({ error: `${error.constructor.name}: ${error.message}` }),
  );
};
"""
OWN_WORKER = 'import("{web}/training/worker.js").catch(reportError);'
STRICT = "default-src 'none'; script-src 'nonce-once' 'strict-dynamic'"
LISTED = "default-src 'none'; script-src 'self' {modules}"
TYPED = f"{STRICT}; require-trusted-types-for 'script'"


class Host(ThreadingHTTPServer):
    """Serves `files` under one `policy`, sets a cookie, and notes each request."""

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.policy, self.requests = files, "", []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        text = self.server.files.get(self.path)
        self.send_response(404 if text is None else 200)
        self.send_header("Content-Type", "text/html" if text == PAGE else "text/javascript")
        self.send_header("Content-Security-Policy", self.server.policy)
        self.send_header("Access-Control-Allow-Origin", "*")
        self.send_header("Set-Cookie", "reader=17; Path=/")
        self.end_headers()
        self.wfile.write((text or "").encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def public():
    settings = Settings.of(width=4, units=2, slots=16, batch_size=4)
    learner = Learner.start(settings, FIELDS, items := small_catalog(20))
    modules = (ROOT / "client" / "web").rglob("*.js")
    return SimpleNamespace(
        terms=learner.terms,
        model=[*learner.agent.download(learner.model())],
        change={"origin": "a", "version": 1, "full": True, "items": items},
        files={f"/{path.relative_to(ROOT / 'client')}": path.read_text() for path in modules},
    )


class Site:
    """A publisher's page, with the modules on another origin."""

    def __init__(self, page, public, desk):
        self.page, self.public, self.desk = page, public, desk
        self.modules = Host(dict(public.files))
        self.web = f"{self.modules.url}/web"
        own = {ARTICLE: PAGE, "/page.js": SCRIPT, "/own.js": OWN_WORKER.format(web=self.web)}
        own["/static.js"] = f'import "{self.web}/training/worker.js";'
        self.publisher = Host(public.files | own)

    def open(self, policy=""):
        self.publisher.policy = policy.format(modules=self.modules.url)
        self.page.goto(self.publisher.url + ARTICLE)

    def given(self, worker=None, **changes):
        key, expires = self.desk.keyholder.keyring.public_key(), self.desk.now + 3600
        attempt = {"name": "1 0", "expires": expires, "keyholder": key} | changes
        known = {"model": self.public.model, "change": self.public.change}
        return known | {"attempt": attempt, "web": self.web, "worker": worker}

    def train(self, worker=None, **changes):
        """The error, or None once the keyholder has verified the update."""
        return self.checked(self.page.evaluate("(x) => train(x)", self.given(worker, **changes)))

    def checked(self, result):
        if "body" in result:
            assert self.desk.verify(Update.from_bytes(bytes(result["body"]))).voucher
        assert not self.page.evaluate("errors")
        return result.get("error")

    def has_workers(self, count):
        for _ in range(1500):
            if len(self.page.workers) == count:
                return True
            self.page.wait_for_timeout(20)


@pytest.fixture
def site(browser, public, tmp_path):
    with browser.new_context() as context:
        yield (site := Site(context.new_page(), public, Desk(tmp_path, public.terms)))
    for host in (site.modules, site.publisher):
        host.shutdown()
        host.server_close()


@pytest.mark.parametrize(
    ("policy", "worker"),
    [
        (STRICT, None),
        (f"{LISTED}; worker-src blob:", None),
        (LISTED, "/own.js"),
        (f"{LISTED}; worker-src 'self'", "/own.js"),
        (f"{LISTED}; worker-src 'self' {{modules}}", "/static.js"),
        (TYPED, None),
        (f"{TYPED}; trusted-types dares", None),
        (f"{LISTED}; require-trusted-types-for 'script'; trusted-types dares", "/own.js"),
        (f"{STRICT}; trusted-types other", None),
    ],
)
def test_policies_that_allow_training(site, policy, worker):
    site.open(policy)
    assert site.train(worker) is None


@pytest.mark.parametrize(
    ("policy", "worker", "cause"),
    [
        (LISTED, None, "blob: in worker-src"),
        (f"{STRICT}; worker-src 'none'", None, "blocked"),
        (f"{LISTED}; worker-src blob:", "/own.js", "worker-src 'self'"),
        (f"{TYPED}; trusted-types other", None, "TrustedScriptURL"),
        (f"{LISTED}; worker-src 'self'", "/static.js", "blocked"),
        ("", "/missing.js", "did not load"),
        ("", "{web}/training/worker.js", "of the page's origin"),
    ],
)
def test_a_worker_that_cannot_start_is_named_and_the_page_does_not_train(
    site, policy, worker, cause
):
    site.open(policy)
    error = site.train(worker and worker.format(web=site.web))
    assert error.startswith("ServiceError: the training worker cannot start") and cause in error
    assert not [path for path, _ in site.modules.requests if path.endswith("/compute.js")]


def test_a_module_that_is_out_of_reach_is_tried_again(site):
    site.open()
    text = site.modules.files.pop(path := "/web/training/pine.js")
    assert "cannot start (Uncaught TypeError: Failed to fetch" in site.train()
    site.modules.files[path] = text
    assert site.train() is None


@pytest.mark.parametrize("origin", ["modules", "publisher"])
def test_requests_name_no_page_and_carry_no_cookie(site, origin):
    host = getattr(site, origin)
    site.web = f"{host.url}/web"
    site.open()
    assert site.train() is None
    paths = [path for path, _ in host.requests]
    workers = host.requests[paths.index("/web/training/worker.js") :]
    assert len(workers) > 10
    for path, headers in workers:
        if path.startswith("/web/"):
            assert "Cookie" not in headers and ARTICLE not in headers.get("Referer", ""), path


def test_only_the_request_for_the_publishers_own_file_names_the_page(site):
    site.open()
    assert site.train("/own.js") is None
    assert "Cookie" not in dict(site.publisher.requests)["/own.js"]
    assert not [path for path, headers in site.modules.requests if ARTICLE in str(headers)]


def test_the_worker_serves_jobs_in_a_row_and_ends_when_idle(site):
    site.page.clock.install()
    site.open()
    assert site.train() is None and site.train() is None
    assert sum(path.endswith("/worker.js") for path, _ in site.modules.requests) == 1
    site.page.clock.fast_forward(10_000)
    assert site.has_workers(0)
    both = site.page.evaluate("(x) => Promise.all([train(x), train({ ...x })])", site.given())
    assert [*map(site.checked, both)] == [None, None]
    site.page.clock.fast_forward(10_000)
    assert site.has_workers(0)


@pytest.mark.parametrize(
    ("fault", "wanted"),
    [
        ("for (;;);", "stopped: it gave no answer in 60 seconds"),
        ("close(); return new Promise(() => {});", "stopped: it gave no answer in 60 seconds"),
        ("reportError(new Error('lost')); return new Promise(() => {});", "stopped: .* lost"),
        ("throw new RangeError('no memory');", "failed: RangeError: no memory"),
    ],
    ids=["hangs", "closes", "dies", "throws"],
)
def test_a_worker_that_breaks_gives_an_error_and_the_next_try_works(site, fault, wanted):
    broken = f"crypto.subtle.digest = () => {{ console.log('begun'); {fault} }};"
    site.publisher.files["/broken.js"] = broken + site.publisher.files["/own.js"]
    site.page.clock.install()
    site.open()
    with site.page.expect_console_message(lambda message: message.text == "begun"):
        site.page.evaluate("(x) => void (window.result = train(x))", site.given("/broken.js"))
    if "no answer" in wanted:
        site.page.clock.fast_forward(60_000)
    error = site.checked(site.page.evaluate("result"))
    assert re.match(f"ServiceError: the training worker {wanted}", error), error
    assert site.train() is None
    assert site.has_workers(1)


def test_an_error_keeps_its_class(site):
    site.open()
    assert site.train(keyholder="00" * 32).startswith("SettingsError: a keyholder's public key")


def test_a_browser_without_x25519(site):
    lacking = "crypto.subtle.generateKey = () => Promise.reject(new DOMException('no such curve'));"
    site.publisher.files["/old.js"] = lacking + site.publisher.files["/own.js"]
    site.open()
    assert site.train("/old.js").startswith("ServiceError: this browser lacks X25519")


def test_a_browser_without_workers_does_not_train_in_the_page(site):
    site.page.add_init_script("delete window.Worker")
    site.open()
    assert "cannot start (Worker is not defined)" in site.train()


def test_a_page_that_is_not_a_secure_context(site):
    def answer(route):
        text = site.publisher.files.get(route.request.url.removeprefix(origin), "")
        route.fulfill(body=text, content_type="text/html" if text == PAGE else "text/javascript")

    origin = "http://plain.example"
    site.page.route("**/*", answer)
    site.page.goto(origin + ARTICLE)
    site.web = f"{origin}/web"
    assert site.train().startswith("ServiceError: an update needs WebCrypto")
    assert not site.page.workers
