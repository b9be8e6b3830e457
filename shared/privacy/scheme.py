"""All that differs between plain, masked and noised updates, in the order that one meets it."""

import hmac
import math
import secrets
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from dares.shared.arrays import Array, Floats, Keys
from dares.shared.errors import PrivacyError, ProtocolError, UpgradeError
from dares.shared.privacy import sketch
from dares.shared.privacy.accountant import noise_for
from dares.shared.privacy.consent import MAX_DELTA, Attempt, Consent
from dares.shared.privacy.envelope import ENVELOPE_BYTES, parse_public_key, seal
from dares.shared.privacy.field import reduced, signed
from dares.shared.privacy.masks import as_payload, expand_mask, expand_noise, pine_for
from dares.shared.privacy.pine import LEADER, PUBLIC_BYTES, RAND_BYTES, SEED, ProofError
from dares.shared.privacy.rounding import BLOCK, bounded_counters, clip_factor, norm, rounded
from dares.shared.protocol.keyholder import Answer, Check, Finding, KeyholderPolicy, Verdict
from dares.shared.protocol.terms import COUNTER_SHARE, LONGEST, PROOF_VERSION, Terms
from dares.shared.protocol.update import Label, Payload, Update

HEADER_ROOM = 4096  # bytes allowed beside the numbers and the proof
_PREPARING = threading.Lock()  # side by side, threads spend their time passing the GIL around
BAD_PROOF = Finding(fault="bad_proof")
MAX_UNCLIPPED_NORM = 1e9  # far above any honest gradient, and its square still fits a float32
COUNTS_LENGTH = 0.5  # the most that an update's cells may have, beside `clip` for its gradient


def scheme_for(terms: Terms) -> "Scheme":
    return (Noised if terms.noise else Masked if terms.masked else Plain)(terms)


def update_bytes(terms: Terms, label: Label) -> int:
    """As it travels, without HTTP's headers."""
    scheme, sizes = scheme_for(terms), (terms.size, terms.n_counters)
    payload, envelope = (
        Payload(*map(np.zeros, sizes, scheme.sent_as)),
        ENVELOPE_BYTES * scheme.masked,
    )
    return len(Update(label, payload, bytes(envelope), bytes(scheme.proof_bytes)).to_bytes())


def max_update_bytes(terms: Terms) -> int:
    return 4 * terms.dimension + scheme_for(terms).proof_bytes + HEADER_ROOM


class Scheme(ABC):
    masked: ClassVar[bool]  # whether a keyholder takes part, and the server sees only sums
    noised: ClassVar[bool] = False
    sent_as: ClassVar[tuple[str, str]]  # the types of the gradient and of the counters
    summed_as: ClassVar[str]
    proof_bytes = 0

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.contributions = terms.budget.contributions if terms.budget else sys.maxsize  # each
        self.scale = 1.0  # what one unit of gradient is sent as
        self.click = (
            COUNTS_LENGTH * (terms.clip or 1.0) / sketch.longest(terms.cells)
        )  # as gradient
        # Of the gradient and the cells together, so that one bound and one noise cover both.
        self.bound = terms.clip and terms.clip * math.hypot(1, COUNTS_LENGTH * bool(terms.cells))

    def check_consent(self, consent: Consent) -> None:
        """On a device: raise `PrivacyError` unless it may send updates on these terms."""
        budget, most = self.terms.budget, consent.max_epsilon
        if most and not (budget and budget.epsilon <= most and budget.delta <= MAX_DELTA):
            raise PrivacyError(
                f"the server's privacy budget is {budget or 'none'}, and this client asks for "
                f"max_epsilon={most} at a delta of {MAX_DELTA} or less"
            )

    def payloads(
        self, gradients: Floats, counters: Array, rng: Generator, clicks: Sequence[Keys] = ()
    ) -> list[Payload]:
        """Bound each device's row of `gradients` and of `counters`, and count its `clicks`."""
        cells = np.zeros((len(gradients), self.terms.cells), np.float32)
        if cells.size and clicks:
            cells = sketch.sketches(clicks, self.terms.cells)
        step, sent = 1 + BLOCK // self.terms.size, list[Array]()  # devices that fit the cache
        for part in (slice(start, start + step) for start in range(0, len(cells), step)):
            sent.extend(self._as_sent(self._scaled(gradients[part], cells[part]), rng))
        counted = bounded_counters(counters.reshape(len(counters), -1), self.terms)
        return [*map(Payload, sent, counted)]

    def seal(self, payload: Payload, label: Label, attempt: Attempt) -> Update:
        return Update(label, payload)

    def check(self, update: Update) -> None:
        """On the server: raise `ProtocolError` unless an update has the form that the terms set."""
        terms, envelope = self.terms, ENVELOPE_BYTES * self.masked
        if (len(update.envelope), len(update.proof)) != (envelope, self.proof_bytes):
            raise ProtocolError(
                f"this server's updates are {'masked' if self.masked else 'plain'}, with "
                f"{envelope} bytes of envelope and {self.proof_bytes} of proof"
            )
        sizes = terms.size, terms.n_counters
        forms = zip(Payload._fields, update.payload, self.sent_as, sizes, strict=True)
        for name, part, kind, size in forms:
            if part.dtype != kind or part.shape != (size,):
                raise ProtocolError(f"the {name} must be {size} numbers of {kind}")

    def verify(self, update: Update, key: bytes, ask: Callable[[Check], Finding]) -> Finding:
        """On the server, after `check`: may it join a batch? `ask` the keyholder."""
        return Finding()

    def is_provable(self, payload: Payload) -> bool:
        """In a simulation: would `verify` pass it?"""
        return True

    @abstractmethod
    def select(self, oldest: list[str], ask: Callable[[list[str]], Answer]) -> Answer:
        """Which of these updates, at least a batch's worth, form the next. `ask` the keyholder."""

    def check_policy(self, policy: KeyholderPolicy) -> None:
        """Raise `PrivacyError` unless a keyholder with these rules unmasks on these terms."""
        terms, budget = self.terms, policy.budget
        if self.masked and terms.proof_version != PROOF_VERSION:
            raise PrivacyError("the server and its keyholder must be of the same release")
        if not self.masked or terms.batch_size < policy.min_batch_size:
            raise PrivacyError(f"this keyholder unmasks batches of {policy.min_batch_size} or more")
        if terms.budget != budget or (budget and terms.noise < noise_for(budget)):
            raise PrivacyError(
                f"this keyholder's privacy budget is {budget or 'none'}, and the server's "
                f"is {terms.budget or 'none'}: give both the same"
            )

    def add(self, payloads: Iterable[Payload]) -> Payload:
        terms = self.terms
        total = Payload(np.zeros(terms.size, self.summed_as), np.zeros(terms.n_counters, np.int64))
        for gradient, counters in payloads:
            np.add(total.gradient, gradient, out=total.gradient)
            np.add(total.counters, counters, out=total.counters)
        return total

    def masks(self, seeds: Iterable[bytes], noise_seed: bytes) -> Payload:
        """On the keyholder: its share of a batch's sum."""
        total = self.add(self._shares(seeds, noise_seed))
        return Payload(*(reduced(part).astype(np.uint32) for part in total))

    def unmask(self, total: Payload, masks: Payload | None) -> Payload:
        """No sum, with its noise, reaches half of the modulus."""
        return Payload(*map(signed, map(np.add, total, masks))) if masks else total

    def mean_gradient(self, total: Payload) -> Floats:
        """Of an unmasked sum."""
        summed = total.gradient[: self.terms.size - self.terms.cells]
        return np.divide(summed, self.terms.batch_size * self.scale, dtype=np.float32)

    @property
    def click_noise(self) -> float:
        """The deviation of the noise on each cell of a sum, in clicks."""
        return self.terms.deviation / (self.click * self.scale)

    def clicks(self, total: Payload) -> tuple[Floats, float]:
        """The cells of an unmasked sum, in clicks, and their `click_noise`."""
        cells, one = total.gradient[self.terms.size - self.terms.cells :], self.click * self.scale
        return np.divide(cells, one, dtype=np.float32), self.click_noise

    def counters(self, total: Payload) -> Array:
        """Of an unmasked sum."""
        counts: Array = np.rint(total.counters / self.terms.counter_unit).astype(np.int64)
        return counts

    def _shares(self, seeds: Iterable[bytes], noise_seed: bytes) -> Iterator[Payload]:
        return (expand_mask(seed, self.terms) for seed in seeds)

    def _scaled(self, gradients: Floats, cells: Floats) -> Floats:
        numbers, size = np.empty((len(cells), self.terms.size), np.float32), gradients.shape[1]
        for row, gradient in zip(numbers, gradients, strict=True):
            factor = np.float32(clip_factor(gradient, self.terms.clip) * self.scale)
            np.multiply(gradient if factor else 0, factor, out=row[:size])
        np.multiply(cells, np.float32(self.click * self.scale), out=numbers[:, size:])
        return numbers

    def _as_sent(self, numbers: Floats, rng: Generator) -> Array:
        return numbers


class Plain(Scheme):
    """The server reads each update, so it need trust none."""

    masked, sent_as, summed_as = False, ("float32", "int32"), "float32"

    def check_consent(self, consent: Consent) -> None:
        super().check_consent(consent)
        if not consent.plain:
            raise PrivacyError(
                "the server asks for plain updates, which give clicks away: nothing is sent "
                "unless the client sets plain=True (--plain)"
            )

    def check(self, update: Update) -> None:
        super().check(update)
        terms, (gradient, counters) = self.terms, update.payload
        if not np.isfinite(gradient).all():
            raise ProtocolError("the gradient has numbers that are not finite")
        if norm(counters.astype(np.float32)) > 1.001 * terms.counter_norm:
            raise ProtocolError(f"the counters may have a length of up to {terms.counter_norm}")
        if not terms.clip and norm(gradient) > MAX_UNCLIPPED_NORM:
            raise ProtocolError(f"the gradient may have a length of up to {MAX_UNCLIPPED_NORM:g}")

    def select(self, oldest: list[str], ask: Callable[[list[str]], Answer]) -> Answer:
        return Answer(Verdict(members=oldest[: self.terms.batch_size], unusable={}, need=0))

    def add(self, payloads: Iterable[Payload]) -> Payload:
        return super().add(Payload(self._bounded(each), counts) for each, counts in payloads)

    def _bounded(self, gradient: Floats) -> Array:
        if not (factor := clip_factor(gradient, self.bound)):
            return np.zeros_like(gradient)
        return gradient if factor == 1 else gradient * np.float32(factor)


class Masked(Scheme):
    """Whole numbers, shared between the server and the keyholder, with a proof of their length."""

    masked, sent_as, summed_as = True, ("uint32", "uint32"), "int64"

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        self.pine = pine_for(terms.dimension)
        self.proof_bytes = self.pine.proof_bytes
        # The bound must hold after rounding. That adds at most size / 4 to the expected square,
        # and exceeds it by `spread` with a chance of e**-72, by Hoeffding's inequality.
        room = LONGEST * math.sqrt(1 - COUNTER_SHARE)
        spread = 6 * (2 * room + math.sqrt(terms.size))
        self.scale = math.sqrt(room**2 - terms.size / 4 - spread) / (self.bound or 1.0)

    def check_consent(self, consent: Consent) -> None:
        super().check_consent(consent)
        if self.terms.batch_size < consent.min_batch_size and not consent.plain:
            raise PrivacyError(
                f"the server sums batches of {self.terms.batch_size}, and this client agreed to "
                f"min_batch_size={consent.min_batch_size}"
            )
        if not consent.keyholder:
            raise PrivacyError(
                "masked updates need the keyholder's public key: pass keyholder= "
                "(--keyholder-key), or contribute=False to send nothing"
            )
        if (version := self.terms.proof_version) != PROOF_VERSION:
            raise UpgradeError(
                f"the server takes proofs of version {version}, and this client makes version "
                f"{PROOF_VERSION}: it goes on ranking, and sends nothing until "
                f"{'dares' if version > PROOF_VERSION else 'the server'} is upgraded"
            )

    def seal(self, payload: Payload, label: Label, attempt: Attempt) -> Update:
        vector, nonce = np.concatenate(payload), bytes.fromhex(label.id)
        public, leader, helper = self.pine.shard(vector, nonce, secrets.token_bytes(RAND_BYTES))
        claim = attempt.claim(helper[:SEED], label.version, self.terms)
        key = parse_public_key(attempt.consent.keyholder or "")
        envelope = seal(claim, helper[SEED:], label.id, public, key)
        masked = as_payload(np.frombuffer(leader, "<u4", len(vector)), self.terms)
        return Update(label, masked, envelope, leader[4 * len(vector) :] + public)

    def verify(self, update: Update, key: bytes, ask: Callable[[Check], Finding]) -> Finding:
        name, public = update.label.id, update.proof[-PUBLIC_BYTES:]
        own = b"".join([*(part.tobytes() for part in update.payload), update.proof[:-PUBLIC_BYTES]])
        # A key of its own, so that what a cheat learns by one proof is of no use for another.
        key = hmac.digest(key, name.encode() + public, "sha256")
        try:
            with _PREPARING:
                share, seeds = self.pine.prepare(LEADER, key, bytes.fromhex(name), public, own)
        except ProofError:
            return BAD_PROOF
        known = {"envelope": update.envelope, "public": public, "key": key, "share": share}
        finding = ask(Check(terms=self.terms, update=name, **known))
        return finding if finding.fault or finding.seeds == seeds else BAD_PROOF

    def is_provable(self, payload: Payload) -> bool:
        return math.hypot(*(np.linalg.norm(part.astype(float)) for part in payload)) <= LONGEST

    def select(self, oldest: list[str], ask: Callable[[list[str]], Answer]) -> Answer:
        return ask(oldest)

    def _as_sent(self, numbers: Floats, rng: Generator) -> Array:
        return rounded(numbers, rng)


class Noised(Masked):
    """Differential privacy: the keyholder leaves noise in every sum."""

    noised = True

    def _shares(self, seeds: Iterable[bytes], noise_seed: bytes) -> Iterator[Payload]:
        yield from super()._shares(seeds, noise_seed)
        yield expand_noise(noise_seed, self.terms)
