import numpy as np
import pytest

from dares.shared.data.news import START
from dares.simulator.experiments.policies import Central, CentralOptions, Visit, VisitOutcome


@pytest.mark.parametrize("level", [10.0, -10.0])
def test_skipped_articles_are_held_back_whatever_the_scores_sign(small, level):
    class Even(Central):
        def scores(self, visit):
            return level + 0.01 * visit.eligible

    policy, visit = Even(small, CentralOptions(explore=0), 0), Visit(0, START, np.arange(20))
    first = policy.show(visit)
    policy.learn(visit, first, VisitOutcome(np.zeros(5, bool), np.empty(0, int), np.empty(0)))
    assert first.articles.tolist() == [19, 18, 17, 16, 15]
    assert policy.show(visit).articles.tolist() == [14, 13, 12, 11, 10]
