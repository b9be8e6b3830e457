"""Behind real nginx: as the docs give it, with its defaults, and as an eager cache."""

import ssl
import time
from contextlib import ExitStack, closing

import httpx
import pytest
from harness import ADMIN, JOIN, eventually, small_catalog
from rig.devices import TINY
from rig.feeds import rss
from rig.nginx import Nginx, configurations
from rig.processes import Process

CONFIGURATIONS = configurations()
CACHES = ["documented", "eager cache", "cache without Vary"]
SITES = ["https://news.example", "https://sport.example"]
SECRETS = [
    {"item": "secret-embargoed", "published": time.time() + 86_400},
    {"item": "secret-blocked", "blocked": True},
]


@pytest.fixture
def proxied(program, federation, tmp_path):
    """Starts a `Federation` whose `url` is nginx's."""
    program("nginx"), program("openssl")
    with ExitStack() as stack:

        def start(name, **settings):
            running = federation(catalog=small_catalog() + SECRETS, **TINY | settings)
            nginx = Nginx(tmp_path / "nginx", CONFIGURATIONS[name], running.host.port)
            running.nginx, running.catalog = stack.enter_context(closing(nginx)), small_catalog()
            running.url = nginx.url
            return running

        yield start


def push(running, source, *options):
    log = running.folder / "push.log"
    command = Process(log, "catalog", "push", source, "--server", running.url, *options)
    return command.wait(), log.read_text()


def answered_by_server(running, route):
    lines = running.request("GET", "/metrics").text.splitlines()
    start = f'dares_request_seconds_count{{route="{route}"'
    return sum(float(line.split()[-1]) for line in lines if line.startswith(start))


@pytest.mark.parametrize("name", ["documented", "documented, no cache", "defaults"])
def test_devices_train_over_tls(proxied, name):
    running = proxied(name)
    trusting = ssl.create_default_context(cafile=running.nginx.certificate)
    running.url = running.nginx.secure_url
    with httpx.Client(verify=trusting, trust_env=False) as http:
        readers = [running.reader(http=http) for _ in range(4)]
        for reader in readers:
            reader.sync()
        assert all(reader.settle(30) for reader in readers)
    assert running.status()["applied"] == 4
    plain = running.request("GET", "/v1/catalog", JOIN, {"Accept-Encoding": "identity"})
    assert len(plain.json()["items"]) == 60


@pytest.mark.parametrize(("name", "items"), [("documented", 80), ("defaults", 60)])
def test_a_large_push_needs_the_documented_limit_and_otherwise_changes_nothing(
    proxied, name, items
):
    running = proxied(name, plain=True)
    rows = [f"new-{n},{'word ' * 12_000}" for n in range(20)]
    (file := running.folder / "items.csv").write_text("\n".join(["item,title", *rows]))
    code, said = push(running, file, "--merge")
    assert (code == 0, "client_max_body_size" in said) == (items == 80, items == 60), said
    assert len(running.request("GET", "/v1/catalog", JOIN).json()["items"]) == items


@pytest.mark.parametrize("name", CACHES)
def test_nothing_private_is_kept(proxied, name):
    running = proxied(name, plain=True)
    for path in ("/v1/status", "/metrics", "/", "/v1/card", "/v1/catalog/all", "/v1/catalog"):
        reply = running.request("GET", path)
        assert (reply.status_code, reply.headers["Cache-Control"]) == (200, "no-store")
        assert running.request("GET", path, None).status_code == 401
        assert running.request("GET", path).status_code == 200  # nor was the refusal kept
    for path in ("/v1/updates/" + "0" * 32, "/v1/status?span=x", "/nowhere", "/readyz"):
        assert running.request("GET", path).headers["Cache-Control"] == "no-store"
    assert running.request("GET", "/v1/status", JOIN).json()["arms"] is None
    assert running.request("GET", "/v1/catalog/all", JOIN).status_code == 403
    for path in ("/v1/catalog?since=0", "/v1/shortlist"):
        assert ("secret" in running.request("GET", path).text) == ("catalog" in path)
        assert "secret" not in running.request("GET", path, JOIN).text
    running.request("GET", "/v1/catalog", JOIN)
    assert running.request("GET", "/v1/catalog/all").text.count("secret") == 2


@pytest.mark.parametrize("name", CACHES)
def test_what_is_public_is_kept_briefly_and_suits_every_page(proxied, name):
    running = proxied(name, origins=SITES)
    routes = {
        "/v1/model": "model",
        "/v1/catalog": "read_catalog",
        "/v1/shortlist": "read_shortlist",
    }
    for path, route in routes.items():
        started = time.monotonic()
        for asking in [{}, *({"Origin": site} for site in SITES)] * 3:
            reply = running.request("GET", path, JOIN, asking)
            assert reply.headers["Access-Control-Allow-Origin"] == "*"
            assert "X-Dares-Catalog" in reply.headers["Access-Control-Expose-Headers"]
        assert answered_by_server(running, route) <= 1 + (time.monotonic() - started + 1) // 1
        strong = reply.headers["ETag"].removeprefix("W/")  # as a device of any release sends it
        assert running.request("GET", path, JOIN, {"If-None-Match": strong}).status_code == 304
    stranger = {"Origin": "https://other.example", "Access-Control-Request-Method": "GET"}
    assert running.request("OPTIONS", "/v1/model", None, stranger).status_code == 400

    # The model's file stays the same, and what rides on it must still get through.
    device = running.client()
    device.sync()
    running.request("PATCH", "/v1/catalog", json={"items": [{"item": "item-0", "blocked": True}]})
    running.keyholder.keyring.add_key()

    def is_current():
        device.sync()
        keys = running.request("GET", "/v1/model", JOIN).headers.get("X-Dares-Keyholder", "")
        return "," in keys and len(device.recommend(100)) == 59

    eventually(is_current, 20)


def test_a_push_never_reads_the_devices_catalogue(proxied):
    running = proxied("cache without Vary", plain=True)
    (feed := running.folder / "feed.xml").write_text(rss(range(3)))
    assert push(running, feed, "--merge")[0] == 0
    assert answered_by_server(running, "read_catalog") == 0
    assert answered_by_server(running, "read_whole_catalog") == 1


def test_a_model_that_a_second_would_make_too_old_is_not_kept(federation):
    running = federation(plain=True, max_staleness=0, **TINY)
    assert running.request("GET", "/v1/model", JOIN).headers["Cache-Control"] == "no-store"


def test_gzipped_and_plain_bodies_share_no_strong_etag(federation):
    running = federation(plain=True, **TINY)
    for path in ("/v1/model", "/v1/catalog", "/v1/shortlist", "/web/index.js"):
        if path.startswith("/web"):
            path = "/web/" + running.request("GET", path).text.split('"')[1].removeprefix("./")
        gzipped, plain = (
            running.request("GET", path, ADMIN, {"Accept-Encoding": coding}).headers["ETag"]
            for coding in ("gzip", "identity")
        )
        assert gzipped == f"W/{plain}" and plain.startswith('"')
