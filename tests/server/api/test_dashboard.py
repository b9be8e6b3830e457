"""The dashboard and the API reference, in a real browser. Its clock is moved on, not waited for."""

import re
import subprocess
import time

import pytest
from harness import ADMIN, JOIN, clean_environment, eventually, small_catalog
from playwright.sync_api import expect
from rig.devices import TINY
from rig.traffic import (
    TRIAL,
    forger_for,
    overwrite,
    send_clicks,
    send_garbage,
    send_trial,
    set_feed,
)

from dares.server.storage.timeline import TIMELINE, CountSample, CountSamples
from dares.shared.times import DAY

expect.set_options(timeout=60_000)


@pytest.fixture
def page(browser):
    """No script may fail or be blocked, and no request may go elsewhere or hold the key."""
    page = browser.new_page(timezone_id="UTC")
    page.set_default_timeout(120_000)
    page.clock.install()
    asked, faults = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
    yield page
    page.close()
    assert all(url.startswith("http://127.0.0.1:") and ADMIN not in url for url in asked)
    assert not faults


def sign_in(page, running, key=ADMIN):
    page.goto(f"{running.url}/#key={key}")
    expect(page.locator("main")).to_be_visible()


def soon(page, selector, text):
    def says():
        page.clock.fast_forward(2000)
        return text in "".join(page.locator(selector).all_inner_texts())

    eventually(says)


def rows(page):
    return [row.locator("td").all_inner_texts() for row in page.locator("#arms tr").all()]


def give_a_past(running, *days):
    """Totals for `agent`, as triples of days ago, shown and clicked. The last holds from then."""
    now = time.time()
    zeros = {"applied": 0, "discarded": 0, "queued": 0, "noise": 0}
    past = [CountSample(time=now - DAY * ago, arms={"agent": pair}, **zeros) for ago, *pair in days]
    overwrite(running.queue, TIMELINE, CountSamples(samples=past))


def test_it_asks_for_a_key_and_then_follows_training(federation, page):
    running = federation(epsilon=8, **TINY)
    refusal = page.goto(running.url)
    assert refusal.status == 401 and running.request("GET", "/").status_code == 200
    assert not re.search("unsafe|script-src 'self'", refusal.headers["content-security-policy"])
    for key, state in [("not-the-key", "That key is wrong"), (ADMIN, "the first device")]:
        expect(page.locator("main")).to_be_hidden()
        page.get_by_label("Admin key").fill(key)
        page.get_by_role("button", name="Open").click()
        soon(page, "#state", state)
    expect(page.locator("#version")).to_have_text("0")
    expect(page.locator("#privacy")).to_have_text("Masked, in sums of 4")

    running.train()
    running.reader().sync()
    spent = eventually(lambda: running.status()["privacy"]["epsilon_spent"])
    soon(page, "#budget", f"ε {round(spent, 2):g} of 8 spent")
    for field, text in {"version": "1", "applied": "4", "queued": "1", "staleness": "0"}.items():
        expect(page.locator(f"#{field}")).to_have_text(text)
    running.keyholder_host.stop()
    soon(page, "#state", "cannot reach the keyholder")


def test_it_shows_alerts_and_never_the_replay_as_an_arm(federation, page):
    running = federation(**TINY)
    running.train(2)
    send_garbage(running, 12)
    sign_in(page, running)
    soon(page, "#alerts", "of recent updates were discarded")
    expect(page.locator("#discards")).to_contain_text("bad_proof 48")
    assert running.status()["arms"]["replay"]["shown"] and not rows(page)
    expect(page.locator("#results")).to_contain_text("No update has counted a shown")
    expect(page.locator("#results")).to_contain_text("--set 'arms={")


def test_it_shows_a_trials_arms_and_verdict_to_the_admin_alone(federation, page):
    running = federation(plain=True, **TRIAL)
    send_trial(running, agent=(20, 6), most_read=(20, 3))
    sign_in(page, running)
    (lift,) = running.status()["trial"]["lifts"]
    assert lift["winner"] == "agent"
    expect(page.locator("#lifts")).to_have_text(lift["verdict"])
    assert rows(page) == [
        ["agent 50% of devices", "640", "192", "30.0% ± 3.6%"],
        ["most_read 50% of devices", "640", "96", "15.0% ± 2.8%"],
    ]
    sign_in(page, running, JOIN)
    expect(page.locator("#results-note")).to_contain_text("need the admin key")
    assert "most_read 50%" not in page.locator("main").text_content()


def test_charts_have_scales_and_a_span_that_outlive_a_reload_and_a_restart(federation, page):
    running = federation(plain=True, **TRIAL)
    send_trial(running, agent=(20, 6), most_read=(20, 3))
    give_a_past(running, (20, 0, 0), (15, 100, 10), (3, 300, 50), (0.5, 640, 192))
    sign_in(page, running)
    points = page.locator("#ctr-chart .series-0 circle")
    expect(points).to_have_count(3)
    page.get_by_role("button", name="Week").click()
    for again in (lambda: None, page.reload):
        again()
        expect(points).to_have_text([re.compile("agent 20.0% ± "), re.compile("agent 41.8% ± ")])
        expect(page.get_by_role("button", pressed=True)).to_have_text("Week")
        assert page.locator("#ctr-chart .value").all_text_contents() == ["0%", "20%", "40%", "60%"]
        yesterday = time.gmtime(time.time() - DAY)
        days = page.locator("#ctr-chart .time").all_text_contents()
        assert any(day.startswith(f"{yesterday.tm_mday} ") for day in days)
        running.host.stop()
        running.start_server()


def test_it_shows_what_is_trending_as_text_and_the_state_of_the_feed(federation, page):
    catalog, markup = small_catalog(), "<img src=x onerror=alert(1)> & <b>more</b>"
    catalog[1] |= {"title": markup, "link": "javascript:alert(1)"}
    running = federation(plain=True, catalog=catalog, **TINY)
    send_clicks(running, {"item-1": 4, "item-2": 8})
    set_feed(running, read_at=time.time() - 90, changed_at=time.time() - 7300)
    sign_in(page, running)
    titles = page.locator("#trending div > :first-child")
    expect(titles).to_have_text([catalog[2]["title"], markup])
    expect(page.locator("#trending a")).to_have_attribute("href", catalog[2]["link"])
    expect(page.locator("#feeds")).to_contain_text(re.compile("40 items.* 2 hours ago"))

    set_feed(running, read_at=time.time() - 3600, error="it answered 500")
    soon(page, "#feeds", "failed: it answered 500")
    expect(page.locator("#alerts")).to_contain_text("The feed has not been read")


@pytest.mark.parametrize("fault", ["stopped", "frozen", "behind a proxy"])
def test_old_figures_look_old_and_say_since_when(federation, page, fault):
    running, held = federation(plain=True, **TINY), []
    send_clicks(running, {"item-1": 8})
    page.clock.set_system_time("2031-05-06T07:08:00Z")
    sign_in(page, running)
    soon(page, "#state", "Training")
    assert float(page.locator("#rate").inner_text()) > 0
    if fault == "stopped":
        running.host.stop()
    elif fault == "frozen":
        page.route("**/v1/status*", lambda route: held.append(route))
    else:
        page.route("**/v1/status*", lambda route: route.fulfill(status=502, body="<h1>Bad</h1>"))
    soon(page, "#state", "The server does not answer")
    page.clock.fast_forward("02:00:00")
    soon(page, "#outdated", "2 hours ago")
    expect(page.locator("#outdated")).to_contain_text("since 6 May, 07:")
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    assert not re.search(r"\d", page.locator("#rate").inner_text())

    page.unroute_all()
    if fault == "stopped":
        running.start_server()
    eventually(lambda: page.clock.fast_forward(2000) or page.locator("#outdated").is_hidden())
    expect(page.locator("main")).to_have_css("filter", "none")


@pytest.mark.parametrize("plain", [False, True])
def test_with_no_devices_it_shows_code_that_connects_one(
    federation, page, plain, tmp_path, monkeypatch
):
    running = federation(plain=plain)
    sign_in(page, running)
    expect(page.get_by_role("heading", name="No update has arrived yet")).to_be_visible()
    monkeypatch.chdir(tmp_path)
    names = {"join_key": JOIN, "public_key": running.public_key}
    exec(page.locator("#connect pre").inner_text(), names)
    names["client"].close()
    soon(page, "#state", "needs 3 more device(s)")
    expect(page.locator("#connect")).to_be_hidden()


def test_what_privacy_noise_swamps_is_withheld(federation, page):
    running = federation(epsilon=8, **TRIAL)
    send_clicks(running, {"item-1": 8})
    sign_in(page, running)
    assert any(rate["clicked"] for rate in running.status()["rates"].values())
    assert [row[1:] for row in rows(page)] == [["\N{EN DASH}", "\N{EN DASH}", "lost in noise"]] * 2
    for part in ("#lifts", "#ctr-chart", "#trending-note"):
        expect(page.locator(part)).to_contain_text("privacy noise")
        assert "%" not in page.locator(part).inner_text()


def test_an_open_tab_takes_a_new_link_and_signs_out(federation, page):
    running = federation(plain=True, **TINY)
    with page.expect_request("**/v1/status*") as request:
        page.goto(f"{running.url}/#key=50%off")
    assert request.value.headers["authorization"] == "Bearer 50%off"
    expect(page.locator("#state")).to_have_text("That key is wrong")
    expect(page.get_by_label("Admin key")).to_be_visible()

    page.evaluate("window.sameTab = true")
    sign_in(page, running, ADMIN.replace("-", "%2D"))
    assert page.evaluate("window.sameTab") and "key" not in page.url

    held = []
    page.route("**/v1/status*", lambda route: held.append(route))
    eventually(lambda: page.clock.fast_forward(2000) or held)
    page.get_by_role("button", name="Sign out").click()
    with page.expect_request_finished():
        held[0].continue_()
    for again in (lambda: page.clock.fast_forward(10_000), page.reload):
        again()
        expect(page.get_by_label("Admin key")).to_be_visible()
        expect(page.locator("main")).to_be_empty()
        assert page.evaluate("sessionStorage.length") == 0


def test_on_a_phone_numbers_stay_apart_and_on_the_screen(federation, page):
    arm, catalog = "an_arm_with_a_name_of_32_letters", small_catalog()
    catalog[1]["title"] = "Donaudampfschifffahrt" * 5
    running = federation(plain=True, catalog=catalog, **TINY, arms={arm: 1, "most_read": 1})
    send_clicks(running, {"item-1": 4})

    def grown(route):
        status = route.fetch().json()
        for rate in status["rates"].values():
            rate |= {"shown": 172_700_000, "clicked": 104_950_000, "ctr": 0.608, "margin": 0.001}
        route.fulfill(json=status)

    page.route("**/v1/status*", grown)
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, running)
    edges = page.locator("#arms tr:first-child td:not(:first-child)").evaluate_all(
        """cells => cells.flatMap(cell => {
            const text = document.createRange();
            text.selectNodeContents(cell);
            const { left, right } = text.getBoundingClientRect();
            return [left, right];
        })"""
    )
    assert edges[2] - edges[1] >= 8 and edges[4] - edges[3] >= 8 and edges[5] < 340
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.unroute_all(behavior="ignoreErrors")
    page.goto(f"{running.url}/docs")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_reference_names_each_routes_key_and_its_examples_work(
    federation, page, program, tmp_path
):
    program("curl")
    running = federation(plain=True, **TINY)
    sign_in(page, running)
    page.get_by_role("link", name="API reference").click()
    expect(page.locator("#item-fields")).to_contain_text("published")
    update = forger_for(running).update()
    (tmp_path / "update.safetensors").write_bytes(update.to_bytes())
    keys = {"DARES_JOIN_KEY": JOIN, "DARES_ADMIN_KEY": ADMIN, "UPDATE": update.label.id}
    variables = clean_environment(DARES_SERVER=running.url, no_proxy="*", **keys)
    eventually(lambda: running.status()["ready"])
    routes = page.locator("article").all()
    assert len(routes) >= 12
    for route in routes:
        method, path = route.locator("h3").inner_text().split()
        stranger, member = (running.request(method, path, key).status_code for key in (None, JOIN))
        needed = "the admin" if member == 403 else "the join" if stranger == 401 else "no"
        expect(route).to_contain_text(f"Needs {needed} key.")
        command = ["sh", "-c", route.locator("pre").inner_text() + " --fail-with-body"]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True)
        assert done.returncode == 0, (path, done.stdout)
    assert running.status()["catalog_version"] == 1
