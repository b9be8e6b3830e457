"""PINE: two parties check the length of a vector that they share, and learn nothing else.

This is Pine32HmacSha256Aes128 of draft-chen-cfrg-vdaf-pine-01, on the proofs of section 7.3 of
draft-irtf-cfrg-vdaf-11, for a leader and one helper. Where the draft is blank, it follows the
draft's reference code and test vectors. Names are the draft's: *wr* is the wraparound check, and
*vf* the verification of the proofs. It is not written to run in constant time.
"""

import hmac
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from dares.shared.arrays import Array
from dares.shared.errors import ProtocolError
from dares.shared.privacy.field import (
    MODULUS,
    dot,
    lagrange_basis,
    powers,
    product,
    reduced,
    row_products,
    signed,
    summed_powers,
)

SEED = 32  # bytes
NONCE_BYTES, RAND_BYTES, PUBLIC_BYTES = 16, 7 * SEED, 4 * SEED
DOMAIN = bytes.fromhex("07 01 ffff1005")  # the tag's length, the draft's version, the algorithm
MEAS_SHARE, PROOF_SHARE, VF_RAND, PROVE_RAND, QUERY_RAND, VF_SEED, VF_PART = range(1, 8)
WR_RAND, WR_SEED, WR_PART = range(8, 11)
LEADER, HELPER = 0, 1
ALPHA = 8.7  # a wraparound check admits a projection of so many times the bound
# A square wraps around from a length of 65,528, whose projections have a deviation of 46,335. The
# reference code allows wider checks than this, but those pass such a vector.
WIDEST_CHECK = 2**14
HALF = pow(2, -1, MODULUS)  # each party's share of a constant 1
SIGNS = np.array(
    [[(-1, 0, 0, 1)[byte >> at & 3] for at in (0, 2, 4, 6)] for byte in range(256)], "d"
)
EXACT_TERMS = 2**21  # field elements whose sum a float64 holds


class ProofError(ProtocolError):
    """The shares are not those of a vector within the bound."""


def encoded(elements: Array) -> bytes:
    return elements.astype("<u4").tobytes()


def decoded(data: bytes, count: int) -> Array:
    if len(data) != 4 * count or (elements := np.frombuffer(data, "<u4")).max() >= MODULUS:
        raise ProofError(f"a share is not {count} field elements")
    return elements.astype(np.uint64)


class Xof:
    def __init__(self, seed: bytes, usage: int, binder: bytes = b"") -> None:
        keyed = hmac.digest(seed, DOMAIN + usage.to_bytes(2) + binder, "sha256")
        # The draft's counter has 64 bits and this one 128. One stream in 2**40 at most differs.
        self._cipher = Cipher(algorithms.AES128(keyed[:16]), modes.CTR(keyed[16:])).encryptor()

    def next(self, size: int) -> bytes:
        return self._cipher.update(bytes(size))

    def next_vec(self, count: int) -> Array:
        drawn = np.frombuffer(self.next(4 * count), "<u4")
        kept = drawn[drawn < MODULUS].astype(np.uint64)
        return kept if len(kept) == count else np.append(kept, self.next_vec(count - len(kept)))


def projections(numbers: Array, seed: bytes, count: int) -> Array:
    """The products of `numbers` with `count` random vectors of -1, 0 and 1."""
    kind = "f" if np.abs(numbers).sum() < 2**24 else "d"  # a device's own numbers are small
    padded, stream = _rows(numbers.astype(kind), 4).ravel(), Xof(seed, WR_RAND)
    signs = np.empty((4 if len(padded) < 2**16 else 1, len(padded)), kind)  # within the cache
    table = SIGNS.astype(kind)
    starts = range(0, len(padded), EXACT_TERMS)
    totals = np.empty((len(starts), -(-count // len(signs)), len(signs)))
    for turn in range(totals.shape[1]):
        drawn = np.frombuffer(stream.next(signs.size // 4), np.uint8)
        table.take(drawn, 0, signs.reshape(-1, 4), "clip")  # the usual mode would copy
        for total, at in zip(totals, starts, strict=True):
            total[turn] = signs[:, at : at + EXACT_TERMS] @ padded[at : at + EXACT_TERMS]
    return reduced(totals.astype(np.int64).sum(0).ravel()[:count])


class Gadget(NamedTuple):
    """Several proofs about a circuit's one gadget, which sums `chunk` products in each call.

    Its inputs are pairs of factors, [proofs, calls, arity], or numbers to square, [calls, arity].
    """

    proofs: int
    calls: int
    chunk: int
    factors: int  # 2, or 1 for squares

    @property
    def arity(self) -> int:
        return self.chunk * self.factors

    @property
    def points(self) -> int:
        return 1 << self.calls.bit_length()

    @property
    def proof_length(self) -> int:
        return self.proofs * (self.arity + 2 * self.points - 1)

    def prove(self, inputs: Array, seeds: Array) -> Array:
        """The wires' seeds, and the coefficients of the gadget applied to their polynomials."""
        seeds, points = seeds.reshape(self.proofs, -1), self.points
        (left, right), (first, second) = self._factors(inputs), self._factors(seeds)
        sums = np.empty((self.proofs, 1 + self.calls, 1 + self.calls), np.uint64)  # of two rows
        sums[:, 0, 0], sums[:, 1:, 1:] = dot(first, second), row_products(left, right)
        sums[:, :1, 1:] = product(first[:, None], right.mT)
        across = sums[:, :1, 1:] if left is right else product(second[:, None], left.mT)
        sums[:, 1:, :1] = across.mT
        basis = lagrange_basis(points)[:, : 1 + self.calls]
        terms = product(basis, product(basis, sums).mT)  # of x**(row + column)
        # Reading padded rows one short shifts each by its number, so a column is one power.
        sheared = np.concatenate([terms, np.zeros_like(terms)], 2).reshape(self.proofs, -1)
        coefficients = sheared[:, :-points].reshape(self.proofs, points, -1).sum(1)
        return np.concatenate([seeds, reduced(coefficients)], 1).ravel()

    def output(self, proofs: Array, start: int, stop: int) -> Array:
        """What each proof claims that the calls from `start` to `stop` give together."""
        polynomials = proofs.reshape(self.proofs, -1)[:, self.arity :]
        return dot(polynomials, summed_powers(self.points, 1 + start, 1 + stop))

    def query(self, inputs: Array, proofs: Array, result: Array, at: Array) -> Array:
        """The circuit's `result`, and the polynomials of the wires and the gadget `at` a point."""
        proofs, raised = proofs.reshape(self.proofs, -1), powers(at, 2 * self.points - 1)
        if (raised[:, self.points] == 1).any():  # the wires there are the inputs themselves
            raise ProofError("the query point is a root of unity")
        basis = lagrange_basis(self.points)[:, : 1 + self.calls]
        weights = product(raised[:, : self.points], basis)
        seeded = weights[:, :1] * proofs[:, : self.arity]
        wires = reduced(seeded + product(weights[:, None, 1:], inputs)[:, 0])
        return np.column_stack([result, wires, dot(proofs[:, self.arity :], raised)]).ravel()

    def decide(self, verifiers: Array) -> bool:
        rows = verifiers.reshape(self.proofs, -1)
        return not rows[:, 0].any() and (dot(*self._factors(rows[:, 1:-1])) == rows[:, -1]).all()

    def _factors(self, wires: Array) -> tuple[Array, Array]:
        return (wires, wires) if self.factors == 1 else (wires[..., 0::2], wires[..., 1::2])


class Prepared(NamedTuple):
    """One party's part in a verification."""

    share: bytes  # for the other party
    seeds: bytes  # of the joint randomness that it used


@dataclass(frozen=True)
class Pine:
    dimension: int
    bound: int  # on the length, in whole numbers
    chunk: int
    norm_chunk: int
    proofs: int
    norm_proofs: int
    checks: int = 100
    successes: int = 100

    def __post_init__(self) -> None:
        if self._wr_bound > WIDEST_CHECK:
            raise ValueError(f"a bound of {self.bound} would let a square wrap around unnoticed")

    @cached_property
    def proof_bytes(self) -> int:
        """Of the leader's share and the public one, beside four bytes for each number."""
        return 4 * (self._length - self.dimension + self._proofs_length) + 2 * SEED + PUBLIC_BYTES

    def shard(self, numbers: Array, nonce: bytes, rand: bytes) -> tuple[bytes, bytes, bytes]:
        """The public share, the leader's and the helper's. `rand` is secret, and used once."""
        if (len(numbers), len(nonce), len(rand)) != (self.dimension, NONCE_BYTES, RAND_BYTES):
            raise ValueError("the numbers, the nonce or the randomness have the wrong length")
        seeds = [rand[at : at + SEED] for at in range(0, RAND_BYTES, SEED)]
        helper, blinds = seeds[:4], seeds[4:6]
        wr_blinds, vf_blinds = zip(blinds, helper[2:], strict=True)
        mask, proofs_mask = self._expanded(*helper[:2])

        def parts(measurement: Array, usage: int, blinds: Sequence[bytes]) -> tuple[bytes, bytes]:
            """The leader's share of it, and both parties' parts of the joint randomness."""
            own = mask[: len(measurement)]
            shares = encoded(reduced(measurement + MODULUS - own)), encoded(own)
            found = (_part(blinds[n], usage, n, nonce, shares[n]) for n in (LEADER, HELPER))
            return shares[LEADER], b"".join(found)

        vector = reduced(numbers.astype(np.int64))
        square = int(dot(vector, vector))
        norm_bits = _bits(np.array([square, self.bound**2 - square]), self._norm_bits)
        _, wr_parts = parts(np.append(vector, norm_bits), WR_PART, wr_blinds)
        results = projections(signed(vector), _joint_seed(WR_SEED, wr_parts), self.checks)
        shifted = reduced(results + self._wr_bound - 1)
        passed = shifted < 2 * self._wr_bound  # within the bound, one check in 10**32 fails
        passed &= passed.cumsum() <= self.successes
        wr_bits = np.column_stack([_bits(shifted, self._wr_bits), passed])
        bits = np.append(norm_bits, wr_bits)
        leader, vf_parts = parts(np.append(vector, bits), VF_PART, vf_blinds)

        joint = self._joint_rand(_joint_seed(VF_SEED, vf_parts))
        norm, main = self._gadgets
        wire_seeds = Xof(seeds[6], PROVE_RAND, self._counts)
        proofs = np.append(
            norm.prove(_rows(vector, norm.chunk), wire_seeds.next_vec(norm.proofs * norm.arity)),
            main.prove(
                self._inputs(bits, results, joint, 1), wire_seeds.next_vec(main.proofs * main.arity)
            ),
        )
        leader += encoded(reduced(proofs + MODULUS - proofs_mask)) + b"".join(blinds)
        return wr_parts + vf_parts, leader, b"".join(helper)

    def prepare(self, party: int, key: bytes, nonce: bytes, public: bytes, own: bytes) -> Prepared:
        """The draft's `prep_init`. No device may know `key`, and no `nonce` may meet two keys."""
        if (len(key), len(nonce), len(public)) != (SEED, NONCE_BYTES, PUBLIC_BYTES):
            raise ProofError("the key, the nonce or the public share has the wrong length")
        if party == LEADER:
            elements = decoded(own[: -2 * SEED], self._length + self._proofs_length)
            share, proofs = elements[: self._length], elements[self._length :]
        else:
            share, proofs = self._expanded(own[:SEED], own[SEED : 2 * SEED])
        vector, bits, sent = share[: self.dimension], share[self.dimension :], encoded(share)
        with_norm = sent[: 4 * (self.dimension + 2 * self._norm_bits)]
        wr_part = _part(own[-2 * SEED : -SEED], WR_PART, party, nonce, with_norm)
        vf_part = _part(own[-SEED:], VF_PART, party, nonce, sent)
        parts = [public[at : at + SEED] for at in range(0, PUBLIC_BYTES, SEED)]
        parts[party::2] = wr_part, vf_part
        seeds = _joint_seeds(parts)
        results = projections(vector, seeds[:SEED], self.checks)
        joint, (norm, main) = self._joint_rand(seeds[SEED:]), self._gadgets
        of_norm, of_main = proofs[: norm.proof_length], proofs[norm.proof_length :]

        square, rest = _from_bits(bits[: 2 * self._norm_bits].reshape(2, -1)).tolist()
        equality = reduced(square + MODULUS - norm.output(of_norm, 0, norm.calls))
        split = -(-len(bits) // self.chunk)  # the calls that check bits
        passed = int(bits[2 * self._norm_bits :].reshape(self.checks, -1)[:, -1].sum())
        checks = np.empty((self.proofs, 4), np.uint64)
        checks[:, 0] = main.output(of_main, 0, split)
        checks[:, 1] = (square + rest - self.bound**2 * HALF) % MODULUS
        checks[:, 2] = main.output(of_main, split, main.calls)
        checks[:, 3] = (passed - self.successes * HALF) % MODULUS
        combined = dot(checks, powers(joint[:, 2], 4))

        at = Xof(key, QUERY_RAND, self._counts + nonce).next_vec(norm.proofs + main.proofs)
        inputs = self._inputs(bits, results, joint, HALF)
        verifiers = np.append(
            norm.query(_rows(vector, norm.chunk), of_norm, equality, at[: norm.proofs]),
            main.query(inputs, of_main, combined, at[norm.proofs :]),
        )
        return Prepared(encoded(verifiers) + wr_part + vf_part, seeds)

    def decide(self, leader: bytes, helper: bytes) -> bytes:
        """The draft's `prep_shares_to_prep`. Each party must find the result in its own `seeds`."""
        norm, main = self._gadgets
        split, rest = (gadget.proofs * (gadget.arity + 2) for gadget in self._gadgets)
        first, second = (decoded(share[: -2 * SEED], split + rest) for share in (leader, helper))
        verifiers = reduced(first + second)
        if not (norm.decide(verifiers[:split]) and main.decide(verifiers[split:])):
            raise ProofError("the proof does not hold")
        wr, vf = slice(-2 * SEED, -SEED), slice(-SEED, None)
        return _joint_seeds([leader[wr], helper[wr], leader[vf], helper[vf]])

    def _inputs(self, bits: Array, results: Array, joint: Array, one: int) -> Array:
        """Pairs whose products are zero if all are bits, and each check that passed is true."""
        per_check = bits[2 * self._norm_bits :].reshape(self.checks, -1)
        offset = (self._wr_bound - 1) * one % MODULUS
        errors = reduced(results + offset + MODULUS - _from_bits(per_check[:, :-1]))
        pairs = [(bits, reduced(bits + MODULUS - one)), (errors, per_check[:, -1])]
        calls = []
        for base, (left, right) in zip(joint.T, pairs, strict=False):
            paired = np.empty((self.proofs, 2 * len(left)), np.uint64)
            paired[:, 0::2], paired[:, 1::2] = reduced(powers(base, len(left)) * left), right
            calls.append(_rows(paired, 2 * self.chunk))
        return np.concatenate(calls, 1)

    def _expanded(self, share_seed: bytes, proofs_seed: bytes) -> tuple[Array, Array]:
        proofs = Xof(proofs_seed, PROOF_SHARE, self._counts + bytes([HELPER]))
        return helper_share(share_seed, self._length), proofs.next_vec(self._proofs_length)

    def _joint_rand(self, seed: bytes) -> Array:
        """[proofs, 3]: for the bits, for the wraparound checks, and to combine all checks."""
        return Xof(seed, VF_RAND, bytes([self.proofs])).next_vec(3 * self.proofs).reshape(-1, 3)

    @cached_property
    def _gadgets(self) -> tuple[Gadget, Gadget]:
        calls = -(-(self._length - self.dimension) // self.chunk) - (-self.checks // self.chunk)
        norm = Gadget(self.norm_proofs, -(-self.dimension // self.norm_chunk), self.norm_chunk, 1)
        return norm, Gadget(self.proofs, calls, self.chunk, 2)

    @cached_property
    def _length(self) -> int:
        """Of a measurement: the vector, its square and the rest of the bound's, and the checks."""
        return self.dimension + 2 * self._norm_bits + self.checks * (self._wr_bits + 1)

    @cached_property
    def _proofs_length(self) -> int:
        return sum(gadget.proof_length for gadget in self._gadgets)

    @property
    def _counts(self) -> bytes:
        return bytes([self.norm_proofs, self.proofs])

    @property
    def _norm_bits(self) -> int:
        return (self.bound**2).bit_length()

    @property
    def _wr_bound(self) -> int:
        return 1 << math.ceil(ALPHA * self.bound).bit_length()

    @property
    def _wr_bits(self) -> int:
        return self._wr_bound.bit_length()


def helper_share(seed: bytes, count: int) -> Array:
    """The first numbers of the helper's share, from the first of its four seeds."""
    return Xof(seed, MEAS_SHARE, bytes([HELPER])).next_vec(count)


def _part(blind: bytes, usage: int, party: int, nonce: bytes, share: bytes) -> bytes:
    return Xof(blind, usage, bytes([party]) + nonce + share).next(SEED)


def _joint_seed(usage: int, parts: bytes) -> bytes:
    return Xof(bytes(SEED), usage, parts).next(SEED)


def _joint_seeds(parts: Sequence[bytes]) -> bytes:
    return _joint_seed(WR_SEED, parts[0] + parts[1]) + _joint_seed(VF_SEED, parts[2] + parts[3])


def _bits(numbers: Array, count: int) -> Array:
    return numbers.astype(np.uint64)[:, None] >> np.arange(count, dtype=np.uint64) & 1


def _from_bits(bits: Array) -> Array:
    return dot(bits, 1 << np.arange(bits.shape[1], dtype=np.uint64))


def _rows(numbers: Array, width: int) -> Array:
    """The last axis in rows, with zeros after its end."""
    *others, length = numbers.shape
    padding = np.zeros((*others, -length % width), numbers.dtype)
    return np.concatenate([numbers, padding], -1).reshape(*others, -1, width)
