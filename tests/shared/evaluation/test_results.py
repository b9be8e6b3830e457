import numpy as np
import pytest
from scipy import stats

from dares.shared.errors import DataError, SettingsError
from dares.shared.evaluation.results import PerUser, Result


def result(values, **options):
    values = np.asarray(values, float)
    return Result(list(map(str, range(len(values)))), {"x": PerUser(values, **options), "all": 0.5})


@pytest.mark.parametrize("seed", range(3))
def test_interval_and_paired_test_agree_with_scipy(seed):
    a, noise = np.random.default_rng(seed).random((2, 30))
    b = a + noise / 10 - 0.04
    assert result(a).interval("x", 0.9) == pytest.approx(
        tuple(stats.ttest_1samp(a, 0).confidence_interval(0.9))
    )
    paired = stats.ttest_rel(a, b)
    expected = (np.mean(a - b), *paired.confidence_interval(), paired.pvalue)
    assert result(a).compare(result(b), "x") == pytest.approx(expected)


@pytest.mark.parametrize("root", [False, True])
def test_the_interval_of_a_pooled_figure_matches_a_bootstrap_over_users(root):
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 30, 500)
    values = rng.random(500) + weights / 30
    draws, power = rng.integers(500, size=(2000, 500)), 1 + root
    figures = np.average(values[draws] ** power, axis=1, weights=weights[draws]) ** (1 / power)
    interval = result(values, weights=weights, root=root).interval("x")
    assert interval == pytest.approx(np.percentile(figures, [2.5, 97.5]), abs=0.004)


def test_a_result_is_a_mapping_with_tables():
    found = result([0, 1, 1, 0])
    assert dict(found) == {"x": 0.5, "all": 0.5}
    assert found.per_user.to_dict() == {"x": {"0": 0, "1": 1, "2": 1, "3": 0}}
    assert tuple(found.summary().loc["x"]) == (0.5, *found.interval("x"))
    assert found.summary().loc["all"].isna().tolist() == [False, True, True]


def test_degenerate_samples_give_no_nan():
    assert result([0, 1]).compare(result([0, 1]), "x") == (0, 0, 0, 1)
    assert result([1, 1]).compare(result([0, 0]), "x") == (1, 1, 1, 0)
    assert result([1]).interval("x") == (-np.inf, np.inf)
    assert result([0, 0], weights=np.zeros(2))["x"] == 0


def test_misuse_is_named():
    with pytest.raises(DataError, match="same users"):
        result([0, 1]).compare(result([0, 1, 1]), "x")
    with pytest.raises(SettingsError, match="no values per user"):
        result([0, 1]).interval("all")
    with pytest.raises(SettingsError, match="between 0 and 1"):
        result([0, 1]).interval("x", 95)
    with pytest.raises(DataError, match="finite"):
        result([0, np.nan])
