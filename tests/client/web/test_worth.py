"""What a read is worth: Python's numbers, from a real page to the update and the list."""

import json
import re
import time
from contextlib import closing
from dataclasses import replace

import httpx
import numpy as np
import pytest
from harness import ROOT, eventually
from rig import second_worth
from rig.publisher import Publisher, Reader
from rig.sites import SMALL, Site, items, node

from dares.client.public.view import View
from dares.shared.agents.sequence import worth
from dares.shared.catalog.items import ItemTable
from dares.shared.episodes import SKIP_SECONDS, VISIT_GAP
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import Update

__all__ = ["node"]

CONSTANTS = {name: value for name, value in vars(worth).items() if name.isupper()}
del CONSTANTS["WORTH_TENSORS"]  # which are names


def test_every_copy_of_a_constant_has_pythons_value():
    files = ["model/worth.js", "training/critic.js", "model/state.js", "history.js"]
    source = "".join((ROOT / "client/web" / name).read_text() for name in files)
    found = {
        name: np.prod([*map(float, value.split("*"))])
        for name, value in re.findall(r"const (\w+) = ([\d.e* -]+);", source)
    }
    found["SKIP_SECONDS"] = found["LATE_SECONDS"]
    assert {name: found.get(name) for name in CONSTANTS} == CONSTANTS

    named = {n: x for n, x in CONSTANTS.items() if n not in ("DAY", "SKIP_SECONDS", "VISIT_GAP")}
    assert {name: getattr(second_worth, name, None) for name in named} == named
    page = (ROOT / "docs/protocol.md").read_text()
    stated = re.findall(r"^\| `(\w+)` \| ([\d.]+|true|false) \|", page, re.MULTILINE)
    defaults = worth.WorthOptions().model_dump(exclude={"memory"})
    assert {name: json.loads(value) for name, value in stated} == named | defaults
    assert (SKIP_SECONDS, VISIT_GAP) == (604_800, 1800)  # which the page writes out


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


@pytest.mark.parametrize("days", [3, 20])
def test_both_clients_send_the_same_after_a_pause_whatever_was_archived(federation, node, days):
    """The click that an update settles, and the skips before it, may be deep in the archive."""
    running = federation(**SMALL, plain=True, batch_size=5, clip=None)
    running.train()
    tensors = {"reading": [0.1, -0.1], "critic": [0.2, -0.3, 0.1, 0.5]}
    tensors["depths"] = lambda model: np.sin(np.arange(*model.layout.shapes["depths"])) / 4
    sent, scores = [], []
    for runner in None, node:
        with closing(Site(running, runner)) as site:
            model, rng = serve_with(site, **tensors), np.random.default_rng(0)
            client = site.synced(skip_penalty=0, explore=0)
            site.now, site.share = 2e9, "0"
            for visit in range(10):
                site.now += 86_400 * (days if visit == 9 else 2)
                for item in rng.permutation(items(*range(4 if visit == 9 else 60), 99)):
                    site.now += 20
                    clicked = rng.random() < 0.1 + visit // 9
                    seconds = 45 * rng.random() if clicked and item != "item-1" else None
                    client.record(str(item), clicked=clicked, seconds=seconds)
                client.end_visit()
                site.share = "1" if visit == 9 else "0"
                client.sync(limit=1)
            (body,) = site.uploads
            found = tensors_sent(model, body)
            sent.append(np.r_[found["critic"], found["reading"]])
            listed = client.recommend(60, shown=False, include_seen=True)
            scores.append({result.item: result.score for result in listed})
    assert np.all(sent)
    np.testing.assert_allclose(*sent, rtol=1e-4, atol=1e-6)
    assert scores[1] == pytest.approx(scores[0], abs=2e-4)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """So that a test can read one browser's gradient."""
    settings = {"plain": True, "batch_size": 8, "clip": None}
    with closing(Publisher(tmp_path_factory.mktemp("plain"), size=30, **settings)) as publisher:
        publisher.running.train()
        publisher.running.public_key = ""  # for the element's attribute
        publisher.articles(publisher.list('consent="contribute" by="personal"', plain=True))
        yield publisher


@pytest.mark.parametrize("seconds", [0, 13])
def test_a_pages_seconds_reach_the_update_of_the_next_click(browser, plain, seconds):
    """They are saved every five, and the rest as a link is pressed."""
    model, gateway = serve_with(plain.gateway), plain.gateway
    gateway.requests.clear()
    with closing(Reader(browser)) as reader:
        page = reader.page
        page.clock.install()
        page.clock.pause_at(time.time() + 10)

        def sent(count):
            eventually(lambda: page.clock.run_for(0) or len(gateway.uploads) == count)

        page.goto(plain.id(0))
        sent(1)
        following = eventually(reader.listed)[0]
        page.clock.run_for(1000 * seconds)
        page.locator("a[data-item]").first.click()
        page.wait_for_url(following)
        sent(2)
    first, second = (tensors_sent(model, body) for body in gateway.uploads)
    assert not any(first[name].any() for name in ("critic", "depths", "reading"))
    depth = seconds**2 / (seconds**2 + worth.WorthOptions().read_seconds ** 2)
    assert second["reading"][1] == pytest.approx(worth.SMALL * (0.5 - depth), abs=1e-6)


def test_a_list_demotes_what_the_model_knows_to_be_read_briefly(browser, plain):
    home = plain.page("/", plain.list('count="6"', explore=0))

    def sections(**tensors):
        serve_with(plain.gateway, **tensors)
        with closing(Reader(browser)) as visitor:
            visitor.open(home)
            return [link.split("/")[-2] for link in visitor.listed()]

    def brief(model):
        content = ItemTable.build(plain.catalog, model.card.encoder).content.dense()
        return -content[[record["topic"] == before[0] for record in plain.catalog]].mean(0)

    before = sections(reading=[0.1, 0])
    after = sections(reading=[0.1, 0], depths=brief)
    assert after[0] != before[0] and after.count(before[0]) < before.count(before[0])
