from types import SimpleNamespace

import numpy as np
import pytest

from dares.shared.agents.sequence.noise import blur_clicked_rows


@pytest.mark.parametrize(("clicks", "variance"), [(1, 1), (3, 1.9), (20, 7), (40, 1), (60, 1)])
def test_the_noise_is_greatest_for_episodes_of_middling_length(clicks, variance):
    rows = np.full((1, 64, 4096), 2, np.float32)
    items, episode = (
        SimpleNamespace(slots=np.arange(64)),
        SimpleNamespace(clicks=np.arange(clicks), seed=0),
    )
    blur_clicked_rows(rows, items, [episode], 0.5)
    assert rows[0, :clicks].var() == pytest.approx(variance, rel=0.1)
    assert (rows[0, clicks:] == 2).all()
