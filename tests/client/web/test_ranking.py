"""Both clients make the same lists, with the same probabilities, fallbacks and reasons."""

import json
from collections import Counter

import numpy as np
import pytest
from rig.web_model import (
    NOW,
    NUMBER,
    SITES,
    change_of,
    clicks_of,
    pick,
    random_item,
    random_person,
    site,
    site_of,
    some_of,
    web_model,
)

from dares.client.options import ClientOptions
from dares.client.public.view import View
from dares.client.ranking import results
from dares.client.ranking.recommending import recommend
from dares.client.ranking.request import Request, kind_of, matching, record_of
from dares.client.ranking.variety import Page
from dares.server.learning.learner import Learner
from dares.shared.catalog.schema import Schema
from dares.shared.errors import DataError
from dares.shared.protocol.catalog import CatalogChange
from dares.shared.settings import Settings

WHERES = [{"section": "SPORT"}, {"section": ["天気", "kültür"], "tags": "c"}, {NUMBER: 3}, {}]
WHERES += [{NUMBER: {"below": 4}}, {"tags": {"set": ["b", "w7"]}}, {"sektion": "x"}, {"𠮷": True}]
WHERES += [{"section": "none such"}, {"section": []}]
OPTIONS = {"explore": 0.0, "skipPenalty": 1.0}


@pytest.fixture(scope="module")
def js(program):
    with web_model(program("node")) as call:
        yield call


class Draws:
    """A generator that makes of uniform numbers what the browser client makes of them."""

    def __init__(self, numbers):
        self.numbers = iter(numbers)

    def random(self, size=None):
        return next(self.numbers) if size is None else np.fromiter(self.numbers, float, size)

    def permutation(self, size):
        return self.random(size).argsort().argsort()


def where_of(where):
    def wanted(value):
        if not isinstance(value, dict):
            return value
        return set(value["set"]) if "set" in value else lambda number: number < value["below"]

    return where and {name: wanted(value) for name, value in where.items()}


def random_request(rng, ids):
    def several(most):
        return [pick(rng, [*ids, "not held"]) for _ in range(rng.integers(most))]

    person = random_person(rng, [*ids, "not held"])
    outside = random_item(rng, "outside") | some_of(rng, {"published": "2027-01-02T03:04"}, 0.5)
    kinds = [{}, {}, {"by": "most_read"}, {"by": "newest"}]
    kinds += [{"relatedTo": r} for r in (pick(rng, ids), pick(rng, [outside, "not held"]))]
    kinds += [{"relatedTo": click["item"]} for click in person["clicks"][:1]]
    rare = {
        "where": pick(rng, WHERES),
        "candidates": several(pick(rng, [2, 25, 200])),
        "exclude": several(100),
        "includeSeen": True,
        "skips": [[item, int(rng.integers(1, 4))] for item in dict.fromkeys(several(200))],
        "pins": False,
        "varied": False,
        "onPage": [item for item in dict.fromkeys(several(50)) if item != "not held"],
    }
    n = pick(rng, [0, 1, 3, 5, 10, 10, 10, 20, 60, 400])
    return person | pick(rng, kinds) | some_of(rng, rare, 0.25) | {"n": n}


def in_python(view, asked, options, draws):
    related = asked.get("relatedTo")
    request = Request(
        n=asked["n"],
        time=asked["time"],
        clicks=clicks_of(view, asked),
        context=json.dumps(asked["context"]),
        include_seen=asked.get("includeSeen", False),
        where=where_of(asked.get("where")),
        related_to=related and record_of(related, view),
        on_page={item: view.records.gist_of(item) for item in asked.get("onPage", ())},
        **{
            k: asked[k]
            for k in ("candidates", "exclude", "skips", "by", "pins", "varied")
            if k in asked
        },
    )
    given = ClientOptions(explore=options["explore"], skip_penalty=options["skipPenalty"])
    return recommend(view, request, given, Draws(draws))


def as_json(result):
    return {
        "item": result.item,
        "score": pytest.approx(result.score, abs=3e-4),
        "probability": pytest.approx(result.probability, rel=1e-5),
        "explored": result.explored,
        "fields": result.fields,
        "title": result.title,
        "link": result.link,
        "fallback": result.fallback and result.fallback._asdict(),
        "reason": result.reason._asdict(),
    }


def parts_at_a_near_tie(found, wanted):
    """Python's scores are float32, so it may swap two that only its rounding tells apart."""
    for ours, theirs in zip(found, wanted, strict=True):
        if ours["item"] != theirs.item:
            return ours["score"] != 0 and abs(ours["score"] - theirs.score) < 3e-5
    return False


def compare(js, view, seed, count):
    """Counts each fallback and each kind of reason that came up."""
    rng, seen = np.random.default_rng(seed), Counter()
    for _ in range(count):
        asked = random_request(rng, view.items.ids or ["not held"])
        options = {"explore": pick(rng, [0, 0.05, 0.4, 1]), "skipPenalty": pick(rng, [0, 1, 2.5])}
        draws = rng.random(2 * asked["n"] + 1).tolist()
        found, wanted = (
            js("recommend", asked, options, draws),
            in_python(view, asked, options, draws),
        )
        if parts_at_a_near_tie(found["results"], wanted):
            seen["near tie"] += 1
            continue
        assert [r["item"] for r in found["results"]] == [r.item for r in wanted], asked
        assert found["results"] == [*map(as_json, wanted)], asked
        assert found["fallback"] == (wanted.fallback and wanted.fallback._asdict()), asked
        seen.update([wanted.fallback, *(result.reason.kind for result in wanted)])
    assert seen.get("near tie", 0) <= 3
    return seen


@pytest.mark.parametrize("kind", SITES)
def test_random_requests(js, kind):
    seen = compare(js, site(kind).load(js), [*SITES].index(kind), 70)
    expected = ["pinned", "exploring", "read", "boosted", "new", "general"]
    if kind == "untrained":
        expected += [results.NO_MODEL, results.ONLY_CONTENT, results.NO_COUNTS]
    elif kind == "news":
        expected += ["trending", results.NO_HISTORY, results.UNKNOWN_ITEM]
    assert set(expected) <= seen.keys()


def test_without_a_model_or_a_catalogue(js):
    js("reset")
    assert compare(js, View.empty(), 0, 3).keys() == {results.NO_CATALOG}
    change = site("untrained").changes[0]
    change = change | {"items": [item | {NUMBER: 1} for item in change["items"]]}
    js("withChange", json.dumps(change), [])
    assert results.NO_MODEL in compare(
        js, View.empty().with_change(CatalogChange(**change))[0], 0, 30
    )


def test_a_crowded_subject_is_passed_over_for_a_thousand_places_and_no_more(js):
    items = [
        {"item": n, "section": "rare" if n in (5, 300, 1150) else "common"} for n in range(1200)
    ]
    view = site_of(site("untrained").file, [change_of(items)]).load(js)
    asked = {"n": 10, "time": NOW, "clicks": [], "profile": {}, "context": {}}
    listed = [result["item"] for result in js("recommend", asked, OPTIONS, [0.5] * 10)["results"]]
    assert listed == [result.item for result in in_python(view, asked, OPTIONS, [0.5] * 10)]
    assert {"5", "300", "1150"} & set(listed) == {"300", "1150"}


def test_another_agents_model_ranks_as_none(js):
    change = site("untrained").changes[0]
    learner = Learner.start(Settings.of(preset="paper"), Schema(), change["items"])
    untrained = site_of(learner.agent.download(learner.model()), [change])
    untrained.load(js)
    learner.step = 9
    js("withModel", learner.agent.download(learner.model()).hex())
    asked = {"n": 10, "time": NOW, "clicks": [], "profile": {}, "context": {}}
    found = js("recommend", asked, OPTIONS, [0.5] * 10)
    assert found["results"] == [
        *map(as_json, in_python(untrained.view, asked, OPTIONS, [0.5] * 10))
    ]
    assert found["fallback"] == results.NO_MODEL._asdict()


@pytest.mark.parametrize("where", [None, *WHERES])
def test_the_catalogue_newest_first(js, where):
    view = site("news").load(js)
    found = np.flatnonzero(matching(view, NOW, where_of(where)))
    found = found[view.items.published[found].argsort(kind="stable")[::-1]]
    assert js("catalogOf", NOW, where) == [view.records.fields_of(view.items.ids[n]) for n in found]


def test_pages(js):
    rng, page, steps, wanted, now = np.random.default_rng(0), Page(), [], [], NOW
    for number in range(200):
        now += pick(rng, [0, 1, 1, 4, 11, -12])
        by, related, where = pick(rng, [None, "newest"]), rng.random() < 0.3, pick(rng, WHERES[:6])
        where = dict(pick(rng, [iter, reversed])(where.items()))
        if rng.random() < 0.1:
            steps.append(None)
            wanted.append(page.leave())
            continue
        kind, items = kind_of(by, related, where_of(where)), [f"{number}a", f"{number}b"]
        steps.append({"by": by, "related": related, "where": where, "time": now, "items": items})
        wanted.append(sorted(page.beside(kind, now)))
        page.add(kind, now, dict.fromkeys(items))
    assert js("pages", steps) == wanted


@pytest.mark.parametrize(
    "bad",
    [
        {"where": "sport"},
        {"where": ["section"]},
        {"where": {"section": None}},
        {"where": {"section": [["a"]]}},
        {"relatedTo": True},
        {"relatedTo": ""},
        {"relatedTo": {"title": "no id"}},
        {"relatedTo": {"item": "outside", NUMBER: "many"}},
        {"relatedTo": {"item": "outside", "published": "2027-13-45"}},
    ],
)
def test_a_bad_request_is_an_error(js, bad):
    site("news").load(js)
    with pytest.raises(DataError):
        js("recommend", {"n": 3, "time": NOW, "clicks": []} | bad, OPTIONS, [0.5] * 3)


def test_a_stored_value_that_does_not_fit_is_left_out_but_a_new_one_is_refused(js):
    view, bad = site("news").load(js), {"age": "old", "town": "Bergen"}
    with pytest.raises(DataError, match="'age' takes a finite number"):
        js("profileOf", bad)
    asked = {"n": 5, "time": NOW, "clicks": [], "profile": bad, "context": {"degrees": [1]}}
    wanted = in_python(view, asked, OPTIONS, [0.5] * 5)
    assert js("recommend", asked, OPTIONS, [0.5] * 5)["results"] == [*map(as_json, wanted)]
