import numpy as np
import pytest

from dares.shared.data.sorting import stable_order


@pytest.mark.parametrize("size", [0, 1, 1000])
@pytest.mark.parametrize(("step", "kind"), [(1, "i1"), (2**26, "i4"), (2**49, "i8"), (2**58, "i8")])
def test_equal_keys_keep_their_order(size, step, kind):
    keys = (step * np.random.default_rng(0).integers(16, size=size)).astype(kind)
    assert stable_order(keys).tolist() == sorted(range(size), key=keys.__getitem__)
