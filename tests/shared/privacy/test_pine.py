"""PINE on its own: the published vectors, its arithmetic, and provers that cheat."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from dares.shared.privacy import pine as module
from dares.shared.privacy.field import GENERATOR, GENERATOR_ORDER, MODULUS, powers, product, reduced
from dares.shared.privacy.masks import pine_for
from dares.shared.privacy.pine import (
    ALPHA,
    HELPER,
    LEADER,
    RAND_BYTES,
    SEED,
    VF_PART,
    VF_SEED,
    WIDEST_CHECK,
    WR_PART,
    WR_RAND,
    WR_SEED,
    Gadget,
    Pine,
    ProofError,
    Xof,
    decoded,
    encoded,
    helper_share,
    projections,
)
from dares.shared.protocol.terms import LONGEST, MAX_PARAMETERS

KEY, NONCE, RAND = map(np.random.default_rng(0).bytes, (SEED, 16, RAND_BYTES))
TOP = MODULUS - 1
# Its bound is so low that the wraparound checks catch every length that wraps around.
SMALL = Pine(dimension=24, bound=400, chunk=40, norm_chunk=5, proofs=4, norm_proofs=2)
SQUARE = SMALL.bound**2
SIZES = [5, 6, 11, 12, 13, 59, 60, 61, 251, 252, 1023, 1025, 4091, 4092, 16_129, 16_130, 70_001]
# The least multiples of the modulus, a little more, and far more.
WRAPPED = [MODULUS, MODULUS + SQUARE, 2 * MODULUS + 1, 1000 * MODULUS + 77, 10**9 * MODULUS + 5]


def elements(numbers):
    return (np.asarray(numbers, object) % MODULUS).astype(np.uint64)


def root_of_unity(order):
    return pow(GENERATOR, GENERATOR_ORDER // order, MODULUS)


def with_square(square, size=SMALL.dimension, seed=0, spread=True):
    """Whole numbers whose squares sum to exactly `square`, in as many or as few as can be."""
    rng = np.random.default_rng(seed)
    bulk = rng.standard_normal(max(0, size - 10) * spread)
    numbers = [int(each * 0.99 * math.sqrt(square / (bulk @ bulk))) for each in bulk]
    rest = square - sum(number**2 for number in numbers)
    while rest:
        numbers.append(math.isqrt(rest) * int(rng.choice([-1, 1])))
        rest -= numbers[-1] ** 2
    return rng.permutation(np.pad(np.array(numbers, np.int64), (0, size - len(numbers))))


def prepared(pine, shares, key=KEY, nonce=NONCE):
    public, *own = shares
    return [pine.prepare(party, key, nonce, public, own[party]) for party in (LEADER, HELPER)]


def accepts(pine, shares):
    leader, helper = prepared(pine, shares)
    try:
        return pine.decide(leader.share, helper.share) == leader.seeds == helper.seeds
    except ProofError:
        return False


def passes(pine, vector, seed=0):
    return accepts(pine, pine.shard(vector, NONCE, np.random.default_rng(seed).bytes(RAND_BYTES)))


def bits_of(number, count):
    return [number >> at & 1 for at in range(count)]


def norm_bits(square, rest):
    return [bits_of(number, SQUARE.bit_length()) for number in (square, rest)]


def cheat(vector, norm=None, checks=None, proofs=None, pine=SMALL):
    """`shard`, with a consistent proof of whatever the prover claims.

    `norm` is two rows of bits. `checks` alters a table [checks, bits and success], given the
    shifted projections. `proofs` alters the two gadgets' tables [proofs, elements].
    """
    seeds = [RAND[at : at + SEED] for at in range(0, RAND_BYTES, SEED)]
    mask, proofs_mask = pine._expanded(*seeds[:2])

    def less(numbers, mask):
        return encoded(elements(np.array(numbers, object) - mask[: len(numbers)].astype(object)))

    def parts(numbers, usage, blinds):
        shares = less(numbers, mask), encoded(mask[: len(numbers)])
        return b"".join(module._part(blinds[n], usage, n, NONCE, shares[n]) for n in (0, 1))

    vector = elements(vector)
    square = sum(number**2 for number in vector.tolist()) % MODULUS
    first, second = norm or norm_bits(square, SQUARE - square)
    measurement = [*vector.tolist(), *first, *second]
    wr_parts = parts(measurement, WR_PART, (seeds[4], seeds[2]))
    results = projections(vector, module._joint_seed(WR_SEED, wr_parts), pine.checks)
    shifted = [(result + pine._wr_bound - 1) % MODULUS for result in results.tolist()]
    rows = [[*bits_of(each, pine._wr_bits), int(each < 2 * pine._wr_bound)] for each in shifted]
    table = np.array(rows, object)
    if checks:
        checks(table, shifted)
    measurement += table.ravel().tolist()
    vf_parts = parts(measurement, VF_PART, (seeds[5], seeds[3]))

    joint = pine._joint_rand(module._joint_seed(VF_SEED, vf_parts))
    bits = elements(measurement[pine.dimension :])
    inputs = module._rows(vector, pine.norm_chunk), pine._inputs(bits, results, joint, 1)
    wire_seeds, tables = Xof(seeds[6], module.PROVE_RAND, pine._counts), []
    for gadget, wires in zip(pine._gadgets, inputs, strict=True):
        made = gadget.prove(wires, wire_seeds.next_vec(gadget.proofs * gadget.arity))
        tables.append(made.reshape(gadget.proofs, -1).astype(object))
    if proofs:
        proofs(tables)
    leader = less(measurement, mask) + less(np.append(*tables), proofs_mask) + seeds[4] + seeds[5]
    return wr_parts + vf_parts, leader, b"".join(seeds[:4])


@pytest.mark.parametrize("number", range(8))
def test_published_vectors(real_data, number):
    path = real_data / "pine-vectors" / f"Pine32HmacSha256Aes128_{number}.json"
    if not path.exists():
        pytest.skip(f"no {path.name}")
    given = json.loads(path.read_text())
    fixed = [given[name] for name in ("field", "shares", "alpha", "agg_param")]
    assert fixed == ["Field32", 2, ALPHA, None]
    names = "dimension", "l2_norm_bound", "chunk_length", "chunk_length_norm_equality", "proofs"
    names += "proofs_norm_equality", "num_wr_checks", "num_wr_successes"
    pine, unit = Pine(*map(given.get, names)), 2 ** given["num_frac_bits"]
    totals = np.zeros((2, pine.dimension), np.uint64)
    for report in given["prep"]:
        nonce, rand = bytes.fromhex(report["nonce"]), bytes.fromhex(report["rand"])
        shares = pine.shard(np.rint(np.multiply(report["measurement"], unit)), nonce, rand)
        assert [each.hex() for each in shares] == [report["public_share"], *report["input_shares"]]
        leader, helper = prepared(pine, shares, bytes.fromhex(given["verify_key"]), nonce)
        assert [[leader.share.hex(), helper.share.hex()]] == report["prep_shares"]
        message = pine.decide(leader.share, helper.share)
        assert [message.hex()] == report["prep_messages"]
        assert message == leader.seeds == helper.seeds
        outputs = [
            decoded(shares[1][: 4 * pine.dimension], pine.dimension),
            helper_share(shares[2][:SEED], pine.dimension),
        ]
        assert [encoded(each).hex() for each in outputs] == [*map("".join, report["out_shares"])]
        totals = reduced(totals + outputs)
    assert [encoded(total).hex() for total in totals] == given["agg_shares"]
    signed = (totals.sum(0).astype(np.int64) + MODULUS // 2) % MODULUS - MODULUS // 2
    assert (signed / unit).tolist() == given["agg_result"]


def test_the_generator_has_its_order():
    assert pow(GENERATOR, GENERATOR_ORDER // 2, MODULUS) == TOP


def test_reducing_matches_python():
    signed = [0, -1, MODULUS, -MODULUS, -MODULUS - 1, 2**63 - 1, -(2**63)]
    for numbers, kind in (signed, np.int64), ([TOP, MODULUS, TOP**2, 2**64 - 1], np.uint64):
        assert reduced(np.array(numbers, kind)).tolist() == [each % MODULUS for each in numbers]


@pytest.mark.parametrize("seed", range(6))
def test_products_match_python(seed):
    rng = np.random.default_rng(seed)
    rows, inner, columns = rng.integers(1, [9, 300, 9])
    pool = [0, 1, 0xFFFF, 0x10000, TOP - 1, TOP] if seed % 2 else rng.integers(MODULUS, size=999)
    left, right = (
        elements(rng.choice(pool, shape)) for shape in [(2, rows, inner), (inner, columns)]
    )
    expected = left.astype(object) @ right.astype(object) % MODULUS
    assert product(left, right).tolist() == expected.tolist()


@pytest.mark.parametrize("terms", [pine_for(MAX_PARAMETERS + 64).norm_chunk, 2**20 - 1, 2**20])
def test_the_longest_products_of_the_largest_digits_are_exact(terms):
    for element in TOP, TOP - 1:
        row = np.full((1, terms), element, np.uint64)
        assert product(row, row.T).item() == terms * element**2 % MODULUS


@pytest.mark.parametrize("count", [1, 2, 3, 255, 1956])
def test_powers_match_python(count):
    bases = [0, 1, 2, GENERATOR, TOP - 1, TOP]
    expected = [[pow(base, power, MODULUS) for power in range(count)] for base in bases]
    assert powers(elements(bases), count).tolist() == expected


@pytest.mark.parametrize("size", [1, 3, 4, 5, 1023, 3074, 2**16 - 4, 2**16 + 1])
def test_projections_match_python(size):
    rng = np.random.default_rng(size)
    seed, count = rng.bytes(SEED), 5
    stream = Xof(seed, WR_RAND)
    rows = [int.from_bytes(stream.next(-(-size // 4)), "little") for _ in range(count)]
    signs = np.array([[(row >> 2 * at & 3).bit_count() - 1 for at in range(size)] for row in rows])
    extremes = [(signs[0] == sign) * TOP for sign in (-1, 1)]  # nothing cancels in the first row
    for numbers in rng.integers(MODULUS, size=size), np.full(size, TOP), *extremes:
        expected = signs.astype(object) @ numbers.astype(object) % MODULUS
        assert projections(elements(numbers), seed, count).tolist() == expected.tolist()


def test_a_projection_stays_exact_beyond_what_a_float_holds():
    size = 2**23 + 2**19
    pairs = np.frombuffer(Xof(KEY, WR_RAND).next(size // 4), np.uint8)[:, None]
    plus = (pairs >> np.array([0, 2, 4, 6], np.uint8) & 3 == 3).ravel()
    numbers = plus * np.random.default_rng(0).integers(TOP - 99, TOP, size, np.uint32)
    total = int(numbers.sum(dtype=np.uint64))
    assert total > 2**53
    assert projections(numbers, KEY, 1).item() == total % MODULUS


def test_a_stream_skips_what_is_no_element():
    drawn = np.frombuffer(Xof(KEY, 1).next(4 * 50_000), "<u4").tolist()
    kept, stream = [number for number in drawn if number < MODULUS], Xof(KEY, 1)
    assert kept[:20_000] != drawn[:20_000]
    assert [*stream.next_vec(20_000), *stream.next_vec(20_000)] == kept[:40_000]


@pytest.mark.parametrize("size", SIZES)
def test_the_bound_is_exact(size):
    pine = pine_for(size)
    for spread in False, True:
        assert passes(pine, with_square(LONGEST**2, size, size, spread), size)
        assert not passes(pine, with_square(LONGEST**2 + 1, size, size, spread), size)


@pytest.mark.parametrize("size", [5, 61, 1025])
def test_the_first_and_the_last_number_count(size):
    pine, vector = pine_for(size), np.zeros(size, np.int64)
    assert passes(pine, vector)
    for at, sign in (0, 1), (0, -1), (-1, 1), (-1, -1):
        vector[at] = sign * LONGEST
        assert passes(pine, vector)
        vector[at] += sign
        assert not passes(pine, vector)
        vector[at] = 0


@pytest.mark.parametrize("size", SIZES)
def test_the_stated_size_of_a_proof(size):
    pine = pine_for(size)
    public, leader, _ = pine.shard(np.zeros(size), NONCE, RAND)
    assert len(public + leader) == 4 * size + pine.proof_bytes


def test_spare_checks_are_not_counted():
    pine = replace(SMALL, successes=80)
    assert passes(pine, with_square(SQUARE))
    assert not passes(pine, with_square(MODULUS))


def test_a_bound_is_refused_if_its_checks_would_pass_a_square_that_wraps_around():
    replace(SMALL, bound=LONGEST)
    with pytest.raises(ValueError, match="wrap around"):
        replace(SMALL, bound=LONGEST + 1)


@pytest.mark.parametrize("count", [1, 2, 3, 4, 8, 15, 16, 17, 32, 64, 300, 3000])
def test_a_check_passes_the_shortest_vector_that_wraps_around_half_the_time_at_most(count):
    vector = np.full(count, math.isqrt(MODULUS // count) + 1)
    found = projections(vector, bytes(32), 4000).astype(np.int64)
    assert (np.minimum(found, MODULUS - found) <= WIDEST_CHECK).mean() < 0.525


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_one_number_whose_square_just_wraps_around_fails_at_an_updates_bound(turns):
    vector = np.zeros(300, np.int64)
    vector[0] = math.isqrt(turns * MODULUS) + 1
    assert not passes(pine_for(len(vector)), vector)


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize("turns", [100, 10**4, 10**9])
def test_a_far_longer_vector_fails_at_an_updates_bound(turns, spread):
    assert not passes(pine_for(300), with_square(turns * MODULUS + 1, 300, turns, spread))


def test_the_cheating_prover_is_the_real_one_until_it_lies():
    vector = with_square(SQUARE - 1)
    assert cheat(vector) == SMALL.shard(vector, NONCE, RAND)
    assert accepts(SMALL, cheat(vector))


# Each of the lies below is one that a single check stands against.


@pytest.mark.parametrize("claimed", [0, SQUARE])
def test_a_false_square_fails(claimed):
    lie = norm_bits(claimed, SQUARE - claimed)
    assert not accepts(SMALL, cheat(with_square(SQUARE + 1), lie))


@pytest.mark.parametrize("rest", [0, 1, -1])
def test_a_true_square_beyond_the_bound_fails(rest):
    assert not accepts(SMALL, cheat(with_square(SQUARE + 1), norm_bits(SQUARE + 1, rest)))


@pytest.mark.parametrize("at", range(SQUARE.bit_length()))
def test_a_negative_square_or_rest_in_one_bit_fails(at):
    square, rest = norm_bits(SQUARE + 1, 0)
    rest[at] = -pow(2, -at, MODULUS)
    assert not accepts(SMALL, cheat(with_square(SQUARE + 1), [square, rest]))
    # Nothing but the bits is wrong in a short vector whose square is written in one of them.
    square, rest = norm_bits(0, SQUARE - 3)
    square[at] = 3 * pow(2, -at, MODULUS)
    assert not accepts(SMALL, cheat(with_square(3), [square, rest]))


def test_false_bits_cannot_cancel_each_other():
    square, rest = norm_bits(SQUARE, 0)
    rest[:2] = 2 * pow(5, -1, MODULUS), -pow(5, -1, MODULUS)
    assert (rest[0] + 2 * rest[1]) % MODULUS == sum(bit * (bit - 1) for bit in rest) % MODULUS == 0
    assert not accepts(SMALL, cheat(with_square(SQUARE), [square, rest]))


def admit_failures(table, shifted):
    assert not table[:, -1].all()


def claim_successes(table, shifted):
    table[:, -1] = 1


def put_results_in_one_bit(table, shifted):
    table[:] = 0
    table[:, 0], table[:, -1] = shifted, 1


def count_one_success_for_all(table, shifted):
    table[table[:, -1].argmax(), -1] += len(table) - table[:, -1].sum()


@pytest.mark.parametrize(
    "lie", [admit_failures, claim_successes, put_results_in_one_bit, count_one_success_for_all]
)
@pytest.mark.parametrize("square", WRAPPED)
def test_a_square_that_wraps_around_fails(square, lie):
    for spread in False, True:
        vector = with_square(square, spread=spread)
        assert sum(number**2 for number in vector.tolist()) % MODULUS <= SQUARE
        assert not accepts(SMALL, cheat(vector, checks=lie))


def test_elements_whose_squares_cancel_fail():
    vector = np.zeros(SMALL.dimension, np.int64)
    vector[:2] = 1, root_of_unity(4)
    assert not passes(SMALL, vector)
    assert not accepts(SMALL, cheat(vector, checks=claim_successes))


@pytest.mark.parametrize("check", [0, 39, 40, SMALL.checks - 1])
@pytest.mark.parametrize("bit", [0, -2, -1])
def test_one_false_result_or_one_failure_is_enough(check, bit):
    def flip(table, shifted):
        table[check, bit] ^= 1

    assert not accepts(SMALL, cheat(with_square(SQUARE), checks=flip))


@pytest.mark.parametrize("check", [0, SMALL.checks - 1])
def test_one_true_result_in_one_bit_fails(check):
    for at in range(SMALL._wr_bits):

        def gather(table, shifted, at=at):
            table[check, :-1] = 0
            table[check, at] = shifted[check] * pow(2, -at, MODULUS)

        assert not accepts(SMALL, cheat(with_square(SQUARE), checks=gather))


def test_the_last_success_must_be_a_bit():
    def move(table, shifted):
        table[-2:, -1] = 0, 2

    assert not accepts(SMALL, cheat(with_square(SQUARE), checks=move))


def test_false_results_cannot_cancel_each_other():
    def exchange(table, shifted):
        assert shifted[0] != shifted[1]
        table[[0, 1]] = table[[1, 0]]

    assert not accepts(SMALL, cheat(with_square(SQUARE), checks=exchange))


def test_two_kinds_of_check_cannot_cancel_each_other():
    def one_success_less(table, shifted):
        table[0, -1] = 0

    one_over = with_square(SQUARE + 1), norm_bits(SQUARE + 1, 0)
    assert not accepts(SMALL, cheat(*one_over, one_success_less))


def test_a_polynomial_bent_to_a_false_square_fails():
    gadget = SMALL._gadgets[0]

    def bend(tables):
        tables[0][:, gadget.arity] -= pow(gadget.calls, -1, MODULUS)

    assert not accepts(SMALL, cheat(with_square(SQUARE + 1), norm_bits(SQUARE, 0), proofs=bend))


@pytest.mark.parametrize(("kind", "proof"), [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (1, 3)])
def test_every_polynomial_is_checked_between_the_roots(kind, proof):
    gadget = SMALL._gadgets[kind]

    def bend(tables):  # by x**points - 1, which changes no call's output
        tables[kind][proof, [gadget.arity, gadget.arity + gadget.points]] += [-1, 1]

    assert not accepts(SMALL, cheat(with_square(SQUARE), proofs=bend))


def test_every_element_of_a_verifier_counts():
    leader, helper = prepared(SMALL, SMALL.shard(with_square(SQUARE), NONCE, RAND))
    verifier = np.frombuffer(leader.share[: -2 * SEED], "<u4").astype(np.uint64)
    for change in np.eye(len(verifier), dtype=np.uint64):
        with pytest.raises(ProofError, match="does not hold"):
            SMALL.decide(
                encoded(reduced(verifier + change)) + leader.share[-2 * SEED :], helper.share
            )


@pytest.mark.parametrize("part", range(4))
def test_a_false_part_of_the_joint_randomness_is_not_believed(part):
    public, *own = SMALL.shard(with_square(SQUARE), NONCE, RAND)
    false = public[: part * SEED] + bytes(SEED) + public[(part + 1) * SEED :]
    true, parties = prepared(SMALL, (public, *own)), prepared(SMALL, (false, *own))
    owner = part % 2
    assert parties[owner] == true[owner]
    assert parties[1 - owner].seeds != true[owner].seeds


def test_the_joint_randomness_follows_all_that_it_tests():
    public, leader, _ = SMALL.shard(with_square(SQUARE), NONCE, RAND)
    usual = SMALL.prepare(LEADER, KEY, NONCE, public, leader).seeds

    def moved(own, nonce=NONCE):
        seeds = SMALL.prepare(LEADER, KEY, nonce, public, own).seeds
        return seeds[:SEED] != usual[:SEED], seeds[SEED:] != usual[SEED:]

    assert moved(leader, bytes(16)) == (True, True)
    checks = SMALL.dimension + 2 * SQUARE.bit_length()
    for at in 0, SMALL.dimension - 1, checks - 1, checks, SMALL._length - 1:
        assert moved(leader[: 4 * at] + bytes(4) + leader[4 * at + 4 :]) == (at < checks, True)


def test_the_query_points_follow_the_key_and_the_nonce():
    public, leader, _ = SMALL.shard(with_square(SQUARE), NONCE, RAND)
    asked = (KEY, NONCE), (bytes(SEED), NONCE), (KEY, bytes(16))
    first_wires = {SMALL.prepare(LEADER, *each, public, leader).share[4:8] for each in asked}
    assert len(first_wires) == 3


def test_every_wire_is_hidden_by_the_provers_seed():
    """With all else the same, the two parties' joint view changes wherever it is not zero."""
    views = []
    for seed in RAND[-SEED:], bytes(SEED):
        parties = prepared(SMALL, SMALL.shard(with_square(SQUARE), NONCE, RAND[:-SEED] + seed))
        shares = [np.frombuffer(party.share[: -2 * SEED], "<u4") for party in parties]
        views.append(reduced(np.sum(shares, 0, np.uint64)))
    assert views[0][views[0] == views[1]].tolist() == [0] * (SMALL.proofs + SMALL.norm_proofs)


@pytest.mark.parametrize("factors", [1, 2])
@pytest.mark.parametrize("calls", [1, 5, 7, 8])
def test_a_query_at_a_root_of_unity_is_refused(calls, factors):
    gadget, rng = Gadget(2, calls, 3, factors), np.random.default_rng(calls)
    inputs = elements(rng.integers(MODULUS, size=(calls, gadget.arity)))
    proofs = gadget.prove(inputs, elements(rng.integers(MODULUS, size=2 * gadget.arity)))

    def query(*points):
        return gadget.query(inputs, proofs, elements([0, 0]), elements(points))

    assert gadget.decide(query(0, root_of_unity(2 * gadget.points)))
    for power in range(gadget.points):
        root = pow(root_of_unity(gadget.points), power, MODULUS)
        for points in (root, 7), (7, root):
            with pytest.raises(ProofError, match="root of unity"):
                query(*points)


def test_shares_of_the_wrong_form_are_proof_errors():
    shares = public, own, _ = SMALL.shard(with_square(SQUARE), NONCE, RAND)
    leader, helper = prepared(SMALL, shares)

    def malformed(data):
        yield from (data[:size] for size in (0, 1, 2 * SEED, 2 * SEED + 4, -4, -1))
        yield from (data + bytes(size) for size in (1, 4))
        yield from (number.to_bytes(4, "little") + data[4:] for number in (MODULUS, 2**32 - 1))

    for data in malformed(own):
        with pytest.raises(ProofError, match="field elements"):
            SMALL.prepare(LEADER, KEY, NONCE, public, data)
    for data in malformed(leader.share):
        for pair in (data, helper.share), (helper.share, data):
            with pytest.raises(ProofError, match="field elements"):
                SMALL.decide(*pair)
