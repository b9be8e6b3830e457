"""A device is told what was lost, and keeps what it can. These run against both clients."""

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from harness import eventually
from rig.gateway import passing
from rig.sites import click, node, site, solo

import dares
from dares.shared.privacy.identity import Identity

__all__ = ["node", "site", "solo"]
WRONG_KEY = X25519PrivateKey.generate().public_key().public_bytes_raw().hex()


def test_a_wrong_key_is_noticed_before_an_episode_is_spent(site):
    news = site()
    eventually(lambda: "X-Dares-Keyholder" in news.running.request("GET", "/v1/model").headers)
    with pytest.raises(dares.SettingsError, match="does not have the key"):
        (reader := news.reader("person", keyholder=WRONG_KEY)).sync()
    assert (news.uploads, len(reader.recommend(3, shown=False))) == ([], 3)

    news.headers = {"X-Dares-Keyholder": None}
    with pytest.raises(dares.ServiceError, match=r"discarded as unreadable.*key"):
        reader.sync()
    news.headers = {}
    report = news.client("person").sync()
    assert (report.sent, report.discarded) == (1, ("unreadable",) * 3)


def test_a_discard_is_reported_once_and_sent_again_where_that_can_help(solo):
    again = {"other_terms": 1, "rolled_back": 1, "crowded_out": 1, "unreadable": 1}
    for reason, sent in (again | {"expired": 0, "replayed": 0, "damaged": 0}).items():
        queued, lost = {"state": "queued"}, {"state": "discarded", "reason": reason}
        solo.on_upload(lambda request, send, own=queued: httpx.Response(202, json=own))
        click(client := solo.client(), 1, wait=0)
        solo.meddle = lambda request, send, own=lost: httpx.Response(200, json=own)
        assert client.settle()
        solo.meddle = passing
        report = client.sync(30)
        assert (report.sent, report.discarded, client.sync().discarded) == (sent, (reason,), ())
    assert solo.counted()["steps"] == len(again)


def test_a_server_that_discards_everything_gets_three_tries_a_sync(solo):
    lost = {"state": "discarded", "reason": "crowded_out"}
    solo.on_upload(lambda request, send: httpx.Response(200, json=lost))
    report = click(solo.client(daily_updates=None), 1)
    assert (report[1:], report.discarded) == ((0, 1, False), ("crowded_out",) * 3)


def test_a_missing_identity_is_an_error_and_the_episode_waits_for_one(site):
    issuer = Ed25519PrivateKey.generate()
    news = site(batch_size=2, policy={"issuer": issuer.public_key().public_bytes_raw().hex()})
    news.reader(identity=Identity.issue("other", issuer).token()).sync()
    with pytest.raises(dares.SettingsError, match=r"unsigned.*identity"):
        news.reader("person").sync(30)
    report = news.client("person", identity=Identity.issue("person", issuer).token()).sync(30)
    assert (report.version, report.sent, report.discarded) == (1, 1, ("unsigned",))


def test_a_proxys_413_is_named_and_not_tried_again_at_once(solo):
    solo.refuse_uploads(413)
    with pytest.raises(dares.ServiceError, match=r"proxy.*413.*too large"):
        click(client := solo.client(), 1)
    solo.meddle = passing
    assert (len(solo.uploads), client.sync(30).sent, solo.counted()["steps"]) == (1, 1, 1)


def test_a_client_sees_what_another_on_its_store_downloaded(solo):
    reading, syncing = (solo.client("person", explore=0) for _ in range(2))

    def both_lists():
        syncing.sync()
        return [client.recommend(100, shown=False) for client in (reading, syncing)]

    assert reading.recommend().fallback.reason == "no catalogue yet"
    assert [len(each) for each in both_lists()] == [60, 60]
    solo.running.request("PATCH", "/v1/catalog", json={"retired": ["item-1"]})
    assert [len(each) for each in both_lists()] == [59, 59]
    solo.running.train()
    first, second = both_lists()
    assert (first, first.fallback.reason) == (second, "no history yet")


@pytest.mark.parametrize("etag", ['W/"weak"', None])
def test_the_servers_etag_is_neither_needed_nor_sent_back(solo, etag):
    solo.headers = {"ETag": etag}
    (client := solo.synced()).sync()
    asked = solo.requests[-1].headers["If-None-Match"]
    again = solo.running.request("GET", "/v1/model", headers={"If-None-Match": asked})
    assert again.status_code == 304
    assert click(client, 1).sent == 1
