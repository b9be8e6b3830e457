"""The same scores, judged by a script outside the repository that shares no code with it."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest

from dares.shared.catalog.negatives import sample_negatives
from dares.shared.evaluation.one_plus_k import one_plus_k
from dares.shared.evaluation.protocols import next_item

USERS = 60


@pytest.fixture(scope="module")
def judge(real_data):
    script = real_data.parent / "tools" / "referee.py"
    if not script.exists():
        pytest.skip("the outside judge is absent")
    return SimpleNamespace(**runpy.run_path(str(script)))


def scenario(make_split, n_items, held):
    """A split, scores with many ties, and each user's touched and test items."""
    rng = np.random.default_rng(n_items)
    touched = [rng.permutation(n_items)[: 10 + held] for _ in range(USERS)]
    scores = rng.normal(size=(USERS, n_items))
    for user, items in enumerate(touched):
        scores[user, items] += 1.5
    train, test = (
        [(user, item) for user, items in enumerate(touched) for item in items[part]]
        for part in (slice(10), slice(10, None))
    )
    scores = scores.round(1)
    cases = [(row[t[10:]], np.delete(row, t)) for row, t in zip(scores, touched, strict=True)]
    return make_split(train, test, n_items), scores, touched, cases


def test_next_item_figures_are_equal(judge, table, make_split):
    # 99 untouched items, so both sides sample the same ones.
    split, scores, _, cases = scenario(make_split, 110, held=1)
    expected = judge.next_item_metrics(cases, np.random.default_rng(0))
    assert next_item(table(scores), *split) == pytest.approx(expected)


def test_in_a_larger_catalogue_only_the_sample_differs(judge, table, make_split):
    split, scores, _, cases = scenario(make_split, 500, held=1)
    for seeds, name, margin in ((1, "ndcg10_full", 1e-12), (10, "ndcg10_sampled", 0.02)):
        theirs = [judge.next_item_metrics(cases, np.random.default_rng(s)) for s in range(seeds)]
        ours = [next_item(table(scores), *split, seed=s) for s in range(seeds)]
        assert np.mean([a[name] - b[name] for a, b in zip(ours, theirs, strict=True)]) == (
            pytest.approx(0, abs=margin)
        )


def test_ctr_is_equal_on_the_same_draws(judge, table, make_split):
    split, scores, touched, cases = scenario(make_split, 300, held=4)
    rows = {int(user): row for row, user in enumerate(split[0].users["user"])}
    users = iter(list(range(USERS)) * 3)

    def choice(others, count):
        user = next(users)
        rng = np.random.default_rng([0, rows[user]])
        return scores[user, sample_negatives(300, touched[user], count, rng)]

    expected = judge.ctr_metrics(cases, SimpleNamespace(choice=choice))
    figures = one_plus_k(table(scores), *split)
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
