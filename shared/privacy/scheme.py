"""All that differs between plain, masked and noised updates, in the order that one meets it."""

import math
import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from dares.shared.arrays import Array, Floats, Keys
from dares.shared.errors import PrivacyError, ProtocolError
from dares.shared.privacy import sketch
from dares.shared.privacy.accountant import noise_for
from dares.shared.privacy.consent import MAX_DELTA, Attempt, Consent
from dares.shared.privacy.envelope import parse_public_key, seal
from dares.shared.privacy.masks import SEED_BYTES, expand_mask, expand_noise
from dares.shared.privacy.rounding import BLOCK, bounded_counters, clip_factor, norm, rounded
from dares.shared.protocol.keyholder import Answer, KeyholderPolicy, Verdict
from dares.shared.protocol.terms import NOISE_HEADROOM, Terms
from dares.shared.protocol.update import ENVELOPE_BYTES, Label, Payload, Update

MAX_UNCLIPPED_NORM = 1e9  # far above any honest gradient, and its square still fits a float32
COUNTS_LENGTH = 0.5  # the most that an update's cells may have, beside `clip` for its gradient


def scheme_for(terms: Terms) -> "Scheme":
    return (Noised if terms.noise else Masked if terms.masked else Plain)(terms)


class Scheme(ABC):
    masked: ClassVar[bool]  # whether a keyholder takes part, and the server sees only sums
    noised: ClassVar[bool] = False

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.contributions = terms.budget.contributions if terms.budget else sys.maxsize  # each
        self.scale = 1.0  # what one unit of gradient is sent as
        self.click = (
            COUNTS_LENGTH * (terms.clip or 1.0) / sketch.longest(terms.cells)
        )  # as gradient
        # Of the gradient and the cells together, so that one bound and one noise cover both.
        self.bound = terms.clip and terms.clip * math.hypot(1, COUNTS_LENGTH * bool(terms.cells))
        self.longest = 1.001 * (self.bound or MAX_UNCLIPPED_NORM)  # an honest payload's numbers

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

    def mask(self, payload: Payload, seed: bytes) -> Payload:
        return payload

    def seal(self, payload: Payload, label: Label, attempt: Attempt) -> Update:
        return Update(label, payload)

    def check(self, update: Update) -> None:
        """On the server: raise `ProtocolError` unless an update has the form that the terms set."""
        terms, (gradient, counters) = self.terms, update.payload
        if len(update.envelope) != ENVELOPE_BYTES * self.masked:
            kind = f"masked, with {ENVELOPE_BYTES} bytes of" if self.masked else "plain, with no"
            raise ProtocolError(f"this server's updates are {kind} envelope")
        if (gradient.dtype, gradient.shape) != (terms.dtype, (terms.size,)):
            raise ProtocolError(f"the gradient must be {terms.size} numbers of {terms.dtype}")
        if counters.dtype != np.int32 or counters.shape != (terms.n_counters,):
            raise ProtocolError(f"the counters must be {terms.n_counters} numbers of int32")

    @abstractmethod
    def select(self, oldest: list[str], ask: Callable[[list[str]], Answer]) -> Answer:
        """Which of these updates, at least a batch's worth, form the next. `ask` the keyholder."""

    def check_policy(self, policy: KeyholderPolicy) -> None:
        """Raise `PrivacyError` unless a keyholder with these rules unmasks on these terms."""
        terms, budget = self.terms, policy.budget
        if not self.masked or terms.batch_size < policy.min_batch_size:
            raise PrivacyError(f"this keyholder unmasks batches of {policy.min_batch_size} or more")
        if terms.budget != budget or (budget and terms.noise < noise_for(budget)):
            raise PrivacyError(
                f"this keyholder's privacy budget is {budget or 'none'}, and the server's "
                f"is {terms.budget or 'none'}: give both the same"
            )

    def masks(self, seeds: Iterable[bytes], noise_seed: bytes) -> Payload:
        """On the keyholder: what the server is to take off a batch's sum."""
        return self.add(expand_mask(seed, self.terms) for seed in seeds)

    def add(self, payloads: Iterable[Payload]) -> Payload:
        """Integers wrap around, which is what lets masks cancel."""
        terms = self.terms
        total = Payload(np.zeros(terms.size, terms.dtype), np.zeros(terms.n_counters, np.int32))
        for gradient, counters in payloads:
            np.add(total.gradient, gradient, out=total.gradient)
            np.add(total.counters, counters, out=total.counters)
        return total

    def unmask(self, total: Payload, masks: Payload | None) -> Payload:
        return Payload(*map(np.subtract, total, masks)) if masks else total

    def mean_gradient(self, total: Payload) -> Floats | None:
        """Of an unmasked sum; None if honest devices cannot have produced it."""
        summed, (most, most_counters) = total.gradient.astype(np.float32, copy=False), self._limits
        if norm(summed) <= most and math.hypot(*total.counters.tolist()) <= most_counters:
            summed = summed[: self.terms.size - self.terms.cells]
            return summed / np.float32(self.terms.batch_size * self.scale)
        return None

    def clicks(self, total: Payload) -> tuple[Floats, float]:
        """The cells of an unmasked sum, and the deviation of their noise, both in clicks."""
        cells, one = total.gradient[self.terms.size - self.terms.cells :], self.click * self.scale
        return np.divide(cells, one, dtype=np.float32), self.terms.gradient_noise / one

    @cached_property
    def _limits(self) -> tuple[float, float]:
        """The greatest lengths of an honest sum's gradient and counters."""
        terms, devices = self.terms, self.terms.batch_size
        noise = terms.gradient_noise * (math.sqrt(terms.size) + NOISE_HEADROOM)
        counter_noise = terms.counter_noise * (math.sqrt(terms.n_counters) + NOISE_HEADROOM)
        return devices * self.longest + noise, devices * terms.counter_norm + counter_noise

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

    masked = False

    def check_consent(self, consent: Consent) -> None:
        super().check_consent(consent)
        if not consent.plain:
            raise PrivacyError(
                "the server asks for plain updates, which give clicks away: nothing is sent "
                "unless the client sets plain=True (--plain)"
            )

    def check(self, update: Update) -> None:
        """One of impossible size would cost the rest of its batch theirs."""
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
    """Whole numbers under a mask whose seed only the keyholder can read."""

    masked = True

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        slack = math.sqrt(terms.size)  # rounding moves each number by less than one
        # With noise, the bound must hold after rounding.
        reach = 0.999 * terms.limit - slack if self.noised else terms.limit
        self.scale, self.longest = reach / (self.bound or 1.0), terms.limit + slack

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

    def mask(self, payload: Payload, seed: bytes) -> Payload:
        return self.add([payload, expand_mask(seed, self.terms)])

    def seal(self, payload: Payload, label: Label, attempt: Attempt) -> Update:
        claim = attempt.claim(secrets.token_bytes(SEED_BYTES), label.version, self.terms)
        envelope = seal(claim, label.id, parse_public_key(attempt.consent.keyholder or ""))
        return Update(label, self.mask(payload, claim.seed), envelope)

    def select(self, oldest: list[str], ask: Callable[[list[str]], Answer]) -> Answer:
        return ask(oldest)

    def _as_sent(self, numbers: Floats, rng: Generator) -> Array:
        return rounded(numbers, self.terms, rng)


class Noised(Masked):
    """Differential privacy: the keyholder leaves noise in every sum."""

    noised = True

    def masks(self, seeds: Iterable[bytes], noise_seed: bytes) -> Payload:
        return self.add([super().masks(seeds, noise_seed), expand_noise(noise_seed, self.terms)])
