"""Choosing the shortlist, on synthetic articles."""

import random

import numpy as np
import pytest
from pydantic_core import to_json
from rig.articles import GAP, Newsroom

from dares.shared.catalog.items import item_keys
from dares.shared.catalog.shortlist import CatalogIndex, shortlist
from dares.shared.io.compression import compressed

NOW = 1_800_000_000.0


@pytest.fixture(scope="module")
def articles():
    return Newsroom().until(NOW, 5000)


def ids(records):
    return [record["item"] for record in records]


def chosen(catalog, rows=(), read=(), before=(), now=NOW):
    keys = (item_keys(ids(records)) for records in (rows, read))
    return shortlist(CatalogIndex.of(catalog), now, *keys, ids(before))


def size(records):
    return len(compressed(to_json(records), text=True))


def test_a_small_catalogue_has_none(articles):
    expired = [record | {"expires": NOW - 1} for record in articles[:300]]
    assert chosen(expired + articles[-900:]) is None
    assert chosen([]) is None


def test_it_has_rows_what_is_read_priorities_and_the_newest(articles):
    catalog = [*articles]
    catalog[7] = catalog[7] | {"priority": 1}
    catalog[-2] = catalog[-2] | {"expires": NOW}
    catalog[-3] = catalog[-3] | {"published": NOW + 1}
    catalog[-4] = catalog[-4] | {"published": NOW}
    rows, read = catalog[100:356], [*catalog[300:700], {"item": "retired"}, catalog[-2]]
    listed = chosen(catalog, rows, read)
    assert set(ids(listed)) >= set(ids([*catalog[100:700], catalog[7], *catalog[-500:-3]]))
    assert not set(ids(listed)) & set(ids(catalog[-3:-1]))
    assert len(set(ids(listed))) == len(listed) and size(listed) < 115_000


@pytest.mark.parametrize("extras", [{}, {"embedding": True}, {"body": 600}], ids=str)
def test_larger_items_make_it_shorter_and_no_heavier(extras):
    catalog = Newsroom(**extras).until(NOW, 2000)
    assert 100_000 < size(chosen(catalog, catalog[:256], catalog[:400])) < 115_000


def test_rows_beyond_the_budget_leave_room_for_the_rest(articles):
    listed = set(ids(chosen(articles, articles[:3000], articles[3000:3050])))
    assert listed >= set(ids(articles[:3050] + articles[-100:]))


def test_a_catalogue_without_times_gets_more_room_and_prefers_those_listed_last(articles):
    films = [{"item": record["item"], "title": record["title"]} for record in articles]
    assert chosen(films) is None
    films += [{"item": f"copy-{film['item']}", "title": film["title"]} for film in films]
    listed = chosen(films, films[:3000])
    assert set(ids(listed)) >= set(ids(films[:3000] + films[-3000:]))
    assert size(listed) < 310_000


def test_it_stands_still_until_something_happens(articles):
    first = chosen(articles, read=articles[:400])
    assert ids(chosen(articles, read=articles[:400], before=first)) == ids(first)
    rng, catalog, before, left = random.Random(0), [*articles], first, set()
    for fresh in Newsroom(1).until(NOW + 30 * GAP, 30):
        catalog.append(fresh | {"item": f"new-{fresh['item']}"})
        read = rng.sample(articles[:400], 400)
        after = chosen(catalog, read=read, before=before, now=fresh["published"])
        assert set(ids(after)) - set(ids(before)) == {catalog[-1]["item"]}
        left, before = left | set(ids(before)) - set(ids(after)), after
    assert len(left) < 70


def test_a_catalogue_at_the_edge_does_not_switch_back_and_forth(articles):
    count = next(n for n in range(1000, 2000, 20) if chosen(articles[-n:]))
    before = chosen(articles[-count:])
    assert chosen(articles[40 - count :]) is None
    assert chosen(articles[40 - count :], before=before[:-60]) is not None


@pytest.mark.parametrize("seed", range(3))
def test_an_index_that_follows_changes_is_the_one_made_afresh(seed):
    rng, catalog, index = random.Random(seed), {}, CatalogIndex.of([])
    for _ in range(100):
        named = [str(number) for number in rng.sample(range(30), 6)]
        items = [{"item": i, "priority": rng.randrange(3)} for i in named[: rng.randrange(4)]]
        retired = named[4 : 4 + rng.randrange(3)]
        catalog |= {record["item"]: record for record in items}
        catalog = {item: record for item, record in catalog.items() if item not in retired}
        index, afresh = index.with_change(items, retired), CatalogIndex.of([*catalog.values()])
        assert list(index.records) == list(afresh.records)
        assert np.array_equal(index.keys, afresh.keys)
        assert np.array_equal(index.best_first, afresh.best_first)
