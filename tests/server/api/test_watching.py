"""What an operator sees: the dashboard in a real browser, metrics, alerts and readiness."""

import pytest
from harness import ADMIN, JOIN, eventually
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from rig.devices import TINY, Forger

from dares.server.storage.queue import Commit
from dares.shared.protocol.terms import Terms

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=offline)


@pytest.fixture
def page(browser):
    """It notes every address that it asks for, and every script that fails or is blocked."""
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.asked, page.faults = [], []
    page.on("request", lambda request: page.asked.append(request.url))
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and page.faults.append(line))
    yield page
    page.close()


def send_garbage(running, batches):
    forger = Forger(Terms(**running.request("GET", "/v1/card").json()["terms"]), running.public_key)
    for _ in range(4 * batches):
        running.request(
            "POST", "/v1/updates", content=forger.update(payload=forger.garbage()).to_bytes()
        )
    eventually(lambda: running.status()["discarded"] == 4 * batches)


def samples(running, key):
    families = text_string_to_metric_families(running.request("GET", "/metrics", key).text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_dashboard_asks_for_a_key_and_then_follows_training(federation, page):
    running = federation(epsilon=8, **TINY)
    assert page.goto(running.url).status == 401
    assert running.request("GET", "/").status_code == 200
    for key, state in [("not-the-key", "That key is wrong"), (ADMIN, "needs 4 more device(s)")]:
        expect(page.locator("main")).to_be_hidden()
        page.get_by_label("Admin key").fill(key)
        page.get_by_role("button").click()
        expect(page.locator("#state")).to_contain_text(state)
    expect(page.locator("#version")).to_have_text("0")
    expect(page.locator("#privacy")).to_have_text("Masked, in sums of 4")

    running.train()
    running.reader().sync()
    for field, text in {"version": "1", "applied": "4", "queued": "1", "staleness": "0"}.items():
        expect(page.locator(f"#{field}")).to_have_text(text)
    spent = eventually(lambda: running.status()["privacy"]["epsilon_spent"])
    expect(page.locator("#budget")).to_contain_text(f"ε {round(spent, 2):g} of 8 spent")
    running.keyholder_host.stop()
    expect(page.locator("#state")).to_contain_text("cannot reach the keyholder")
    running.host.stop()
    expect(page.locator("#state")).to_have_text("The server does not answer")
    assert all(url.startswith(running.url) and ADMIN not in url for url in page.asked)
    assert not page.faults


def test_the_dashboard_shows_arms_and_alerts_and_takes_its_key_from_a_link(federation, page):
    running = federation(**TINY)
    running.train(2)
    send_garbage(running, 12)
    page.goto(f"{running.url}/#key={ADMIN}")
    expect(page.locator("#alerts")).to_contain_text("of recent updates were discarded")
    expect(page.locator("#discards")).to_contain_text("bad_proof 48")
    arm = running.status()["arms"]["replay"]
    cells = page.locator("#arms tr").first.locator("td").all_inner_texts()
    assert cells[:3] == ["replay", str(arm["shown"]), str(arm["clicked"])]
    assert float(cells[3][:-1]) == pytest.approx(100 * arm["clicked"] / arm["shown"], abs=0.06)
    assert float(cells[4]) == pytest.approx(arm["reward"] / arm["steps"], abs=0.001)
    assert ADMIN not in page.url

    page.goto(f"{running.url}/docs")
    expect(page.get_by_role("heading", name="POST /v1/updates")).to_be_visible()
    assert all(url.startswith(running.url) for url in page.asked)
    assert not page.faults


def test_metrics_need_a_key_and_name_no_update(federation):
    running = federation(**TINY)
    running.train()
    assert running.status()["alerts"] == {}
    send_garbage(running, 12)
    assert running.request("GET", "/metrics", None).status_code == 401
    found = samples(running, ADMIN)
    assert found["dares_accepted_updates_total",] == 52
    assert found["dares_applied_updates_total",] == 4
    assert found["dares_discarded_updates_total", "bad_proof"] == 48
    assert found["dares_alerts",] == found["dares_model_version",] == 1
    assert found["dares_request_seconds_count", "send_update", "202"] == 4
    assert found["dares_request_seconds_count", "send_update", "200"] == 48
    assert found["dares_arm_sum", "replay", "steps"] > 0
    assert all(len(label) < 32 for _, *labels in found for label in labels)
    assert not any(name == "dares_arm_sum" for name, *_ in samples(running, JOIN))


def test_strangers_learn_that_it_is_not_ready_but_not_where_things_are(federation):
    running = federation(**TINY)
    eventually(lambda: running.request("GET", "/readyz", None).is_success)
    running.keyholder_host.stop()
    eventually(lambda: "127.0.0.1" in running.status()["waiting"])
    assert running.request("GET", "/readyz", None).json() == {
        "detail": "the keyholder is not working"
    }
    assert "127.0.0.1" not in running.request("GET", "/v1/status", JOIN).text
    running.queue.close()
    reply = running.request("GET", "/readyz", None)
    assert reply.status_code == 503 and "queue.db" not in reply.text
    assert samples(running, JOIN)["dares_ready",] == 0


def test_a_damaged_model_is_never_served_and_is_rebuilt_at_once(federation):
    running = federation(plain=True, **TINY)
    eventually(lambda: running.status()["ready"])
    revision, good = running.queue.read("model")
    assert running.queue.commit(Commit("model", revision, {"model": good[:-4] + b"oops"}))
    reply = eventually(lambda: (r := running.request("GET", "/v1/model")).is_success and r)
    assert not reply.content.endswith(b"oops")
    assert reply.headers["X-Dares-Version"] == "1"
    assert "rebuilt" in running.status()["notices"][0]
