"""Clipping, rounding and sums."""

import numpy as np
import pytest

from dares.shared.privacy.masks import expand_mask, expand_noise
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.terms import MAX_BATCH_SIZE, MAX_PARAMETERS, Budget
from dares.shared.protocol.update import Payload

# The noise generator's largest draw: Box and Muller's radius at the smallest uniform number.
LARGEST_DRAW = np.sqrt(2 * 53 * np.log(2))
LOUDEST = Budget(epsilon=0.05, delta=1e-15, contributions=1000)


def payload_of(gradient, terms, rng, counters=0):
    counters = np.broadcast_to(counters, (1, terms.n_counters))
    return scheme_for(terms).payloads(np.asarray(gradient, np.float32)[None], counters, rng)[0]


def length(vector):
    return np.linalg.norm(vector.astype(np.float64))


@pytest.mark.parametrize("budget", [None, Budget(epsilon=1), LOUDEST])
def test_sums_cannot_overflow_at_any_batch_size(terms_of, budget):
    """The worst batch has every device put its whole clip on one number, with the same sign."""
    rng = np.random.default_rng(0)
    base = terms_of(budget, size=3, counter_norm=8000)
    for size in range(2, MAX_BATCH_SIZE + 1):
        terms = base.model_copy(update={"batch_size": size, "clip": 10 ** rng.uniform(-6, 6)})
        push = rng.choice([-1, 1]) * terms.clip * rng.choice([1, 1.0001, 1e9])
        gradient, counters = payload_of([push, 0, 0], terms, rng, [10**9, 0, 0, 0])
        largest = abs(int(gradient[0]))
        assert 0.99 * terms.limit <= largest <= terms.limit
        assert size * largest + LARGEST_DRAW * terms.gradient_noise <= np.iinfo(terms.dtype).max
        assert size * int(counters[0]) + LARGEST_DRAW * terms.counter_noise < 2**31


@pytest.mark.parametrize("seed", range(8))
def test_masks_cancel_and_an_honest_sum_is_never_impossible(terms_of, seed):
    rng = np.random.default_rng(seed)
    size = [2, 32, 64, 65, MAX_BATCH_SIZE, *rng.integers(2, 300, 3).tolist()][seed]
    terms = terms_of(batch_size=size, size=int(rng.integers(1, 200)), clip=rng.uniform(0.1, 50))
    direction = rng.standard_normal(terms.size)
    payloads = [payload_of(1e3 * direction, terms, rng, 1000) for _ in range(size)]
    scheme, seeds = scheme_for(terms), [rng.bytes(32) for _ in range(size)]
    uploads = map(scheme.mask, payloads, seeds)
    total = scheme.unmask(scheme.add(uploads), scheme.masks(seeds, b""))
    assert np.array_equal(total.gradient, sum(p.gradient.astype(np.int64) for p in payloads))
    assert np.array_equal(total.counters, sum(p.counters.astype(np.int64) for p in payloads))
    clipped = terms.clip * direction / length(direction)
    assert scheme_for(terms).mean_gradient(total) == pytest.approx(
        clipped, abs=terms.clip / terms.limit
    )


@pytest.mark.parametrize(
    ("size", "batch_size", "budget"),
    [
        (1, 2, Budget(epsilon=1000)),
        (200_000, 1024, Budget(epsilon=1)),
        (200_000, MAX_BATCH_SIZE, LOUDEST),
        (MAX_PARAMETERS, 32, Budget(epsilon=8)),
    ],
)
def test_with_a_budget_the_norm_is_bounded_after_rounding(terms_of, size, batch_size, budget):
    terms = terms_of(budget, size=size, batch_size=batch_size)
    rng = np.random.default_rng(0)
    shapes = [np.ones(size, np.float32), np.eye(1, size, dtype=np.float32)[0]]
    for shape in [*shapes, rng.standard_normal(size, np.float32)]:
        gradient, counters = payload_of(shape * np.float32(7.3), terms, rng, rng.integers(999))
        assert 0.9 * terms.limit < length(gradient) <= terms.limit
        assert length(counters) <= terms.counter_norm


def test_a_long_gradient_is_clipped_to_the_clip_whatever_its_values(terms_of):
    terms, rng = terms_of(masked=False, size=MAX_PARAMETERS), np.random.default_rng(0)
    for value in rng.uniform(0.1, 1, 6):
        clipped = payload_of(np.full(terms.size, value, np.float32), terms, rng).gradient
        assert float(clipped[0]) * terms.size**0.5 == pytest.approx(1, abs=1e-4)


def test_rounding_is_unbiased(terms_of):
    terms, rng = terms_of(batch_size=32, size=100_000), np.random.default_rng(0)
    for steps in (0.01, -0.3, 2.5):
        rounded = payload_of(np.full(terms.size, steps / terms.limit), terms, rng).gradient
        assert set(rounded.tolist()) == {np.floor(steps), np.ceil(steps)}
        assert rounded.mean() == pytest.approx(steps, abs=0.005)


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 3e38])
def test_a_zero_or_broken_gradient_is_sent_as_zeros(terms_of, value):
    terms = terms_of()
    payload = payload_of(np.full(terms.size, value), terms, np.random.default_rng(0))
    assert not payload.gradient.any()
    assert not scheme_for(terms).mean_gradient(payload).any()


@pytest.mark.parametrize("budget", [None, Budget(epsilon=1)])
def test_a_sum_with_a_mask_left_in_is_impossible(terms_of, budget):
    terms = terms_of(budget, batch_size=32)
    mask, noise = expand_mask(bytes(32), terms), expand_noise(bytes(32), terms)
    assert scheme_for(terms).mean_gradient(noise) is not None
    assert scheme_for(terms).mean_gradient(Payload(mask.gradient, noise.counters)) is None
    assert scheme_for(terms).mean_gradient(Payload(noise.gradient, mask.counters)) is None
