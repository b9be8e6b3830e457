"""The browser client reads a model and a catalogue, and scores items, as the Python one does."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from rig import second_client
from rig.web_model import (
    SITES,
    change_of,
    clicks_of,
    pick,
    random_item,
    random_person,
    site,
    web_model,
)

from dares.client.inputs import contexts_of
from dares.client.public.view import View, surplus
from dares.server.learning.learner import Learner
from dares.shared.agents.agent import Query
from dares.shared.catalog.counts import ClickCounts
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import item_keys
from dares.shared.errors import ProtocolError
from dares.shared.protocol.catalog import CatalogChange, item_id
from dares.shared.protocol.model import read_header
from dares.shared.settings import Settings

VECTORS = json.loads(second_client.VECTORS.read_bytes())
GIVEN, EXPECTED = VECTORS["given"], VECTORS["expected"]


@pytest.fixture(scope="module")
def js(program):
    with web_model(program("node")) as call:
        yield call


def nonzero(cells):
    return {str(column): value for column, value in cells if value}


def assert_same_table(js, view):
    table, items = js("table"), view.items
    assert js("held") == [items.ids, (items.expires == -np.inf).tolist()]
    assert table["records"] == [view.records.fields_of(item) for item in items.ids]
    assert table["keys"] == [str(key) for key in items.keys]
    content = np.zeros((len(items), items.content.width))
    for row, cells in zip(content, table["content"], strict=True):
        row[[column for column, _ in cells]] = [value for _, value in cells]
    np.testing.assert_allclose(content, items.content.dense(), atol=1e-6)
    words = np.split(items.words.columns, items.words.offsets[1:-1])
    assert [*map(sorted, table["words"])] == [row.tolist() for row in words][: len(items)]
    signs = [np.packbits(row > 0).tolist() if row.any() else [] for row in items.embeddings]
    assert table["signs"] == signs


def test_the_protocols_vectors(js):
    learner = Learner(Settings.of(**GIVEN["options"]), Encoder(**GIVEN["encoder"], version=2))
    weights = second_client.weights_of(GIVEN).astype(np.float32)
    owners = np.array([item_keys([i])[0] if i else 0 for i in GIVEN["slot_owners"]], np.uint64)
    levels, totals, time = GIVEN["counts"].values()
    counts = item_keys([*levels]), np.array([*levels.values()], np.uint8), np.array(totals), time
    model = replace(learner.model(), ranking=weights, training=weights, slots=owners)
    js("reset")
    js("withModel", replace(model, counts=ClickCounts(*counts)).to_bytes().hex())
    js("withChange", json.dumps(change_of(GIVEN["catalog"])), [])

    (ids, _), table = js("held"), js("table")
    assert js("tokens", GIVEN["tokens"], 2) == EXPECTED["tokens"]
    assert dict(zip(ids, table["keys"], strict=True)) == EXPECTED["item_keys"]
    assert js("model")["layout"] == sorted(map(list, GIVEN["shapes"].items()))
    personal = [js("profileOf", GIVEN["profile"])]
    personal += [js("contextOf", query["context"]) for query in GIVEN["queries"]]
    found = [*map(nonzero, [*table["content"], *map(enumerate, personal)])]
    wanted = [*EXPECTED["item_features"], EXPECTED["profile_features"]]
    assert found == [pytest.approx(w, abs=1e-4) for w in wanted + EXPECTED["context_features"]]
    for query, scores in zip(GIVEN["queries"], EXPECTED["scores"], strict=True):
        clicks = [event for event in GIVEN["events"][: query["events"]] if event["clicked"]]
        all_scores = js("scores", query | {"clicks": clicks, "profile": GIVEN["profile"]})
        assert {i: all_scores[ids.index(i)] for i in scores} == pytest.approx(scores, abs=1e-4)


def test_keys_of_ids_of_every_length(js):
    ids = ["é" * (n % 2) + "x" * n for n in range(1, 200)] + ["𠮷" * 1000]
    ids += [7, 7.0, -0.0, 0.5, 1e-5, 1.5e-10, 0.0001, 1e21]
    assert js("keys", ids) == [str(key) for key in item_keys([*map(item_id, ids)])]


@pytest.mark.parametrize("kind", SITES)
def test_model_and_features(js, kind):
    view = site(kind).load(js)
    found, (model, agent) = js("model"), view.loaded()
    assert (found["version"], found["step"]) == (model.version, model.step)
    assert (found["digest"], found["unknown"]) == (hashlib.sha256(site(kind).file).hexdigest(), [])
    card = model.card.model_dump(mode="json")
    card["terms"] = {"cells": 0, "proof_version": 0, "shares": {}} | card["terms"]
    assert found["card"] == card | {"options": vars(agent.options)}
    for use in ("ranking", "training"):
        weights = np.concatenate([found[use][name] for name, _ in found["layout"]])
        assert np.array_equal(weights, getattr(model, use))
    assert found["counts"]["ranks"] == model.counts.ranks[:-1].tolist()
    assert_same_table(js, view)


def test_the_digest_needs_no_web_crypto(js):
    file = site("news").file
    assert js("withoutWebCrypto", file.hex()) == [None, hashlib.sha256(file).hexdigest()]


@pytest.mark.parametrize("part", ["model", "catalog"])
def test_what_another_release_stored_is_not_used(js, part):
    site("news").load(js)
    with pytest.raises(ProtocolError, match="fetched again"):
        js("storedBy", {part: {"form": 0}})


def test_the_sites_have_every_format_and_version():
    headers = [read_header(site(kind).file) for kind in SITES]
    assert {header.format for header in headers} == {1, 2, 3}
    versions = {(header.card.agent_version, header.card.tokenizer_version) for header in headers}
    assert versions == {(1, 1), (2, 2), (3, 1), (3, 2)}


@pytest.mark.parametrize("kind", [kind for kind in SITES if kind != "untrained"])
def test_scores(js, kind):
    view, rng = site(kind).load(js), np.random.default_rng(0)
    people = [random_person(rng, view.items.ids) for _ in range(40)]
    people += [person | {"time": 0} for person in people[:4]]
    people += [people[0] | {"clicks": [{"item": item, "time": 5} for item in view.items.ids]}]
    for person in people:
        (context,) = contexts_of(view, [json.dumps(person["context"])])
        skips = rng.integers(len(view.items), size=pick(rng, [0, 1, 40, 65, 2000]))
        query = Query(clicks_of(view, person), person["time"], context, skips=skips)
        found = js("scores", person | {"skips": [view.items.ids[item] for item in skips]})
        np.testing.assert_allclose(found, view.ranker.scores(query), atol=2e-4, rtol=1e-5)


def test_half_precision_is_read_exactly(js):
    model = site("saved run").view.model
    every = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    for part in np.array_split(every[np.isfinite(every)], 2**16 // model.layout.size + 1):
        weights = np.resize(part, model.layout.size)
        js("withModel", replace(model, ranking=weights).to_bytes().hex())
        found = js("model")
        assert [x for name, _ in found["layout"] for x in found["ranking"][name]] == [*weights]


def test_a_model_with_other_fields_encodes_the_catalogue_again(js):
    first, second = site("first release"), site("news")
    view = first.load(js)
    assert js("withModel", first.file.hex())
    assert not js("withModel", second.file.hex())
    assert_same_table(js, view.with_model(second.file, None))
    assert not js("withUnfitModel", first.file.hex())
    assert_same_table(js, view)


@pytest.mark.parametrize("seed", range(3))
def test_changes_leave_the_same_items(js, seed):
    rng, view = np.random.default_rng(seed), site("news").load(js)
    known = {record["item"]: record for record in site("news").changes[0]["items"]}
    for _ in range(12):
        names = [pick(rng, [*known, "new", str(rng.integers(50))]) for _ in range(rng.integers(90))]
        known |= {n: random_item(rng, n) for n in names if n not in known or rng.random() < 0.3}
        retired = [pick(rng, [*known, "never held"]) for _ in range(rng.integers(40))]
        change = change_of(
            [known[n] for n in dict.fromkeys(names)], retired, full=rng.random() < 0.3
        )
        view, _ = view.with_change(CatalogChange(**change))
        js("withChange", json.dumps(change), [])
        assert js("withChange", json.dumps(change), []), "the same change again changes nothing"
        assert_same_table(js, view)
    person = random_person(rng, view.items.ids) | {"context": {}}
    query = Query(clicks_of(view, person), person["time"], contexts_of(view, ["{}"])[0])
    np.testing.assert_allclose(js("scores", person), view.ranker.scores(query), atol=2e-4)


def test_the_oldest_retired_items_are_forgotten_unless_they_were_clicked(js):
    view, clicked = View.empty(), ["3", "40", "5200", "11000"]
    js("reset")
    for first, last in [(0, 5100), (5100, 10_400), (10_400, 10_410), (20, 60), (11_000, 11_900)]:
        change = change_of([{"item": n} for n in range(first, last)], full=True)
        view, _ = view.with_change(CatalogChange(**change), clicked)
        js("withChange", json.dumps(change), clicked)
        assert js("held") == [view.items.ids, (view.items.expires == -np.inf).tolist()]
    retired = [item for item, gone in zip(*js("held"), strict=True) if gone]
    forgotten = surplus(retired, len(view.items) - len(retired))
    assert forgotten == ["3", "5200"]
    assert not js("withoutSurplus")
    assert js("held")[0] == [item for item in view.items.ids if item not in forgotten]
    assert js("withoutSurplus")
