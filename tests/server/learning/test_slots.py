import numpy as np

from dares.server.learning.slots import FREE, assign_slots
from dares.shared.catalog.items import item_keys


def catalog(*ids, **columns):
    return [
        {"item": item} | {name: values[n] for name, values in columns.items()}
        for n, item in enumerate(ids)
    ]


def owners(slots, records):
    return set(assign_slots(np.zeros(slots, np.uint64), records).tolist())


def keys(*ids):
    return set(item_keys(ids).tolist())


def test_a_first_catalogue_fills_the_slots_in_order():
    assigned = assign_slots(np.zeros(4, np.uint64), catalog("a", "b", "c"))
    assert assigned.tolist() == [*item_keys(["a", "b", "c"]).tolist(), FREE]


def test_an_item_keeps_its_slot_and_a_newcomer_takes_a_freed_one():
    before = assign_slots(np.zeros(3, np.uint64), catalog("a", "b", "c"))
    after = assign_slots(before, catalog("d", "c", "a"))
    assert after.tolist() == item_keys(["a", "d", "c"]).tolist()


def test_too_few_slots_go_by_priority_then_publication_then_order():
    assert owners(2, catalog("a", "b", "c")) == keys("b", "c")
    assert owners(2, catalog("a", "b", "c", published=[30, 20, 10])) == keys("a", "b")
    ranked = catalog("a", "b", "c", published=[30, 20, 10], priority=[0, 0, 1])
    assert owners(2, ranked) == keys("a", "c")


def test_an_empty_catalogue_frees_every_slot():
    before = assign_slots(np.zeros(2, np.uint64), catalog("a", "b"))
    assert assign_slots(before, []).tolist() == [FREE, FREE]
