"""An update's cells, and the one bound that they share with its gradient."""

import numpy as np
import pytest

from dares.server.learning.counting import decode
from dares.shared.catalog.items import item_keys
from dares.shared.privacy.scheme import scheme_for
from dares.shared.privacy.sketch import TABLES, cells_of, longest, sketches
from dares.shared.protocol.terms import LONGEST, Budget
from dares.shared.protocol.update import Payload

CELLS, WEIGHTS = 1536, 500
KEYS = item_keys([str(number) for number in range(2000)])
KINDS = {
    "plain": {"masked": False},
    "masked": {},
    "noised": {"budget": Budget(epsilon=2)},
}


@pytest.fixture(params=KINDS)
def scheme(request, terms_of):
    return scheme_for(terms_of(size=WEIGHTS + CELLS, cells=CELLS, clip=48, **KINDS[request.param]))


def payload_of(scheme, gradient, clicks, seed=0):
    counters, rng = np.zeros((1, 4), np.int64), np.random.default_rng(seed)
    return scheme.payloads(np.float32([gradient]), counters, rng, [clicks])[0]


def length(numbers):
    return np.linalg.norm(numbers.astype(np.float64))


def test_each_table_takes_sixteen_bits_of_a_key():
    key = np.array([0xFFFF_000B_000A_0003], np.uint64)
    assert cells_of(key, 40).tolist() == [[3, 10, 21, 35]]


def test_an_item_counts_once_in_an_update():
    once, often, none = sketches([KEYS[:1], KEYS[[0, 0, 0]], KEYS[:0]], CELLS)
    assert once.tolist() == often.tolist()
    assert once.reshape(TABLES, -1).sum(1).tolist() == [1] * TABLES
    assert not none.any()


@pytest.mark.parametrize("cells", [4, 40, CELLS, 4096])
def test_no_sketch_is_longer_than_its_bound(cells):
    lengths = np.linalg.norm(sketches([KEYS[:n] for n in range(200)], cells), axis=1)
    assert lengths.max() <= longest(cells) * (1 + 1e-6)


@pytest.mark.parametrize(("cells", "most"), [(1536, 3), (4096, 40)])
def test_a_count_does_not_tell_how_long_its_episode_was(cells, most):
    counts = sketches([KEYS[:n] for n in range(100)], cells)
    assert counts.sum(1).tolist() == [TABLES * min(n, most) for n in range(100)]
    assert (counts == counts.round()).all()


@pytest.mark.parametrize("seed", range(10))
def test_gradient_and_cells_keep_within_one_bound(scheme, seed):
    rng = np.random.default_rng(seed)
    gradient = rng.normal(size=WEIGHTS) * 10.0 ** rng.integers(-2, 9)
    sent = payload_of(scheme, gradient, rng.choice(KEYS, rng.integers(1, 300)), seed)
    assert length(sent.gradient) <= (LONGEST if scheme.masked else 1.001 * scheme.bound)
    assert scheme.mean_gradient(scheme.add([sent] * scheme.terms.batch_size)).shape == (WEIGHTS,)


def test_clicks_take_nothing_from_a_gradient_nor_it_from_them(scheme):
    for size in (1.0, 1e6):
        sent = payload_of(scheme, np.full(WEIGHTS, size), KEYS[:3])
        mean = scheme.mean_gradient(scheme.add([sent] * scheme.terms.batch_size))
        assert mean.mean() == pytest.approx(min(size, 48 / WEIGHTS**0.5), rel=0.01)
        assert scheme.clicks(sent)[0] == pytest.approx(sketches([KEYS[:3]], CELLS)[0], abs=0.02)


def test_a_gradient_that_is_not_finite_still_sends_its_clicks(scheme):
    sent = payload_of(scheme, np.full(WEIGHTS, np.nan), KEYS[:1])
    assert not sent.gradient[:WEIGHTS].any()
    assert scheme.clicks(sent)[0].sum() == pytest.approx(TABLES, rel=0.02)


def all_for_one_item(scheme, size):
    numbers = np.r_[np.zeros(WEIGHTS), sketches([KEYS[:1]], CELLS)[0] * size / 2]
    return Payload(numbers.astype(scheme.summed_as), np.zeros(4, np.int32))


def clicks_in(scheme, total):
    return decode(scheme.clicks(total)[0], cells_of(KEYS, CELLS).T, 0.05)[1].sum()


def test_an_update_within_the_bound_is_worth_under_five_clicks_on_an_item(scheme):
    most = all_for_one_item(scheme, LONGEST if scheme.masked else 1e6)  # a plain one is clipped
    assert scheme.is_provable(most)
    assert scheme.is_provable(all_for_one_item(scheme, LONGEST + 2)) == (not scheme.masked)
    assert 4.2 < clicks_in(scheme, scheme.add([most])) < 4.7
