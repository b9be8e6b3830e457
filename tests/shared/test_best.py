import numpy as np
import pytest

from dares.shared.best import top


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
