"""The device's arm: the application's choice, or its own draw in the server's trial."""

import hmac
from bisect import bisect
from itertools import accumulate
from typing import NamedTuple

from dares.client.storage.store import Store
from dares.shared.protocol.terms import Terms
from dares.shared.trials import GROUPS

USUAL_ARM = "agent"


class Place(NamedTuple):
    shares: dict[str, float]  # of the trial that it was drawn for
    arm: str = USUAL_ARM
    group: int = 0


def place_in(store: Store, terms: Terms | None = None) -> Place:
    """It is drawn once for each trial, as soon as `terms` show a new one."""
    place = _stored(store)
    if terms and terms.shares != place.shares:
        with store.writing() as db:
            if terms.shares != (place := _stored(store)).shares:  # another process may have drawn
                store.set_fact("trial", place := _drawn(store.secret(), terms))
                # What was shown before would count against the arm that it shares a name with.
                db.execute("UPDATE events SET arm = NULL WHERE arm IS NOT NULL")
    return place._replace(arm=store.fact("arm", place.arm))


def _stored(store: Store) -> Place:
    return Place(*store.fact("trial", [{}]))


def _drawn(secret: bytes, terms: Terms) -> Place:
    if not (arms := terms.trial_arms):
        return Place({})
    drawn = hmac.digest(secret, b"arm" + terms.digest(), "sha256")
    ends = list(accumulate(terms.shares[arm] for arm in arms))
    point = int.from_bytes(drawn[:4], "little") / 2**32 * ends[-1]
    return Place(terms.shares, arms[bisect(ends, point)], drawn[4] % GROUPS)
