import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from dares.shared.evaluation.beyond_accuracy import diversity, serendipity
from dares.shared.evaluation.histories import Histories
from dares.shared.evaluation.metrics import Rankings


@pytest.mark.parametrize("users", [10, 600], ids=["small audiences", "large audiences"])
def test_cosines_of_audiences(users):
    rng = np.random.default_rng(0)
    orders = rng.permuted(np.tile(np.arange(12), (users, 1)), axis=1)
    seen, listed, hits = orders[:, :4], orders[:, 4:7], rng.random((users, 3)) < 0.3
    owners = np.arange(users).repeat(4)
    train = Histories.from_rows(owners, seen.ravel(), np.ones(seen.size), (users, 12))
    lists = Rankings(3, listed, hits * 1.0, hits * 1.0, hits.sum(1), np.arange(users), train)
    cosines = cosine_similarity(train.matrix().toarray().T.astype(float))

    alike = cosines[listed[:, [0, 0, 1]], listed[:, [1, 2, 2]]].mean(axis=1)
    assert diversity(lists) == pytest.approx(1 - alike)
    expected = cosines[listed[:, :, None], seen[:, None]].mean(axis=2)
    assert serendipity(lists) == pytest.approx((hits * (1 - expected)).mean(axis=1))
