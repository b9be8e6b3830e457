"""Which offered updates form the next batch. This is a pure function: it does no I/O."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from dares.shared.privacy.consent import TIME_STEPS
from dares.shared.privacy.envelope import LAYOUT, Claim
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.keyholder import Verdict
from dares.shared.protocol.terms import MAX_LIFETIME, Terms

RATE_PERIOD = 3600  # seconds
MAX_AHEAD = 2 * MAX_LIFETIME  # a tag is remembered until it expires, so that must be soon enough
CLOCK_SKEW = 600  # seconds that a device's clock may be ahead before its update has to wait
MOST_WAITING = 16  # updates of one pseudonym; a client keeps no more than four outstanding


class Spent(NamedTuple):
    """A tag that has been unmasked."""

    claim: bytes  # the digest of the claim that carried it
    batch: bytes


class Standing(NamedTuple):
    """What is on record about a pseudonym."""

    contributions: int = 0
    period: int = 0  # the latest rate period that it contributed in
    in_period: int = 0
    revoked: bool = False


class Records(NamedTuple):
    """The part of the ledger that concerns one offer."""

    spent: Mapping[bytes, Spent]  # by tag
    devices: Mapping[bytes, Standing]  # by pseudonym
    restored: float | None = None  # the ledger knows nothing of the time before this
    forgotten: Container[int] = ()  # times of expiry whose tags may have been deleted


def digest(claim: Claim) -> bytes:
    return hashlib.sha256(LAYOUT.pack(*claim)).digest()[:16]


def slack(terms: Terms) -> int:
    """How much more than a lifetime may be left of an envelope that is unmasked."""
    return terms.lifetime // TIME_STEPS + 1 + CLOCK_SKEW  # devices round their times up


def select(
    claims: Mapping[str, Claim], records: Records, terms: Terms, now: float, rate: int | None
) -> tuple[Verdict, bool]:
    """Pick exactly `terms.batch_size` updates, oldest first, from as many devices; or none.

    With True, this batch was answered before, and spends nothing more.
    """
    unusable, agreed = dict[str, str](), terms.digest()
    reach, allowed = terms.lifetime + slack(terms), scheme_for(terms).contributions
    fresh, held, early = dict[str, Claim](), dict[bytes, int](), 0
    answered: dict[bytes, dict[bytes, str]] = defaultdict(dict)  # batch -> tag -> update id
    for update, claim in claims.items():
        spent, standing = records.spent.get(claim.tag), records.devices[claim.pseudonym]
        if claim.terms != agreed:
            unusable[update] = "other_terms"
        elif not now < claim.expires <= now + MAX_AHEAD:
            unusable[update] = "expired"
        elif claim.expires in records.forgotten:
            unusable[update] = "clock_went_back"  # it may have been unmasked already
        elif spent and spent.claim == digest(claim):
            answered[spent.batch].setdefault(claim.tag, update)
        elif spent:
            unusable[update] = "replayed"
        elif records.restored is not None and claim.expires <= records.restored + reach:
            unusable[update] = "before_restore"  # it may have been unmasked already
        elif standing.revoked:
            unusable[update] = "revoked"
        elif standing.contributions >= allowed:
            unusable[update] = "budget_spent"
        elif (waiting := held.get(claim.pseudonym, 0)) >= MOST_WAITING:
            unusable[update] = "crowded_out"
        else:
            held[claim.pseudonym] = waiting + 1
            limited = rate and standing.period == now // RATE_PERIOD and standing.in_period >= rate
            if claim.expires > now + reach:
                early += 1
            elif not limited:
                fresh[update] = claim

    # A learner that lost an answer offers the same updates again. It gets the very same batch, and
    # never part of one, so that no two answers can be subtracted from each other.
    for batch, members in answered.items():
        if len(members) == terms.batch_size:
            again = [*members.values()]
            return Verdict(members=again, unusable=unusable, need=0, batch=batch.hex()), True

    chosen = _one_per_device(_one_model_per_version(fresh))[: terms.batch_size]
    if need := terms.batch_size - len(chosen):
        return Verdict(members=[], unusable=unusable, need=need, early=early), False
    batch = hashlib.sha256(b"".join(sorted(digest(claims[u]) for u in chosen))).digest()[:16]
    return Verdict(members=chosen, unusable=unusable, need=0, batch=batch.hex()), False


def _one_model_per_version(claims: Mapping[str, Claim]) -> dict[str, Claim]:
    """Keep, for each version, the claims that agree with the most devices about its hash."""
    voters = dict.fromkeys((c.version, c.model, c.pseudonym) for c in claims.values())
    usual: dict[int, bytes] = {}
    for (version, model), _ in Counter(voter[:2] for voter in voters).most_common():
        usual.setdefault(version, model)
    return {update: c for update, c in claims.items() if c.model == usual[c.version]}


def _one_per_device(claims: Mapping[str, Claim]) -> list[str]:
    chosen, pseudonyms, tags = [], set(), set()
    for update, claim in claims.items():
        if claim.pseudonym not in pseudonyms and claim.tag not in tags:
            chosen.append(update)
            pseudonyms.add(claim.pseudonym)
            tags.add(claim.tag)
    return chosen
