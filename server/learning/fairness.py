"""An address's share of a batch and of the queue.

An office behind one address looks just like one machine that poses as many devices. So shares
apply only on a site that hears from many addresses, and a batch never waits long for them.
"""

import math
from collections import Counter
from collections.abc import Iterable

from dares.server.learning.batching import Ticket

MEMORY_SECONDS = 86_400
PATIENCE_SECONDS = 600  # without a batch, after which one address may fill the next
NEARLY_FULL = 0.8


def in_turn(tickets: Iterable[Ticket]) -> list[tuple[int, Ticket]]:
    """Every address's first, then every address's second, and so on. Each has its turn, from 1."""
    held, turns = Counter[int](), []
    for ticket in tickets:
        held[ticket.owner] += 1
        turns.append((held[ticket.owner], ticket))
    return sorted(turns, key=lambda pair: pair[0])


class Fairness:
    def __init__(self, share: float, batch_size: int, room: int, now: float) -> None:
        """`room` is the number of updates that the queue holds."""
        self._many, self.room, self._batched = math.ceil(1 / share), room, now
        self._seats = math.ceil(share * batch_size)
        self._share, self._batch_size = share, batch_size
        self._seen: dict[int, float] = {}  # the latest few owners, and when

    def notice(self, tickets: Iterable[Ticket], now: float) -> None:
        seen = self._seen | {ticket.owner: now for ticket in tickets}
        latest = sorted(seen.items(), key=lambda pair: pair[1])[-self._many :]
        self._seen = {owner: then for owner, then in latest if now - then < MEMORY_SECONDS}

    @property
    def applies(self) -> bool:
        return len(self._seen) >= self._many

    def seated(self, tickets: Iterable[Ticket], now: float) -> list[Ticket]:
        """Those that may be offered for a batch, in order."""
        most = self._seats if self.applies and not self._is_overdue(now) else math.inf
        return [ticket for turn, ticket in in_turn(tickets) if turn <= most]

    def note_batch(self, now: float) -> bool:
        """True if it was overdue, so that the next must be seated anew."""
        overdue, self._batched = self._is_overdue(now), now
        return overdue

    def surplus(self, tickets: Iterable[Ticket], *, stuck: bool) -> list[Ticket]:
        """Those to discard from the whole queue, which is `stuck` if it holds no batch.

        They are the oldest of the addresses that hold most.
        """
        turns = in_turn(reversed([*tickets]))
        full = len(turns) >= NEARLY_FULL * self.room
        places = max(math.ceil(self._share * self.room), 2 * self._batch_size)
        beyond = [ticket for turn, ticket in turns if turn > places]
        if beyond and (self.applies or (full and len(self._seen) > 1)):
            return beyond
        return [ticket for _, ticket in turns[len(turns) // 2 :]] if full and stuck else []

    def _is_overdue(self, now: float) -> bool:
        return now - self._batched >= PATIENCE_SECONDS
