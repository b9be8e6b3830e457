"""The rules for visits, credit and the outbox, as the tables that a port must match."""

import pytest

from dares.client.history import Event, Source, StoredEvent, counts_of, credit, open_visit
from dares.client.sending.outbox import outcome
from dares.shared.protocol.update import Receipt, discarded

SHOWN = Event("a", 10, clicked=False, context='{"page": 1}', source=Source.SHOWN, probability=0.5)
CLICK, SKIP = Event("a", 20, clicked=True, rating=4), Event("a", 20, clicked=False)
CREDITED = SHOWN._replace(time=20, clicked=True, rating=4)
AGAIN = CLICK._replace(source=Source.SHOWN)


@pytest.mark.parametrize(("active", "visit"), [(100, 3), (70, 3), (69, None), (None, None)])
def test_a_visit_is_open_until_it_is_ended_or_idle(active, visit):
    assert open_visit(3, active, now=100, idle_seconds=30) == visit


def stored(event, visit=2, planned=False, consented=True):
    return StoredEvent(event, visit, planned, consented)


@pytest.mark.parametrize(
    ("new", "last", "wanted"),
    [
        (CLICK, None, ("add", CLICK)),
        (CLICK, stored(SHOWN), ("replace", CREDITED)),
        (CLICK, stored(SHOWN, visit=1), ("replace", CREDITED)),
        (CLICK, stored(SHOWN, planned=True), ("add", CREDITED._replace(source=Source.LATE))),
        (CLICK, stored(SHOWN, consented=False), ("add", CREDITED._replace(source=Source.FOUND))),
        (CLICK, stored(CREDITED), ("rate", CLICK)),
        (CLICK, stored(CREDITED, visit=1), ("add", CLICK)),
        (CLICK, stored(SKIP), ("add", CLICK)),
        (AGAIN, stored(SHOWN, visit=1), ("add", AGAIN)),
        (SKIP, stored(SHOWN), ("rate", SKIP)),
        (SKIP, stored(CREDITED), ("rate", SKIP)),
        (SKIP, stored(SHOWN, visit=1), ("add", SKIP)),
    ],
)
def test_credit_in_the_second_visit(new, last, wanted):
    assert credit(new, 2, last) == wanted


def test_a_late_click_turns_a_counted_skip_into_a_counted_click():
    skip, late = counts_of(Source.SHOWN, False), counts_of(Source.LATE, True)
    assert tuple(map(sum, zip(skip, late, strict=True))) == counts_of(Source.SHOWN, True)
    assert counts_of(Source.SHOWN, True) == (1, 1, 1, 1)
    assert [counts_of(Source.FOUND, c) for c in (True, False)] == [(1, -1, 0, 0), (1, 1, 0, 0)]


@pytest.mark.parametrize(
    ("receipt", "uploading", "wanted"),
    [
        (None, True, ("refused", False)),
        (None, False, ("empty", True)),
        (Receipt(state="queued"), True, ("queued", False)),
        (Receipt(state="applied", version=1), False, ("applied", True)),
        (discarded("expired"), False, ("discarded", False)),
        (discarded("damaged"), False, ("discarded", True)),
        (discarded("bad_proof"), True, ("refused", False)),
        (discarded("bad_proof"), False, ("refused", False)),
        (discarded("replayed"), False, ("discarded", False)),
        (discarded("budget_spent"), False, ("discarded", True)),
    ],
)
def test_an_update_is_charged_if_it_may_have_been_unmasked(receipt, uploading, wanted):
    assert outcome(receipt, uploading=uploading) == wanted
