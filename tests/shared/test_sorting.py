import numpy as np
import pytest

from dares.shared.sorting import stable_order, top


@pytest.mark.parametrize("size", [0, 3, 500, 20_011])
@pytest.mark.parametrize("n", [0, 1, 10])
def test_top_is_the_start_of_a_stable_sort(size, n):
    rng = np.random.default_rng(size)
    scores = np.where(rng.random(size) < 0.5, -np.inf, rng.integers(size // 4 + 1, size=size))
    scores[-1:] = size  # past the last whole group
    ties = rng.integers(2, size=size)
    assert top(scores, n).tolist() == sorted(range(size), key=lambda i: -scores[i])[:n]
    expected = sorted(range(size), key=lambda i: (-scores[i], ties[i]))
    assert top(scores, n, ties).tolist() == expected[:n]


@pytest.mark.parametrize("size", [0, 1, 1000])
@pytest.mark.parametrize(("step", "kind"), [(1, "i1"), (2**26, "i4"), (2**49, "i8"), (2**58, "i8")])
def test_equal_keys_keep_their_order(size, step, kind):
    keys = (step * np.random.default_rng(0).integers(16, size=size)).astype(kind)
    assert stable_order(keys).tolist() == sorted(range(size), key=keys.__getitem__)
