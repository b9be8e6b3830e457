"""What an operator's programs see: the status over time, metrics, alerts and readiness."""

import time

import pytest
from harness import ADMIN, JOIN, eventually, small_catalog
from prometheus_client.parser import text_string_to_metric_families
from rig.devices import TINY
from rig.traffic import TRIAL, send_clicks, send_garbage, send_trial, set_feed

from dares.server.storage.queue import Commit


def samples(running, key):
    families = text_string_to_metric_families(running.request("GET", "/metrics", key).text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def watched(running, key=ADMIN, span="all"):
    return running.request("GET", f"/v1/status?span={span}", key).json()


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


def test_each_arms_rate_over_time_adds_up_and_is_only_for_the_admin(federation, backend):
    running = federation(plain=True, redis_url=backend, **TRIAL)
    send_trial(running, agent=(20, 6), most_read=(20, 3))
    periods = watched(running)["timeline"]["periods"]
    assert sum(period["applied"] for period in periods) == 64
    for arm, clicks in [("agent", 6), ("most_read", 3)]:
        assert sum(period["rates"][arm]["clicked"] for period in periods) == 32 * clicks
    assert {period["rates"] for period in watched(running, JOIN)["timeline"]["periods"]} == {None}
    assert not {"timeline", "trending"} & running.request("GET", "/v1/status", JOIN).json().keys()
    assert running.request("GET", "/v1/status?span=decade").status_code == 422

    found, lift = samples(running, ADMIN), running.status()["trial"]["lifts"][0]
    assert found["dares_lift", "agent", "low", "most_read"] == pytest.approx(lift["low"])
    assert not any(name == "dares_lift" for name, *_ in samples(running, JOIN))


def test_trending_has_only_what_is_public_and_current(federation):
    catalog = small_catalog()
    catalog[1] |= {"title": "word " * 200, "link": "javascript:alert(1)"}
    running = federation(plain=True, catalog=catalog, **TINY)
    send_clicks(running, {f"item-{n}": 24 - 4 * n for n in range(6)})
    items = watched(running, JOIN)["trending"]["items"]
    assert [own["item"] for own in items] == [f"item-{n}" for n in range(6)]
    assert items[0]["share"] == pytest.approx(24 / 84, rel=0.05)
    assert (items[0]["title"], items[0]["link"]) == (catalog[0]["title"], catalog[0]["link"])
    assert len(items[1]["title"]) <= 50 and items[1]["link"] is None

    edits = [
        {"item": "item-0", "blocked": True},
        {"item": "item-2", "published": time.time() + 3600},
        {"item": "item-3", "expires": time.time() - 1},
    ]
    running.request("PATCH", "/v1/catalog", json={"items": edits, "retired": ["item-4"]})
    for key in (JOIN, ADMIN):
        left = watched(running, key)["trending"]["items"]
        assert [own["item"] for own in left] == ["item-1", "item-5"]


def test_only_the_admin_learns_which_feed_fails(federation):
    running = federation(plain=True, **TINY)
    set_feed(running, read_at=time.time() - 3600, error="feeds.example.org answered 500")
    assert running.status()["feeds"][0]["error"] == "feeds.example.org answered 500"
    assert samples(running, ADMIN)["dares_feed_age_seconds",] == pytest.approx(3600, abs=60)
    public = running.request("GET", "/v1/status?span=day", JOIN)
    assert "feed" in public.json()["alerts"] and "example.org" not in public.text
