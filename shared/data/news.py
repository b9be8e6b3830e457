"""A seeded, synthetic news site, so that there is something to train on without a download.

Each section has a few threads, and each article belongs to one. Readers come and go; each
follows a handful of threads and drifts towards others as the days pass. A click picks a thread by
the reader's interest at that moment and by what is fresh in it, then one of the thread's live
articles by its appeal.
"""

from dataclasses import replace
from time import time as wall_clock

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dares.shared.arrays import Ints
from dares.shared.checks import at_least
from dares.shared.data.dataset import Dataset
from dares.shared.times import DAY

Floats = NDArray[np.float64]

START = 1_704_067_200  # 2024-01-01, midnight UTC
SECTIONS = {
    "politics": (
        "election ballot campaign poll candidate debate",
        "parliament bill vote coalition minister reform",
        "treaty summit border embassy sanctions talks",
    ),
    "business": (
        "shares market investors earnings index rally",
        "housing mortgage rent prices builders lending",
        "jobs wages union factory hiring strike",
    ),
    "sport": (
        "football league striker derby transfer goal",
        "tennis serve semifinal racket seed tiebreak",
        "cycling stage peloton climb sprint tour",
    ),
    "technology": (
        "phone battery screen gadget chip launch",
        "software security breach password patch network",
        "robot automation algorithm drone sensor lab",
    ),
    "science": (
        "telescope planet orbit comet rocket galaxy",
        "climate glacier emissions ocean drought warming",
        "fossil species genome wildlife forest habitat",
    ),
    "health": (
        "hospital nurses clinic waiting surgery patients",
        "diet sleep exercise fitness vitamins running",
        "vaccine virus trial outbreak immunity therapy",
    ),
    "culture": (
        "film cinema premiere director sequel festival",
        "album concert band orchestra song stage",
        "novel poetry museum gallery exhibition author",
    ),
    "living": (
        "recipe baking kitchen dinner harvest restaurant",
        "travel island railway hotel hiking coast",
        "garden furniture balcony renovation flowers design",
    ),
}
LEADS = ("New", "Inside the", "Explained:", "Report:", "Live:", "Behind the", "Analysis:")
REGIONS = ("north", "south", "east", "west")
DEVICES = ("phone", "tablet", "desktop")

THREADS = np.array([thread.split() for threads in SECTIONS.values() for thread in threads])
SECTION_OF = np.repeat(np.arange(len(SECTIONS)), [len(threads) for threads in SECTIONS.values()])
LIFETIME_DAYS = 14.0
FADE_DAYS = 6.0
FOLLOWED = (0.42, 0.27, 0.16, 0.09)  # interest in each followed thread; the rest is spread evenly
DRAWS_PER_READER = 47  # on average; a repeat of an article already read is dropped
STAY = (0.35, 0.7)  # the share of the days for which a reader keeps coming
STEPS_PER_DAY = 4


def generate_todays_news(seed: int = 0) -> Dataset:
    """The default log, ending as the current UTC day begins, and a week of articles to come."""
    data = generate_news(seed=seed, end=wall_clock() // DAY * DAY, upcoming_days=7)
    return replace(data, name="news-today")


def generate_news(
    readers: int = 600,
    articles: int = 400,
    days: int = 30,
    seed: int = 0,
    *,
    end: float | None = None,
    upcoming_days: int = 0,
) -> Dataset:
    """About 25 clicks a reader at the default size; more where more articles are live at once.

    The log ends at the Unix time `end`. `upcoming_days` adds articles, at the usual rate, that are
    published after it. Neither changes who clicked what.
    """
    for name, size in (("readers", readers), ("articles", articles), ("days", days)):
        at_least(name, size, 1)
    at_least("seed", seed, 0)
    upcoming = round(at_least("upcoming_days", upcoming_days, 0) * articles / days)
    start = START if end is None else end - days * DAY
    rng = np.random.default_rng(seed)
    thread = rng.permutation(np.arange(articles) % len(THREADS))
    # The site is already running on the first day, and its first article lasts into it.
    published = np.sort(rng.uniform(-LIFETIME_DAYS / 2, days, articles))
    published[0] = min(published[0], 0)
    published = np.round(published * DAY) / DAY
    appeal = rng.lognormal(0, 0.6, articles)
    age, region = rng.integers(18, 80, readers), rng.integers(len(REGIONS), size=readers)
    early, late = interests_of(age, region, rng)

    activity = rng.lognormal(-0.125, 0.5, readers)
    reader = np.repeat(np.arange(readers), 4 + rng.poisson((DRAWS_PER_READER - 4) * activity))
    stay = days * rng.uniform(*STAY, readers)
    middle = rng.uniform(0, days, readers)
    arrives, leaves = (middle - stay / 2).clip(min=0), (middle + stay / 2).clip(max=days)
    time = rng.uniform(arrives[reader], leaves[reader])
    order = np.argsort(time)
    reader, time = reader[order], time[order]
    time[0] = 0
    article = _clicks(reader, time, days, (early, late), (thread, published, appeal), rng)
    kept = (article >= 0) & ~pd.Series(reader * articles + article).duplicated().to_numpy()
    reader, time, article = reader[kept], time[kept], article[kept]

    usual_device = rng.choice(len(DEVICES), readers, p=(0.6, 0.1, 0.3))
    other_device = rng.integers(len(DEVICES), size=len(reader))
    device = np.where(rng.random(len(reader)) < 0.8, usual_device[reader], other_device)
    titles = _titles(thread, rng)
    thread = np.append(thread, rng.integers(len(THREADS), size=upcoming))
    titles += _titles(thread[articles:], rng)
    published = np.append(published, days + np.sort(rng.uniform(0, upcoming_days, upcoming)))
    reader_ids, article_ids = _ids("r", readers), _ids("a", articles + upcoming)
    clicks = {
        "user": _repeated(reader_ids, reader),
        "item": _repeated(article_ids, article),
        "timestamp": start + np.floor(time * DAY),
        "device": _repeated(np.array(DEVICES, object), device),
    }
    catalog = {
        "item": article_ids,
        "title": titles,
        "topic": np.array(list(SECTIONS))[SECTION_OF[thread]],
        "published": start + np.round(published * DAY),
        "expires": start + np.round((published + LIFETIME_DAYS) * DAY),
        "link": [f"https://news.example/{article_id}" for article_id in article_ids],
    }
    profiles = {"user": reader_ids, "age": age, "region": np.array(REGIONS)[region]}
    return Dataset.from_pandas(
        pd.DataFrame(clicks),
        pd.DataFrame(catalog),
        pd.DataFrame(profiles),
        synthetic=True,
        name="news",
        ties="file",
        kinds={"title": "text"} | dict.fromkeys(("topic", "region", "device"), "category"),
    )


def _ids(prefix: str, count: int) -> NDArray[np.object_]:
    return np.array([f"{prefix}{number}" for number in range(1, count + 1)], object)


def _repeated(names: NDArray[np.object_], codes: Ints) -> "pd.Categorical[str]":
    return pd.Categorical.from_codes(codes, pd.Index(names))


def _titles(thread: Ints, rng: np.random.Generator) -> list[str]:
    words = rng.permuted(THREADS[thread], axis=1)
    leads = rng.choice(LEADS, len(thread))
    return [f"{lead} {w[0]} {w[1]} and {w[2]}" for lead, w in zip(leads, words, strict=True)]


def interests_of(age: Ints, region: Ints, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Each reader's interest on the first and the last day, each (readers, threads)."""
    readers, sections = len(age), len(SECTIONS)
    by_age = np.outer((age - 48) / 18, rng.normal(0, 0.6, sections))
    by_region = rng.normal(0, 0.5, (len(REGIONS), sections))[region]
    taste = (by_age + by_region + rng.gumbel(size=(readers, sections)))[:, SECTION_OF]
    taste += rng.gumbel(size=taste.shape)
    weights = np.full(len(THREADS), (1 - sum(FOLLOWED)) / (len(THREADS) - len(FOLLOWED)))
    weights[: len(FOLLOWED)] = FOLLOWED
    later = taste + rng.normal(0, 1.2, taste.shape)
    return weights[(-taste).argsort().argsort()], weights[(-later).argsort().argsort()]


def _clicks(
    reader: Ints,
    time: Floats,
    days: int,
    interests: tuple[Floats, Floats],
    articles: tuple[Ints, Floats, Floats],
    rng: np.random.Generator,
) -> Ints:
    """The article of each click, or -1 where none was live. `time` is sorted, in days."""
    (early, late), (thread, published, appeal) = interests, articles
    chosen = np.full(len(reader), -1)
    edges = np.arange(days * STEPS_PER_DAY + 1) / STEPS_PER_DAY
    bounds = np.searchsorted(time, edges)
    for step, now in enumerate(edges[:-1]):
        rows = slice(bounds[step], bounds[step + 1])
        live = np.flatnonzero((published <= now) & (published + LIFETIME_DAYS >= edges[step + 1]))
        if len(live) == 0:
            continue
        live = live[np.argsort(thread[live], kind="stable")]
        pull = appeal[live] * np.exp((published[live] - now) / FADE_DAYS)
        supply = np.bincount(thread[live], pull, len(THREADS))
        interest = early[reader[rows]] * (1 - now / days) + late[reader[rows]] * now / days
        odds = np.cumsum(interest * np.sqrt(supply), axis=1)  # (clicks, threads)
        picked = (odds <= rng.random((len(odds), 1)) * odds[:, -1:]).sum(axis=1)
        point = (np.cumsum(supply) - supply)[picked] + rng.random(len(picked)) * supply[picked]
        chosen[rows] = live[np.searchsorted(np.cumsum(pull), point).clip(max=len(live) - 1)]
    return chosen
