"""Rows go to the items that are clicked, and to no others."""

import numpy as np
import pytest
from rig.devices import ITEMS, Forger, tiny_seed

from dares.server.learning.slots import FREE, HOLDING, first_owners, hand_over
from dares.shared.catalog.items import item_keys

NOW = 1.8e9


def catalog(*ids, **columns):
    return [
        {"item": item} | {name: values[n] for name, values in columns.items()}
        for n, item in enumerate(ids)
    ]


def keys(*ids):
    return item_keys(ids).tolist()


def handed(owners, use, learned=None):
    """Items are small numbers here, and 0 is a free row."""
    used = sorted(use, key=use.get, reverse=True)
    given = np.array(learned or [0] * len(owners)), np.array(used, np.uint64)
    return hand_over(np.array(owners, np.uint64), *given, np.array([*map(use.get, used)])).tolist()


def test_a_first_catalogue_fills_the_slots_in_order():
    assert first_owners(4, catalog("a", "b", "c")).tolist() == [*keys("a", "b", "c"), FREE]
    assert first_owners(2, []).tolist() == [FREE, FREE]


def test_too_few_slots_go_by_priority_then_publication_then_order():
    assert first_owners(2, catalog("a", "b", "c")).tolist() == keys("b", "c")
    dated = catalog("a", "b", "c", published=[30, 20, 10])
    assert first_owners(2, dated).tolist() == keys("a", "b")
    ranked = catalog("a", "b", "c", published=[30, 20, 10], priority=[0, 0, 1])
    assert first_owners(2, ranked).tolist() == keys("a", "c")


def test_free_rows_go_first_then_the_least_used_then_the_least_learned():
    assert handed([1, 0, 2], {9: 1.0}) == [1, 9, 2]
    assert handed([1, 2, 3], {1: 0.1, 2: 0.01, 3: 0.2, 9: 1.0}, learned=[0, 5, 0]) == [1, 9, 3]
    assert handed([1, 2, 3], {9: 1.0}, learned=[2, 3, 1]) == [1, 2, 9]


def test_an_owner_holds_its_row_against_a_slightly_more_used_item():
    assert handed([1], {1: 1.0, 9: 0.99 * HOLDING}) == [1]
    assert handed([1], {1: 1.0, 9: 1.01 * HOLDING}) == [9]


@pytest.mark.parametrize("seed", range(30))
def test_no_item_has_two_rows_and_rows_come_to_rest(seed):
    rng = np.random.default_rng(seed)
    owners = (rng.permutation(30)[:10] + 1) * (rng.random(10) < 0.8)
    use = {item + 1: rng.pareto(1) for item in rng.permutation(30)[: rng.integers(30)].tolist()}
    after = handed(owners.tolist(), use)
    taken = [item for item in after if item]
    assert len(set(taken)) == len(taken)
    for old, new in zip(owners.tolist(), after, strict=True):
        assert new == old or (new not in owners and use[new] > HOLDING * use.get(old, 0))
    assert handed(after, use) == after


@pytest.fixture
def learner():
    """Items 26 to 29 have the four rows, and have been clicked."""
    made = tiny_seed(plain=True, slots=4).learner(ITEMS)
    step(made, [f"item-{n}" for n in range(26, 30)])
    return made


def step(learner, items, now=NOW, version=None):
    forger = Forger(learner.terms, seed=learner.step)
    label = forger.update(learner.version if version is None else version, learner.step).label
    learner.apply(learner.scheme.add(forger.honest([item]) for item in items), [label], now)


def rows(learner):
    return learner.agent.layout.split(learner.optimizer.weights)["rows"].copy()


@pytest.mark.parametrize("records", [[], ITEMS[:2], ITEMS + catalog("new", priority=[9])])
def test_no_change_of_the_catalogue_changes_the_model(learner, records):
    before = learner.model().to_bytes()
    learner.follow(records)
    assert learner.model().to_bytes() == before


def test_a_row_that_changes_hands_starts_at_zero_and_takes_no_older_gradient(learner):
    step(learner, ["item-0"] * 4)
    slot = learner.slots.tolist().index(*keys("item-0"))
    assert learner.version == learner.step == 2
    assert np.flatnonzero(~rows(learner).any(1)).tolist() == [slot]
    step(learner, ["item-0"] * 4, version=1)
    assert not rows(learner)[slot].any()
    step(learner, ["item-0"] * 4)
    assert rows(learner)[slot].all()


def test_a_retired_item_that_returns_soon_has_kept_its_row(learner):
    before = learner.slots.tolist()
    learner.follow(ITEMS[:-1])
    step(learner, ["item-26", "item-27", "item-28", "item-0"], NOW + 600)
    learner.follow(ITEMS)
    step(learner, ["item-29"] * 4, NOW + 1200)
    assert learner.slots.tolist() == before
    assert not learner.slot_since.any()


def test_a_retired_item_loses_its_row_to_one_that_is_read(learner):
    learner.follow(ITEMS[:-1])
    step(learner, ["item-26", "item-27", "item-28", "item-0"], NOW + 86_400)
    assert learner.slots.tolist() == keys("item-26", "item-27", "item-28", "item-0")


def test_a_few_ancient_members_neither_freeze_rows_nor_shorten_a_step():
    def after(ancient):
        made = tiny_seed(plain=True, slots=4, batch_size=32).learner(ITEMS)
        for _ in range(3):
            step(made, ["item-0"] * 32)
        forger = Forger(made.terms, seed=9)
        labels = [forger.update(*[3 * (n >= ancient)] * 2).label for n in range(32)]
        made.apply(made.scheme.add([forger.honest()] * 32), labels, NOW)
        return made.optimizer.weights

    assert np.array_equal(after(0), after(4))
    assert not np.array_equal(after(0), after(5))
