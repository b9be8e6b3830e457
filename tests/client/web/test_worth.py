"""Chance and worth: Python's numbers, from a real page to the update and the list."""

import json
import re
import time
from contextlib import closing
from dataclasses import replace

import httpx
import numpy as np
import pytest
from harness import ROOT, eventually
from rig import second_chance, second_worth
from rig.publisher import Publisher, Reader
from rig.sites import SMALL, Site, items, node

from dares.client.public.view import View
from dares.shared.agents.sequence import chance, depth, worth
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import SKIP_SECONDS, VISIT_GAP
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import Update

__all__ = ["node"]

DEFINED = vars(chance) | vars(depth) | vars(worth)
CONSTANTS = {name: value for name, value in DEFINED.items() if name.isupper()}
del CONSTANTS["WORTH_TENSORS"], CONSTANTS["FIRST_SLOPE"]  # names, and a first weight


def test_every_copy_of_a_constant_has_pythons_value():
    files = [f"model/{name}.js" for name in ("chance", "features", "state", "worth")]
    files += ["training/critic.js", "training/depths.js", "history.js"]
    source = "".join((ROOT / "client/web" / name).read_text() for name in files)
    found = {
        name: np.prod([*map(float, value.split(" * "))])
        for name, value in re.findall(r"const (\w+) = ([\d.]+(?: \* \d+)?);", source)
    }
    assert found["LATE_SECONDS"] == SKIP_SECONDS
    assert {name: found.get(name) for name in CONSTANTS} == CONSTANTS

    named = {n: x for n, x in CONSTANTS.items() if n not in ("DAY", "ECHOED", "VISIT_GAP")}
    second = vars(second_chance) | vars(second_worth)
    assert {name: second.get(name) for name in named} == named
    page = (ROOT / "docs/protocol.md").read_text()
    stated = re.findall(r"^\| `(\w+)` \| ([\d.]+|true|false) \|", page, re.MULTILINE)
    defaults = worth.WorthOptions().model_dump(exclude={"memory"})
    assert {name: json.loads(value) for name, value in stated} == named | defaults
    assert (SKIP_SECONDS, VISIT_GAP, chance.ECHOED) == (
        604_800,
        1800,
        16,
    )  # which the page writes out


def serve_with(gateway, **tensors):
    """Devices get the server's model with these weights. Gives that model."""
    model = Model.from_bytes(gateway.running.request("GET", "/v1/model").content)
    weights = model.training.copy()
    for name, tensor in tensors.items():
        model.layout.split(weights)[name][:] = tensor(model) if callable(tensor) else tensor
    body = replace(model, ranking=weights, training=weights).to_bytes()

    def meddle(request, forward):
        reply = forward()
        if request.url.path != "/v1/model" or request.method != "GET":
            return reply
        headers = {n: v for n, v in reply.headers.items() if n.startswith(("x-", "access-"))}
        return httpx.Response(200, content=body, headers=headers)

    gateway.meddle = meddle
    return View.empty().with_model(body, None).model


def tensors_sent(model, body):
    return model.layout.split(Update.from_bytes(body).payload.gradient[: model.layout.size])


@pytest.mark.parametrize(
    ("days", "kinds", "ended"), [(3, "sscfscc", False), (6, "sscfscc", True), (20, "ss", True)]
)
def test_both_clients_send_the_same_after_a_pause_whatever_was_archived(
    federation, node, days, kinds, ended
):
    """The click that an update settles, and the skips before it, may be deep in the archive.

    The last visit's events are skipped, clicked or found.
    """
    running = federation(**SMALL, plain=True, batch_size=5, clip=None, timed_share=0)
    running.train()
    tensors = {"reading": [0.1, -0.1], "critic": [0.6, -0.3, 0.1, 0.5]}
    tensors["chance"] = [-0.2, 0.4, -0.6, -0.2, 0.3, -0.3]
    tensors["depths"] = np.sin(np.arange(depth.WORD_CELLS)) / 2
    sent, scores = [], []
    for runner in None, node:
        with closing(Site(running, runner)) as site:
            model, rng = serve_with(site, **tensors), np.random.default_rng(0)
            client = site.synced(skip_penalty=0, explore=0)
            site.now, site.share = 2e9, "0"
            for _ in range(9):
                site.now += 86_400 * 2
                for number in [99, *rng.permutation(59), 59]:
                    site.now += 20
                    clicked = number == 59 or (number > 9 and rng.random() < 0.1)
                    seconds = 45 * rng.random() if clicked else None
                    client.record(f"item-{number}", clicked=bool(clicked), seconds=seconds)
                client.end_visit()
                client.sync(limit=1)
            site.now += 86_400 * days
            for number, kind in enumerate(kinds):
                site.now += 20
                if kind != "f":
                    client.recommend(candidates=items(number))
                if kind != "s":
                    client.record(*items(number), seconds=9 * number if kind == "c" else None)
            if ended:
                client.end_visit()
                client.recommend(candidates=items(9))  # another visit is open, but not the read's
            site.share = "1"
            client.sync(limit=1)
            (body,) = site.uploads
            sent.append(tensors_sent(model, body))
            listed = client.recommend(60, shown=False, include_seen=True)
            scores.append({result.item: result.score for result in listed})
    for tensors in sent:  # each sign is a secret draw; test_gradient.py gives both the same ones
        signs = tensors["reading"][0] / depth.SMALL
        assert signs == pytest.approx(round(signs), abs=1e-3)
        tensors["reading"][0] = round(signs) % 2
    for name in "chance", "critic", "reading":
        assert sent[0][name].any() == ("c" in kinds)
        np.testing.assert_allclose(sent[1][name], sent[0][name], rtol=1e-3, atol=1e-6)
    assert scores[1] == pytest.approx(scores[0], abs=2e-4)


@pytest.fixture
def plain(tmp_path, request):
    """So that a test can read one browser's gradient. Its parameter is the batch size."""
    settings = {"plain": True, "batch_size": request.param, "clip": None, "timed_share": 1}
    with closing(Publisher(tmp_path, size=30, **settings)) as publisher:
        publisher.running.public_key = ""  # for the element's attribute
        publisher.articles(publisher.list('consent="contribute" by="personal"', plain=True))
        yield publisher


@pytest.mark.parametrize("plain", [1], indirect=True)
def test_a_pages_reading_time_reaches_the_servers_model(browser, plain):
    """Seconds are saved every five, and the rest as a link is pressed."""
    gateway = plain.gateway

    def learned():
        model = Model.from_bytes(plain.running.request("GET", "/v1/model").content)
        return model, model.layout.split(model.training)

    with closing(Reader(browser)) as reader:
        page = reader.page
        page.clock.install()
        page.clock.pause_at(time.time() + 10)

        def until(condition):
            return eventually(lambda: page.clock.run_for(0) or condition())

        def follow():
            until(lambda: set(reader.listed()) & set(reader.shown()))
            following = reader.listed()[0]
            page.locator("a[data-item]").first.click()
            page.wait_for_url(following)
            return following

        page.goto(plain.id(0))
        until(lambda: plain.running.status()["applied"] == 1)  # a first click goes at once
        page.clock.run_for(20_000)
        follow()
        until(lambda: set(reader.listed()) & set(reader.shown()))
        page.clock.run_for(0)  # the page's own sync comes first
        assert reader.ask("client.sync()")["held"] == "reading"
        asked = len(gateway.requests)
        page.clock.run_for(7_000)
        reader.ask("client.settle()")
        assert (len(gateway.requests), len(gateway.uploads)) == (asked, 1)  # it does not poll
        assert not learned()[1]["reading"].any()
        brief = follow()
        until(lambda: plain.running.status()["applied"] == 2)
        until(lambda: set(reader.listed()) & set(reader.shown()))
        page.clock.run_for(2_000)
        follow()
        until(lambda: plain.running.status()["applied"] == 3)

    model, weights = learned()
    first, second, _ = (tensors_sent(model, body) for body in gateway.uploads)
    assert not second["depths"].any()  # the first time that a model is told has no words
    assert not first["chance"].any() and second["chance"][[0, -1]].all()  # trust, and place
    read = depth.depth_of_read(np.array(7), worth.WorthOptions().read_seconds)
    assert second["reading"] == pytest.approx(depth.SMALL * np.array([1, 0.5 - read]))
    items = ItemTable.build(plain.catalog, model.card.encoder)
    depths = depth.depths_of(weights, depth.hashed_words(items))
    assert depths.argmin() == items.positions[brief]
    assert depths.max() < 0.5


@pytest.mark.parametrize("plain", [8], indirect=True)
def test_a_list_demotes_what_the_model_knows_to_be_read_briefly(browser, plain):
    plain.running.train()
    home = plain.page("/", plain.list('count="6"', explore=0))

    def sections(**tensors):
        serve_with(plain.gateway, **tensors)
        with closing(Reader(browser)) as visitor:
            visitor.open(home)
            return [link.split("/")[-2] for link in visitor.listed()]

    def brief(model):
        words = depth.hashed_words(ItemTable.build(plain.catalog, model.card.encoder)).dense()
        return -3 * words[[record["topic"] == before[0] for record in plain.catalog]].mean(0)

    before = sections(reading=[0.1, 0])
    after = sections(reading=[0.1, 0], depths=brief)
    assert after[0] != before[0] and after.count(before[0]) < before.count(before[0])
