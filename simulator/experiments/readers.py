"""The closed loop's readers: each user of the built-in news site, for so many days."""

import numpy as np

from dares.shared.data.dataset import Dataset
from dares.shared.data.news import DAY, START
from dares.simulator.federation.audience import Audience
from dares.simulator.federation.tastes import NewsTaste


class Readers(Audience):
    """Every reader's interests change at once, halfway through."""

    def __init__(self, site: Dataset, days: int, seed: int) -> None:
        self.start, self.shift, self.end = (START + share * days * DAY for share in (0, 0.5, 1))
        items, rng = site.items, np.random.default_rng([seed, 3])
        super().__init__(NewsTaste(site, rng, self.shift), len(site.users), rng)
        self.published, self.expires = (items[c].to_numpy(float) for c in ("published", "expires"))
