from types import SimpleNamespace

import numpy as np
import pytest

from dares.shared.agents.sequence.noise import blur_clicked_rows


@pytest.mark.parametrize(("clicks", "variance"), [(1, 1), (20, 3), (40, 1 / 3), (60, 1 / 3)])
def test_every_episode_is_blurred_and_one_of_middling_length_most(clicks, variance):
    rows = np.full((1, 64, 4096), 2, np.float32)
    items, episode = (
        SimpleNamespace(slots=np.arange(64)),
        SimpleNamespace(clicks=np.arange(clicks), seed=0),
    )
    blur_clicked_rows(rows, items, [episode], 0.5)
    assert rows[0, :clicks].var() == pytest.approx(variance, rel=0.1)
    assert (rows[0, clicks:] == 2).all()
