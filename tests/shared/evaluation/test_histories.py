import numpy as np
import pytest

from dares.shared.errors import DataError
from dares.shared.evaluation.histories import Histories, RatingScale


@pytest.fixture
def histories():
    """User 0 repeats item 3, user 1 has nothing, and user 2 has everything."""
    rows = [(2, 1, 1), (0, 3, 2), (2, 0, 1), (0, 1, 4), (2, 3, 1), (0, 3, 5), (2, 2, 1)]
    users, items, ratings = np.array(rows).T
    return Histories.from_rows(users, items, ratings.astype(float), (3, 4))


def test_a_repeat_keeps_its_first_place_and_last_rating(histories):
    assert [histories[user].tolist() for user in range(3)] == [[3, 1], [], [1, 0, 3, 2]]
    assert histories.ratings_of(0).tolist() == [5, 4]
    assert histories.item_counts.tolist() == [1, 2, 1, 2]


def test_sorting_the_matrix_leaves_the_time_order(histories):
    matrix = histories.matrix(histories.ratings)
    matrix.sort_indices()
    assert matrix.toarray()[0].tolist() == [0, 4, 0, 5]
    assert histories[0].tolist() == [3, 1]


def test_windows_are_padded_and_never_reach_another_user(histories):
    assert histories.windows(np.arange(3), 3).tolist() == [[4, 3, 1], [4, 4, 4], [0, 3, 2]]
    assert histories.windows(np.array([2]), 2, ends=np.array([3])).tolist() == [[4, 1]]


def test_points_hold_every_click_and_only_untouched_negatives(histories):
    rows, items, entries = histories.points(np.array([2, 0]), 20, np.random.default_rng(0))
    clicks = entries >= 0
    assert items[clicks].tolist() == histories.items[entries[clicks]].tolist() == [1, 0, 3, 2, 3, 1]
    assert rows[~clicks].tolist() == [1] * 40
    assert set(items[~clicks]) == {0, 2}


def test_ratings_rescale_both_ways(histories):
    scale = RatingScale.of(histories)
    assert scale.to_unit([1, 5]).tolist() == [0.2, 1]
    assert scale.from_unit([-1, 0.2, 2]).tolist() == [0, 1, 5]
    assert RatingScale(-10, 10).to_unit([0]).tolist() == [0.5]
    with pytest.raises(DataError, match="must rise"):
        RatingScale(3, 3)


def test_a_data_set_is_grouped_once_and_nobody_can_change_that(make_split):
    train, test = make_split([(0, 2), (0, 1)], [(0, 0)], 3)
    histories = Histories.from_dataset(train)
    assert Histories.from_dataset(train) is histories
    assert (histories[0].tolist(), Histories.from_dataset(test)[0].tolist()) == ([2, 1], [0])
    with pytest.raises(ValueError, match="read-only"):
        histories[0].sort()
