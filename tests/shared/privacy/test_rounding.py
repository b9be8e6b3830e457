"""Clipping, rounding and sums."""

import numpy as np
import pytest

from dares.shared.privacy.field import MODULUS
from dares.shared.privacy.masks import expand_mask
from dares.shared.privacy.scheme import scheme_for
from dares.shared.protocol.terms import LONGEST, MAX_BATCH_SIZE, MAX_PARAMETERS, Budget
from dares.shared.protocol.update import Payload
from dares.shared.settings import Settings

# The noise generator's largest draw: Box and Muller's radius at the smallest uniform number.
LARGEST_DRAW = np.sqrt(2 * 53 * np.log(2))
LOUDEST = Budget(epsilon=0.05, delta=1e-15, contributions=1000)


def payload_of(gradient, terms, rng, counters=0):
    counters = np.broadcast_to(counters, (1, terms.n_counters))
    return scheme_for(terms).payloads(np.asarray(gradient, np.float32)[None], counters, rng)[0]


def length(vector):
    return np.linalg.norm(vector.astype(np.float64))


def test_no_sum_can_wrap_around_the_field(terms_of):
    """The worst batch has every device put its whole length on one number, with the same sign."""
    loudest = terms_of(LOUDEST).model_copy(update={"noise": 5000})
    with pytest.raises(ValueError, match="less than or equal to 5000"):
        terms_of(LOUDEST, noise=5001)
    assert MAX_BATCH_SIZE * LONGEST + LARGEST_DRAW * loudest.deviation < MODULUS // 2


@pytest.mark.parametrize("seed", range(8))
def test_masks_cancel(terms_of, seed):
    rng = np.random.default_rng(seed)
    size = [2, 32, 64, 65, MAX_BATCH_SIZE, *rng.integers(2, 300, 3).tolist()][seed]
    terms = terms_of(batch_size=size, size=int(rng.integers(1, 200)), clip=rng.uniform(0.1, 50))
    direction = rng.standard_normal(terms.size)
    payloads = [payload_of(1e3 * direction, terms, rng, [7, -3, 0, 1]) for _ in range(size)]
    scheme, seeds = scheme_for(terms), [rng.bytes(32) for _ in range(size)]
    uploads = (
        Payload(
            *((own - mask) % MODULUS for own, mask in zip(p, expand_mask(s, terms), strict=True))
        )
        for p, s in zip(payloads, seeds, strict=True)
    )
    total = scheme.unmask(scheme.add(uploads), scheme.masks(seeds, b""))
    assert np.array_equal(total.gradient, sum(p.gradient.astype(np.int64) for p in payloads))
    assert scheme.counters(total).tolist() == [7 * size, -3 * size, 0, size]
    clipped = terms.clip * direction / length(direction)
    assert scheme.mean_gradient(total) == pytest.approx(clipped, abs=1 / scheme.scale)


@pytest.mark.parametrize(
    ("size", "batch_size", "budget"),
    [
        (1, 2, None),
        (12_000, 32, None),
        (1, 2, Budget(epsilon=1000)),
        (200_000, 1024, Budget(epsilon=1)),
        (200_000, MAX_BATCH_SIZE, LOUDEST),
        (MAX_PARAMETERS, 32, Budget(epsilon=8)),
    ],
)
def test_the_norm_is_bounded_after_rounding(terms_of, size, batch_size, budget):
    terms = terms_of(budget, size=size, batch_size=batch_size)
    rng = np.random.default_rng(0)
    halves = (np.arange(size) % 50 == 0) + np.float32(0.5)  # hard on rounding
    shapes = [halves, np.ones(size, np.float32), np.eye(1, size, dtype=np.float32)[0]]
    for shape in [*shapes, rng.standard_normal(size, np.float32)]:
        payload = payload_of(shape * np.float32(7.3), terms, rng, [10**9, 0, 0, 0])
        assert (0.97 * LONGEST) ** 2 - size / 4 < length(np.concatenate(payload)) ** 2 <= LONGEST**2


def test_one_update_cannot_add_a_thousand_clicks_to_an_arm():
    terms = Settings.of().terms(size=1000)
    assert LONGEST / terms.counter_unit < 700
    assert terms.counter_norm > 5**0.5 * Settings.of().episodes.episode_length  # an honest one's


def test_a_long_gradient_is_clipped_to_the_clip_whatever_its_values(terms_of):
    terms, rng = terms_of(masked=False, size=MAX_PARAMETERS), np.random.default_rng(0)
    for value in rng.uniform(0.1, 1, 6):
        clipped = payload_of(np.full(terms.size, value, np.float32), terms, rng).gradient
        assert float(clipped[0]) * terms.size**0.5 == pytest.approx(1, abs=1e-4)


def test_rounding_is_unbiased(terms_of):
    terms, rng = terms_of(batch_size=32, size=100_000), np.random.default_rng(0)
    for steps in (0.01, -0.3, 2.5):
        rounded = payload_of(
            np.full(terms.size, steps / scheme_for(terms).scale), terms, rng
        ).gradient
        assert set(rounded.tolist()) == {np.floor(steps), np.ceil(steps)}
        assert rounded.mean() == pytest.approx(steps, abs=0.005)


@pytest.mark.parametrize("value", [0, np.nan, np.inf, 3e38])
def test_a_zero_or_broken_gradient_is_sent_as_zeros(terms_of, value):
    terms = terms_of()
    payload = payload_of(np.full(terms.size, value), terms, np.random.default_rng(0))
    assert not payload.gradient.any()
    assert not scheme_for(terms).mean_gradient(payload).any()
