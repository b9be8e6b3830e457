"""A model is as large as its updates' budget of bytes allows."""

import numpy as np
import pytest

from dares.server.learning.learner import Learner
from dares.shared.agents.sequence.agent import SequenceAgent, SequenceOptions
from dares.shared.agents.sequence.sizing import OTHER_BYTES
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.schema import Schema
from dares.shared.errors import SettingsError
from dares.shared.privacy import scheme
from dares.shared.privacy.masks import pine_for
from dares.shared.protocol.update import Label
from dares.shared.settings import Settings

NEWS = Schema(
    item={"title": "text", "section": "category"},
    context={"screen": "category", "referrer": "category", "region": "category"},
)
ARTICLES = [{"item": str(n), "published": 1.8e9 + n} for n in range(500)]
SIZES = [0, 1, 2500, 5000, 100_000, 10_000_000]


def many_fields(count):
    return Schema(
        **{side: {f"{side}{n}": "text" for n in range(count)} for side in ("item", "user")}
    )


def sized(fields, size, **options):
    encoder = Encoder.fit(fields, [])
    return SequenceAgent(
        SequenceAgent.sized_for(SequenceOptions(**options), encoder, size), encoder
    )


def update_bytes(agent):
    return sent_bytes(Settings.of().terms(agent.layout.size, agent.cells))


def sent_bytes(terms):
    return scheme.update_bytes(terms, Label(id="0" * 32, version=2**53, step=2**53, terms="0" * 16))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("news", [False, True])
@pytest.mark.parametrize("count", [0, 1, 10, 40, 200])
def test_no_default_update_is_over_a_megabyte(count, news, size):
    agent = sized(many_fields(count), size, news=news)
    assert update_bytes(agent) <= 1_000_000
    assert agent.capacity >= (128 if news else min(size, 3000))


@pytest.mark.parametrize("size", SIZES)
def test_news_keeps_within_64_kilobytes(size):
    agent = sized(NEWS, size, news=True)
    assert 60_000 < update_bytes(agent) <= 64_000
    assert agent.options.width >= 8


@pytest.mark.parametrize("settings", [{}, {"batch_size": 100}, {"epsilon": 1}, {"plain": True}])
def test_a_catalogue_is_news_if_most_items_have_a_time(settings):
    def started(undated):
        records = ARTICLES + [{"item": f"page {n}"} for n in range(undated)]
        return Learner.start(Settings.of(**settings), NEWS, records)

    assert (started(499).agent.options.news, started(500).agent.options.news) == (True, False)
    assert sent_bytes(started(499).terms) <= 64_000 < sent_bytes(started(500).terms)


@pytest.mark.parametrize("seed", range(20))
def test_update_bytes_overrides_either_budget(seed):
    rng = np.random.default_rng(seed)
    budget = int(10 ** rng.uniform(4.6, 7))
    agent = sized(NEWS, 1_000_000, news=bool(seed % 2), update_bytes=budget)
    kept_free = pine_for(budget // 4).proof_bytes + OTHER_BYTES
    assert 0.99 * budget < 4 * (agent.layout.size + agent.cells) + kept_free <= budget
    assert update_bytes(agent) <= budget


def test_a_shape_that_is_set_takes_what_it_needs():
    for news in (False, True):
        agent = sized(NEWS, 500, news=news, width=128, slots=5000)
        assert (agent.options.width, agent.capacity) == (128, 5000)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        (many_fields(400), {}),
        (NEWS, {"update_bytes": 20_000}),
        (NEWS, {"update_bytes": 100_000, "slots": 50_000}),
        (NEWS, {"update_bytes": 100_000, "width": 256}),
    ],
)
def test_it_says_so_when_nothing_fits(fields, options):
    with pytest.raises(SettingsError, match=r"fits into updates of [\d,]+ bytes: raise update_by"):
        sized(fields, 500, **options)
