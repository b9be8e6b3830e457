"""Readers and a central policy of your own, for the closed loop. With PYTHONPATH=examples:

dares experiment online --world own_world:Skimmers --only linucb --model own_world:Engaging
"""

import numpy as np

from dares.simulator.experiments.policies import Central, CentralOptions
from dares.simulator.experiments.readers import Readers


class Skimmers(Readers):
    """They hardly stay on sport."""

    def __init__(self, site, days, seed):
        super().__init__(site, days, seed)
        self.sport = (site.items["topic"] == "sport").to_numpy()

    def seconds(self, reader, articles):
        return super().seconds(reader, articles) * np.where(self.sport[articles], 0.1, 1)


class EngagingOptions(CentralOptions):
    hope: float = 20.0  # seconds that an article is credited with before it has been shown


class Engaging(Central):
    """Shows what has earned the most reading time for each showing."""

    options_type = EngagingOptions

    def __init__(self, site, options, seed):
        super().__init__(site, options, seed)
        self.seconds, self.showings = np.zeros((2, len(site.items)))

    def scores(self, visit):
        return ((self.seconds + self.options.hope) / (self.showings + 1))[visit.eligible]

    def learn(self, visit, slate, outcome):
        super().learn(visit, slate, outcome)
        self.seconds[outcome.read] += outcome.seconds
        self.showings[np.union1d(slate.articles, outcome.read)] += 1
