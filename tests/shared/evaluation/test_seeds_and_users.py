import numpy as np
import pytest
from scipy.stats import ttest_ind, ttest_rel

from dares import DataError, Result
from dares.shared.evaluation.results import PerUser, compare_seeds, holm


def by_seed(table):
    return [dict(enumerate(row)) for row in table]


def test_one_seed_or_identical_seeds_give_the_test_over_users():
    rng, users = np.random.default_rng(0), [*"abcdefgh"]
    first, second = (
        Result(users, {"rmse": PerUser(rng.random(8), rng.integers(1, 9, 8), root=True)})
        for _ in range(2)
    )
    for seeds in (1, 5):  # repeating a run adds no evidence
        both = ([result.contributions("rmse")] * seeds for result in (first, second))
        assert compare_seeds(*both) == pytest.approx(first.compare(second, "rmse"))


def test_users_and_seeds_both_count_as_in_welchs_test():
    rng = np.random.default_rng(1)
    users, seeds = rng.normal(0.5, 2, 40), rng.normal(0, 0.5, 4)
    zeros = by_seed(np.zeros((4, 40)))
    found = compare_seeds(by_seed(users + seeds[:, None]), zeros)
    assert found.p_value == pytest.approx(ttest_ind(users, -seeds, equal_var=False).pvalue)
    found = compare_seeds(by_seed(np.zeros(40) + seeds[:, None]), zeros)
    assert found.p_value == pytest.approx(ttest_rel(seeds, 0 * seeds).pvalue)


def test_equal_models_seldom_differ_though_seeds_sample_other_users():
    rng, found = np.random.default_rng(2), []
    for _ in range(200):
        gaps = rng.normal(0, 1, 40) + rng.normal(0, 0.2, (5, 1)) + rng.normal(0, 0.5, (5, 40))
        first = [{user: row[user] for user in rng.permutation(40)[:30]} for row in gaps]
        found.append(compare_seeds(first, [dict.fromkeys(own, 0.0) for own in first]).p_value)
    assert 0.005 < np.mean(np.array(found) < 0.05) < 0.08
    with pytest.raises(DataError, match="same seeds and users"):
        compare_seeds(first, first[::-1])


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]) == [1, 1]
    assert holm([]) == []
