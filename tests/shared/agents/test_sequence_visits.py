"""A model for news tells the first click of a visit from the later ones."""

import numpy as np
import pandas as pd

import dares

START, HOUR = 1.7e9, 3600
FRONT, ONWARD = range(20), range(20, 40)


def test_a_reader_who_returns_is_shown_what_visits_begin_with():
    """Every visit opens with one of twenty articles, and goes on to one of twenty others."""
    rng, rows = np.random.default_rng(0), []
    for reader, start in enumerate(START + rng.uniform(0, 2 * HOUR, 1000)):
        pairs = zip(rng.permutation(FRONT)[:3], rng.permutation(ONWARD)[:3], strict=True)
        for visit, (first, second) in enumerate(pairs):
            at = start + 2 * HOUR * visit
            rows += [(reader, first, at), (reader, second, at + 60)]
    log = pd.DataFrame(rows[:-1], columns=["user", "item", "timestamp"])
    items = pd.DataFrame({"item": range(40), "published": START - HOUR})
    model = dares.Dares(seed=0, order="time").fit(dares.Dataset.from_pandas(log, items))

    def shown(seconds_later):
        model.now = log.timestamp.iloc[-1] + seconds_later
        return {int(each.item) for each in model.recommend("999", 10)}

    assert shown(60) <= set(ONWARD)
    assert shown(HOUR) <= set(FRONT)
