"""The estimators against a synthetic site, where every chance of a click is known."""

import numpy as np
import pandas as pd
import pytest

from dares import DataError, estimate_ctr

ITEMS, LIST = 20, 3
CHANCES = np.linspace(0.3, 0.005, ITEMS)


def logged(visits, explore, rng, chances=CHANCES):
    """The best three items or, in a share of the visits, three at random."""
    random = rng.random((visits, ITEMS)).argsort(1)[:, :LIST]
    items = np.where(rng.random((visits, 1)) < explore, random, np.arange(LIST)).ravel()
    return pd.DataFrame(
        {
            "visit": np.arange(visits).repeat(LIST),
            "item": items,
            "clicked": rng.random(len(items)) < chances[items],
            "probability": explore * LIST / ITEMS + (1 - explore) * (items < LIST),
        }
    )


def showing(log, items, **columns):
    visits = log[["visit"]].drop_duplicates()
    return visits.merge(pd.DataFrame({"item": items, **columns}), how="cross")


@pytest.mark.parametrize(
    ("items", "probability"), [([2, 9, 10], 1.0), ([6], 1.0), (range(ITEMS), LIST / ITEMS)]
)
def test_they_are_unbiased_and_their_errors_are_true(items, probability):
    rng, truth, found = np.random.default_rng(0), CHANCES[list(items)].mean(), []
    for _ in range(60):
        log = logged(2000, 0.4, rng)
        found.append(estimate_ctr(log, showing(log, items, probability=probability))[:3])
    values, errors = np.array(found).T
    assert (abs(values.mean(1) - truth) < 3.5 * values.std(1) / 60**0.5).all()
    assert ((abs(values - truth) < 1.96 * errors).mean(1) > 0.86).all()
    np.testing.assert_allclose(errors.mean(1), values.std(1), rtol=0.3)


def test_they_follow_their_formulas():
    rows = {"item": ["a", "b", "a", "b"], "probability": [0.8, 0.4, 0.4, 0.8]}
    log = pd.concat([pd.DataFrame(rows | {"clicked": [1, 0, 0, 0]})] * 25)
    log["visit"] = range(100)
    found = estimate_ctr(log, showing(log, ["a", "b"], probability=0.5, predicted=[0.2, 0.1]))
    weights = np.array([0.625, 1.25, 1.25, 0.625])
    assert found.ips.value == pytest.approx(0.625 / 4)
    assert found.snips.value == pytest.approx(0.625 / weights.sum())
    assert found.dr.value == pytest.approx(0.15 + weights @ [0.8, -0.1, -0.2, -0.1] / 4)
    assert found.effective_size == pytest.approx(25 * weights.sum() ** 2 / (weights @ weights))
    assert found.overlap.value == pytest.approx(weights.mean())


def test_a_column_of_the_shown_rows_gives_the_same():
    log = logged(20_000, 0.3, np.random.default_rng(1), CHANCES / 30)
    by_table = estimate_ctr(log, showing(log, range(ITEMS), probability=LIST / ITEMS))
    by_column = estimate_ctr(log.assign(random=LIST / ITEMS), "random")
    np.testing.assert_allclose(by_column[:2], by_table[:2])
    assert by_column.dr is None
    assert abs(by_column.ips.value - CHANCES.mean() / 30) < 3 * by_column.ips.error < 0.003
    own = estimate_ctr(log, "probability")
    assert own.ips.value == pytest.approx(log["clicked"].mean())
    assert own.effective_size == pytest.approx(len(log))


def test_positions_are_matched_where_both_have_them():
    rng = np.random.default_rng(2)
    log = logged(20_000, 1, rng).assign(position=[0, 1, 2] * 20_000, probability=1 / ITEMS)
    log["clicked"] &= log["position"] == 0
    found = estimate_ctr(log, showing(log, [0, 18, 19], position=[0, 1, 2]))
    assert abs(found.dr.value - CHANCES[0] / 3) < 3 * found.dr.error < 0.02


def test_a_target_cannot_have_positions_that_the_log_lacks():
    log = logged(500, 0.5, np.random.default_rng(2))
    with pytest.raises(DataError, match="the log has none"):
        estimate_ctr(log, showing(log, [0, 1, 5], position=[0, 1, 2]))


def test_a_number_and_its_text_are_one_id():
    log = logged(500, 0.5, np.random.default_rng(2))
    target = showing(log, [0, 1, 5])
    assert estimate_ctr(log, target.astype(str)) == estimate_ctr(log, target)


def test_users_are_the_units_and_no_clicks_are_no_certainty():
    log = logged(3000, 0.5, np.random.default_rng(3))
    log["clicked"] = log["visit"] // 50 % 2
    alone, grouped = (
        estimate_ctr(each, "probability").ips.error
        for each in (log, log.assign(user=log["visit"] // 50))
    )
    assert grouped == pytest.approx(0.5 / 60**0.5, rel=0.01)
    assert grouped > 6 * alone
    assert estimate_ctr(log.assign(clicked=0), "probability").ips == (0, 1 / 9000)


@pytest.mark.parametrize(
    ("explore", "items", "probability", "message"),
    [
        (0, [7, 8, 9], 1, "no overlap"),
        (0, [0, 1, 9], 1, "stands for 66.7%"),
        (0, range(ITEMS), LIST / ITEMS, "stands for 15.0%"),
        (0.5, [0, 1, 2, 3, "never eligible"], 1, "stands for [78]"),
        (0.005, [7, 8, 9], 1, "effective sample size"),
    ],
)
def test_what_the_log_cannot_tell_is_refused(explore, items, probability, message):
    log = logged(3000, explore, np.random.default_rng(4))
    with pytest.raises(DataError, match=message):
        estimate_ctr(log, showing(log, items, probability=probability))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda log: log.drop(columns="probability"), "needs the column 'probability'"),
        (lambda log: log.assign(probability=0), "cannot have been shown"),
        (lambda log: log.assign(probability=log["probability"] / LIST), "weights average"),
        (lambda log: log.assign(clicked=None), "from 0 to 1"),
        (lambda log: log.assign(visit=0), "twice in a visit"),
        (lambda log: log.assign(visit=log["visit"] + 1), "same visits"),
        (lambda log: log.assign(user=range(len(log))), "share a visit"),
        (lambda log: log.assign(item=None), "no item"),
        (lambda log: log[:0], "no rows"),
        (lambda log: "log.csv", "must be a table"),
    ],
)
def test_a_bad_log_is_refused(spoil, message):
    log = logged(500, 0.5, np.random.default_rng(5))
    with pytest.raises(DataError, match=message):
        estimate_ctr(spoil(log), showing(log, [0, 1, 5]))
