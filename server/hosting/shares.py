"""Fair shares of something scarce, among addresses that are never stored."""

import ipaddress
import secrets
from collections import Counter
from collections.abc import Callable

_SALT = secrets.token_hex(16)  # it dies with the process
Evict = Callable[[], None]


def owner_of(address: str) -> int:
    """A secret hash. Whoever has one IPv6 address has the 2**64 around it too."""
    if ":" in address:
        try:
            parsed = ipaddress.IPv6Address(address)
            address = str(parsed.ipv4_mapped or int(parsed) >> 64)
        except ValueError:
            pass
    return hash(_SALT + address)


class Room:
    """When it is full, the owner who holds most loses their oldest claim.

    So one owner may use all of it, as a proxy or an office must, but only while nobody else asks.
    A claim is known by the function that evicts it.
    """

    def __init__(self, size: int) -> None:
        self._left, self._held = size, Counter[int]()
        self._claims: dict[int, dict[Evict, int]] = {}

    def take(self, owner: int, claim: Evict, amount: int) -> None:
        """Make or enlarge a claim, which may itself be evicted."""
        claims = self._claims.setdefault(owner, {})
        claims[claim] = claims.get(claim, 0) + amount
        self._held[owner] += amount
        self._left -= amount
        while self._left < 0:
            ((greediest, _),) = self._held.most_common(1)
            oldest = next(iter(self._claims[greediest]))
            self.release(greediest, oldest)
            oldest()

    def release(self, owner: int, claim: Evict) -> None:
        """It does nothing for a claim that is gone."""
        claims = self._claims.get(owner, {})
        amount = claims.pop(claim, 0)
        self._held[owner] -= amount
        self._left += amount
        if not claims:
            del self._held[owner]
            self._claims.pop(owner, None)
