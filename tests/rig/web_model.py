"""The browser client's model and ranking in Node, and seeded sites to compare it with Python on."""

import base64
import json
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from harness import ROOT

from dares.client.inputs import log_of
from dares.client.public.view import View
from dares.client.storage.events import EventColumns
from dares.server.learning.learner import Learner
from dares.shared import errors
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Cut, Episode
from dares.shared.protocol.catalog import CatalogChange
from dares.shared.settings import Settings

NOW, HOUR = 1_800_000_000, 3600
WORDS = [f"w{n}" for n in range(120)]
WORDS += [
    "Straße",
    "İstanbul",
    "ΟΔΟΣ",
    "北京下大雨",
    "すし",
    "서울에서",
    "ฝนตกหนัก",
    "हिन्दी",
    "أَخْبَار",
]
SECTIONS = ["Sport", "sport", "Politics", "Kültür", "天気", "sport|travel"]
FIELDS = Schema(
    # Names sort by code point, and JavaScript's own order would swap the last two.
    item={"title": "text", "section": "category", "tags": "tags", "ｍｉｎ": "number", "𠮷": "text"},  # noqa: RUF001
    user={"age": "number", "town": "category", "likes": "tags"},
    context={"screen": "category", "query": "text", "degrees": "number"},
)
NUMBER = "ｍｉｎ"  # noqa: RUF001
SHAPE = {"width": 6, "units": 5, "slots": 30, "memory": 24}
# Each kind of site, and the settings that its server has beside `SHAPE`.
SITES = {
    "news": {"news": True},
    "lasting": {"news": False, "width": 70},
    "no average": {"news": True, "average": 0, "memory": 1},
    "saved run": {"news": False},
    "first release": {"news": None},
    "first release, no average": {"news": None, "average": 0},
    "first tokeniser": {"news": True},
    "untrained": {"news": True},
    "second formula": {"news": True},
    "nothing timed": {"news": True},
    "no horizon": {"news": True, "horizon": 0, "reward_reading": 1.5, "reward_click": 2},
    "only later": {"news": False, "reward_reading": 0, "reward_return": 3},
    "only clicks": {"news": True, "reward_reading": 0, "horizon": 0},
    "not calibrated": {"news": True, "calibrate": False},
}


@contextmanager
def web_model(node):
    """Gives `js(name, *arguments)`, which runs a call of model_driver.mjs."""
    command = [node, ROOT / "tests/client/web/model_driver.mjs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:

        def js(*call):
            driver.stdin.write(json.dumps(call).encode() + b"\n")
            driver.stdin.flush()
            error, answer = json.loads(driver.stdout.readline())
            if error:
                raise getattr(errors, error, RuntimeError)(answer)
            return answer

        yield js


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def some_of(rng, fields, chance):
    return {name: value for name, value in fields.items() if rng.random() < chance}


def text_of(rng, most):
    return " ".join(pick(rng, WORDS) for _ in range(rng.integers(1, most)))


def random_item(rng, item, *, dated=True, embedded=True):
    usual = {
        "title": text_of(rng, 8) if rng.random() < 0.8 else "Same story " + text_of(rng, 2) * 2,
        "section": pick(rng, SECTIONS),
        "tags": pick(rng, ["all", "all|a| b ", ["all", "c"], text_of(rng, 150).split()]),
        NUMBER: pick(rng, [int(rng.integers(12)), rng.normal(5, 20), "3.5"]),
        "𠮷": pick(rng, [text_of(rng, 200), text_of(rng, 5), 7, 1e-5, True, ""]),
        "link": pick(rng, ["https://news.example/a", "/a", "javascript:alert(1)", "HTTP://a"]),
    }
    if dated:
        usual["published"] = NOW - round(rng.lognormal(10.5, 2)) + HOUR
    if embedded:
        signs = rng.random(256) < np.resize(np.roll([0.9, 0.1, 0.5], rng.integers(3)), 256)
        usual["embedding"] = base64.b64encode(np.packbits(signs)).decode()
    rare = {
        "expires": NOW + round(rng.normal(0, 5 * HOUR)),
        "priority": pick(rng, [1, -1, 0.1, 40]),
        "pinned": pick(rng, [True, False, "no", "yes", " Off ", 0]),
        "Topic": pick(rng, SECTIONS),
    }
    return {"item": item} | some_of(rng, usual, 0.9) | some_of(rng, rare, 0.05)


def random_person(rng, ids):
    """As `scores` and `recommend` of the driver take one."""
    count = pick(rng, [0, 1, 2, 3, 8, 30, 70])
    times = NOW - np.round(rng.lognormal(5, 3, count)).cumsum()[::-1] * pick(rng, [0, 1, 1, 1])
    liked = rng.zipf(1.2, count) % len(ids)
    profile = {"age": rng.normal(30, 40), "town": "Zürich", "likes": ["a", "B"], "other": 1}
    context = {"screen": "Phone", "query": text_of(rng, 4), "degrees": rng.normal(0, 9)}
    return {
        "clicks": [{"item": ids[at], "time": time} for at, time in zip(liked, times, strict=True)],
        "time": NOW + pick(rng, [0, 60, 1700, 4000, 9 * HOUR]),
        "profile": some_of(rng, profile, 0.7),
        "context": some_of(rng, context, 0.7),
    }


def clicks_of(view, person):
    rows = [
        (0, c["item"], c["time"], True, 0, "{}", "", "", None, None, 0) for c in person["clicks"]
    ]
    events = EventColumns.of(rows).on(view.records)
    return log_of(view, events, json.dumps(person["profile"]))


def change_of(items, retired=(), *, full=False):
    return {"origin": "o", "version": 1, "full": full, "items": items, "retired": [*retired]}


class Site(NamedTuple):
    file: bytes
    changes: list
    view: View

    def load(self, js):
        js("reset")
        js("withModel", self.file.hex())
        for change in self.changes:
            js("withChange", json.dumps(change), [])
        return self.view


def site_of(file, changes):
    view = View.empty().with_model(file, None)
    for change in changes:
        view, _ = view.with_change(CatalogChange(**change))
    return Site(file, changes, view)


def with_formula(learner, version, catalog):
    card = learner.card
    terms = card.terms.model_copy(update={"cells": 0} if version == 1 else {})
    stored = card.model_copy(update={"agent_version": version, "terms": terms})
    earlier = Learner(learner.settings, card.encoder, stored)
    earlier.slots = learner.slots
    earlier.follow(catalog)
    return earlier


def learner_for(kind, catalog):
    settings = Settings.of(plain=True, batch_size=6, **SHAPE | SITES[kind])
    learner = Learner.start(settings, FIELDS, catalog)
    if kind == "second formula":
        return with_formula(learner, 2, catalog)
    if not kind.startswith("first"):
        return learner
    stored, encoder = learner.card, learner.card.encoder.model_copy(update={"version": 1})
    if first_formula := kind.startswith("first release"):
        terms = stored.terms.model_copy(update={"cells": 0})
        stored = stored.model_copy(update={"agent_version": 1, "terms": terms})
    earlier = Learner(settings if first_formula else learner.settings, encoder, stored)
    earlier.slots = learner.slots
    earlier.follow(catalog)
    return earlier


def train(learner, view, rng):
    for batch in range(12):
        model = learner.model()
        items, logs = model.placed(view.items), []
        while len(logs) < 6:
            if len(log := clicks_of(view, random_person(rng, items.ids))):
                logs.append(log)
        cuts = [Cut(np.arange(len(log)), None, log.items[:0]) for log in logs]
        episodes = list(map(Episode, logs, cuts, range(6)))
        gradients, counts = learner.agent.gradients(model.training, items, episodes)
        clicks = [items.keys[episode.clicks] for episode in episodes]
        payloads = learner.scheme.payloads(gradients, learner.terms.in_arm(counts), rng, clicks)
        total = type(payloads[0])(*(np.sum(part, 0) for part in zip(*payloads, strict=True)))
        learner.apply(total, [model.label("0" * 32)] * 6, NOW - 200.0 * (12 - batch))


def know_readers(learner, rng):
    """Chances, and worths that reach both bounds. They differ between the two sets of weights."""
    for flat in learner.optimizer.weights, learner.optimizer.average:
        if flat is not None:
            tensors = learner.agent.layout.split(flat)
            tensors["chance"][:] = rng.normal([-0.2, 0.4, -0.6, -0.2, 0.3, -0.3], 0.1)
            tensors["depths"][:] = rng.normal(0, 0.4, len(tensors["depths"]))
            tensors["reading"][:] = rng.normal(0, 0.1, 2)
            tensors["critic"][:] = rng.normal([0.6, -0.2, 0.2, 1], 0.05)


@cache
def site(kind):
    """A model that was trained on random readers, and a catalogue that has changed since."""
    rng = np.random.default_rng([*SITES].index(kind))
    options = {"dated": SITES[kind]["news"] is not False, "embedded": kind != "no average"}
    catalog = [random_item(rng, pick(rng, ["a", "雨", ""]) + str(n), **options) for n in range(340)]
    learner, first = learner_for(kind, catalog[:320]), change_of(catalog[:320], full=True)
    if kind != "untrained":
        train(learner, site_of(learner.model().to_bytes(), [first]).view, rng)
    if learner.agent.formula > 2 and kind not in ("untrained", "nothing timed"):
        know_readers(learner, rng)
    model = learner.model()
    if kind == "lasting":  # a busy site orders its most read by a shorter half-life
        model = replace(model, counts=replace(model.counts, totals=model.counts.totals * 3))
    retired = [record["item"] for record in catalog[3:300:11]]
    file = model.to_bytes() if kind == "saved run" else learner.agent.download(model)
    return site_of(file, [first, change_of(catalog[320:], retired)])
