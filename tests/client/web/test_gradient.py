"""The browser's backward pass against PyTorch's, with the same draws and with its own."""

import base64
import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
from rig import second_client
from rig.web_model import know_readers, with_formula
from rig.web_trainer import web_trainer

from dares.client.public.view import View
from dares.server.learning.learner import Learner
from dares.shared.agents.draws import as_uniform, random_bits
from dares.shared.agents.sequence import depth
from dares.shared.agents.sequence.agent import MYOPIC
from dares.shared.agents.sequence.noise import variance_for
from dares.shared.catalog.counts import ClickCounts
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.items import item_keys
from dares.shared.catalog.schema import Schema
from dares.shared.episodes import Cut, Episode, Log, cut_episodes, events_of
from dares.shared.errors import DataError
from dares.shared.protocol.catalog import CatalogChange
from dares.shared.settings import Settings

NOW = 1.8e9
FIELDS = Schema(
    item={"title": "text", "topic": "category", "words": "number"},
    user={"age": "number", "town": "category"},
    context={"screen": "category"},
)
SMALL = {"width": 8, "units": 6, "slots": 40, "plain": True, "batch_size": 8}
CASES = {
    "defaults": {},
    "sampled": {"softmax_items": 8, "slots": 5},
    "repeated": {"passes": 3, "softmax_items": 30},
    "policy": {"policy_weight": 3, "discount": 0.9, "entropy": 0.5, "penalty": 0.5, "negatives": 3},
    "no policy": {"policy_weight": 0, "negatives": 0, "lookahead": 1, "row_noise": 0},
    "short memory": {"memory": 3, "episode_length": 7, "dropout": 0.5, "lookahead": 0.4},
    "least memory": {"memory": 1, "episode_length": 5, "discount": 0},
    "wide, one unit": {"width": 70, "units": 1, "memory": 20, "discount": 1},
    "rewards": {"reward_click": 3, "reward_return": 1, "read_seconds": 9, "bootstrap": False},
    "no horizon": {"horizon": 0},
    "only later": {"reward_reading": 0, "horizon": 0.05},
    "only clicks": {"reward_reading": 0, "horizon": 0},
    "not calibrated": {"calibrate": False},
}
WORTH = {"critic", "depths", "reading"}


@pytest.fixture(scope="module")
def js(program):
    with web_trainer(program("node")) as call:
        yield call


def catalog_of(rng, size, *, timed, embedded=True):
    """Some items have times, some an embedding, and some share rare words."""
    records = []
    for n in range(size):
        record = {"item": f"é{n}", "title": f"family{n % 50} word{n % 7} the", "topic": f"t{n % 5}"}
        record["words"] = int(rng.integers(900))
        if embedded and n % 4:
            record["embedding"] = base64.b64encode(
                bytes([n % 3 * 51]) * 16 + rng.bytes(16)
            ).decode()
        if timed and n % 7:
            record["published"] = NOW + 9000 - float(np.exp(rng.uniform(5, 15)))
            record["expires"] = NOW + float(rng.uniform(-2e4, 2e5))
        records.append(record)
    return records


def person_of(rng, ids, count, *, timed=True):
    times = NOW - 2e4 + np.exp(rng.uniform(0, 8.5, count)).cumsum()
    times[: rng.integers(count + 1) // 2] -= rng.uniform(0, 10) * 86_400  # earlier visits
    events = [
        {
            "item": ids[int(len(ids) * rng.random() ** 2)],
            "time": time * timed,
            "clicked": bool(rng.random() < 0.7),
            "context": {"screen": str(rng.choice(["phone", "desk", ""]))},
        }
        for time in times.tolist()
    ]
    for event in events:
        event["seconds"] = [None, 0, float(rng.lognormal(3, 1)), 604_800][rng.integers(4)]
        event["place"] = int(rng.integers(6)) or None
    return {"events": events, "profile": {"age": int(rng.integers(90)), "town": "Bergen"}}


def episode_of(view, person, cut, seed):
    events, encoder = person["events"], view.encoder
    log = Log(
        items=np.array([view.items.positions[event["item"]] for event in events]),
        clicked=np.array([event["clicked"] for event in events]),
        times=np.array([event["time"] for event in events], float),
        context=encoder.contexts([event["context"] for event in events]).dense(),
        profile=encoder.users([person["profile"]]).dense()[0],
        seconds=np.array([event["seconds"] for event in events], np.float32),
        places=np.array([event["place"] or 0 for event in events]),
    )
    return Episode(log, cut, seed)


def random_episode(rng, view, *, timed=True):
    """One of the cuts of a person's latest visit."""
    person = person_of(rng, view.items.ids, count := int(rng.choice([1, 3, 12, 130])), timed=timed)
    clicked = np.array([event["clicked"] for event in person["events"]])
    visit = np.arange(rng.integers(count), count)
    cuts = cut_episodes(clicked, visit, view.model.card.episodes, rng)
    return person, episode_of(view, person, cuts[rng.integers(len(cuts))], int(rng.integers(2**62)))


def showing_episode(rng, view):
    """It ends in a click on one of three unread items, which random ones seldom do."""
    person, table = person_of(rng, view.items.ids, 40), view.items
    read = {event["item"] for event in person["events"]}
    lasting = np.flatnonzero(np.isposinf(table.expires) & np.isneginf(table.published))
    unread = [table.ids[item] for item in lasting if table.ids[item] not in read]
    for n, event in enumerate(person["events"][-4:]):
        event |= {"item": unread[n], "clicked": n == 3, "place": n or None}
    steps = np.arange(30, 40)
    return person, episode_of(view, person, Cut(steps, None, steps[:0]), int(rng.integers(2**62)))


def as_sent(person, episode):
    return person | {"steps": episode.cut.steps, "following": episode.cut.following}


def changes_of(records, retired=()):
    stamp = {"origin": "a", "version": 1}
    later = stamp | {"full": False, "items": [], "retired": [*retired]}
    return [stamp | {"full": True, "items": records}, later]


def python_view(data, changes):
    view = View.empty().with_model(data, None)
    for change in changes:
        view = view.with_change(CatalogChange(**change))[0]
    return view


def trained(rng, records, version=3, fields=FIELDS, **settings):
    """A few batches with large steps, and then a jolt, so that no tensor is zeros."""
    learner = Learner.start(Settings.of(**SMALL | settings), fields, records)
    learner = with_formula(learner, version, records)
    view = python_view(learner.agent.download(learner.model()), changes_of(records))
    for batch in range(3):
        model, episodes = learner.model(), [random_episode(rng, view)[1] for _ in range(8)]
        found = learner.agent.gradients(model.training, model.placed(view.items), episodes)
        clicks = [view.items.keys[episode.clicks] for episode in episodes]
        payloads = learner.scheme.payloads(found[0], learner.terms.in_arm(found[1]), rng, clicks)
        labels = [model.label("0" * 32)] * 8
        learner.apply(learner.scheme.add(payloads), labels, NOW - 2e4 + 900 * batch)
    learner.optimizer.weights[:] += rng.normal(0, 0.1, learner.agent.layout.size)
    if version > 2:
        know_readers(learner, rng)
    return learner.agent.download(learner.model())


def loaded(js, data, changes):
    js("load", data, changes)
    return python_view(data, changes)


def draws_of(view, episode):
    """What Python makes of the episode's seed, as uniform numbers by their purpose."""
    options, steps = view.agent.options, episode.cut.steps
    seeds, count = np.array([episode.seed], np.uint64), len(steps) + 1

    def kept(rows, width, stream):
        bits = random_bits(seeds, rows, -(-width // 4), stream)[0]
        return (bits.view(np.uint16)[:, :width] + 0.999999) / 2**16

    tries = as_uniform(random_bits(seeds, count, view.items.negative_tries, 0))[0]
    unused = max(0, options.memory - episode.log.clicked[: events_of(steps).min()].sum())

    def noise(kind, count):
        stream = hashlib.shake_128(f"dares {kind} noise {episode.seed}".encode())
        return 1 - (np.frombuffer(stream.digest(8 * count), "<u4") + 1.0) / 2**32

    return {
        "negatives": np.broadcast_to(tries, (count, 16)).ravel(),
        "actions": as_uniform(random_bits(seeds, count, 1, 1)).ravel(),
        "clicks kept": kept(options.memory + len(episode.log), options.width, 2)[unused:].ravel(),
        "units kept": kept(count, options.units, 3).ravel(),
        "row noise": noise("row", options.width * len(episode.clicks)),
        "reads": noise("read", 2 * len(episode.clicks)),
    }


def browsers(js, person, episode, count=1, draws=None):
    found = js("gradients", as_sent(person, episode), count, draws or {})
    gradients = np.array([np.frombuffer(each["gradient"]) for each in found])
    return gradients, np.array([each["counts"] for each in found])


def agree(js, view, person, episode):
    """Gives the names of the tensors that had a gradient to agree on."""
    (ours,), counts = browsers(js, person, episode, draws=draws_of(view, episode))
    (theirs,), wanted = view.agent.gradients(view.model.training, view.items, [episode])
    assert counts.tolist() == wanted.tolist()
    split, floor = view.model.layout.split, 1e-6 * max(1, np.linalg.norm(theirs))
    lengths = {name: np.linalg.norm(part) for name, part in split(theirs).items()}
    for name, error in split(ours - theirs).items():
        assert np.linalg.norm(error) <= 2e-4 * lengths[name] + floor, name
    return {name for name, length in lengths.items() if length > 100 * floor}


@pytest.mark.parametrize("news", [True, False], ids=["news", "lasting"])
@pytest.mark.parametrize("case", CASES)
def test_gradients_and_counters_agree(js, case, news):
    rng = np.random.default_rng([news, *case.encode()])
    records = catalog_of(rng, 400, timed=news)
    data = trained(rng, records, **CASES[case], news=news)
    # The device lacks some items that have rows, and has seen others retired.
    changes = changes_of(records[3:], [record["item"] for record in records[5::40]] * news)
    view = loaded(js, data, changes)
    moved = agree(js, view, *showing_episode(rng, view))
    for number in range(12):
        moved |= agree(js, view, *random_episode(rng, view, timed=number % 4 > 0))
    idle = {"age"} if not news else set()
    idle |= {"no policy": {"heads"}, "least memory": {"recency", "elapsed"}}.get(case, set())
    unlearned = {"no horizon": {"critic"}, "only clicks": WORTH}.get(case, set())
    assert WORTH - moved == unlearned
    assert ("chance" in moved) == (case != "not calibrated")
    idle |= unlearned | {"chance"}
    assert view.model.layout.shapes.keys() - moved <= idle | ({"fresh"} if not news else set())


@pytest.mark.parametrize(("version", "embedded"), [(1, True), (1, False), (2, True)])
def test_a_model_of_an_earlier_agent_version(js, version, embedded):
    rng = np.random.default_rng(1)
    records = catalog_of(rng, 400, timed=True, embedded=embedded)
    view = loaded(js, trained(rng, records, version, news=version > 1), changes_of(records))
    assert view.model.layout.shapes.keys() & {"trend", "chance", *WORTH} == (
        {"trend"} if version > 1 else set()
    )
    moved = [agree(js, view, *random_episode(rng, view)) for _ in range(12)]
    assert set().union(*moved) == view.model.layout.shapes.keys()


def test_nothing_of_worth_is_sent_before_a_first_reading_time(js):
    rng = np.random.default_rng(6)
    records = catalog_of(rng, 100, timed=True)
    model = Learner.start(Settings.of(**SMALL), FIELDS, records).model()
    view = loaded(js, replace(model, step=1).to_bytes(), changes_of(records))
    person, steps = person_of(rng, view.items.ids, 6), np.array([~3, 3, 4])
    for timed in range(6):
        for n, event in enumerate(person["events"]):
            event |= {"clicked": True, "seconds": 0 if n == timed else None}
        episode = episode_of(view, person, Cut(steps, ~5, steps[:0]), 0)
        first = {"critic", "reading"} if timed in steps else set()
        assert agree(js, view, person, episode) & WORTH == first


# Skipped, clicked, found, late; skipped but expired, not yet published, or read; and a cut.
@pytest.mark.parametrize(
    ("kinds", "counted"),
    [
        ("sscscc", ["ssc", "scc"]),
        ("csscs", ["ssc"]),
        ("ssfsc", ["sc"]),
        ("ssfc", []),
        ("sslc", []),
        ("sxcsc", ["sc"]),
        ("suc", []),
        ("scsrc", ["sc"]),
        ("xsc", ["xsc"]),  # a state's own item is always a rival
        ("ss|c", []),
    ],
)
def test_which_showings_teach_chance(js, kinds, counted):
    rng = np.random.default_rng(10)
    records = catalog_of(rng, 100, timed=False)
    records[98]["expires"], records[99]["published"] = NOW - 1, NOW + 1
    model = Learner.start(Settings.of(**SMALL), FIELDS, records).model()
    model.layout.split(weights := model.training.copy())["chance"][:] = (
        -0.3,
        0.2,
        -0.5,
        0.1,
        0.3,
        -0.4,
    )
    data = replace(model, ranking=weights, training=weights).to_bytes()
    view, (earlier, _, own) = loaded(js, data, changes_of(records)), kinds.rpartition("|")
    events = [
        {"item": f"é{ ({'x': 98, 'u': 99, 'r': 0}.get(kind, n)) }", "clicked": kind in "cfl"}
        | {"place": None if kind in "fl" else 1 + n % 5, "context": {}, "seconds": None}
        | {"time": NOW + n - 72 - 86_400 * (n < 72)}
        for n, kind in enumerate("c" + "s" * 71 + earlier + own)  # more than the skips that count
    ]
    person = {"events": events, "profile": {}}

    def slopes(start, length):
        steps = len(events) - len(own) + start + np.arange(length)
        episode = episode_of(view, person, Cut(steps, None, steps[:0]), 0)
        assert ("chance" in agree(js, view, person, episode)) == bool(counted)
        return model.layout.split(browsers(js, person, episode)[0][0])["chance"]

    parts = [slopes(own.rindex(run) if "r" not in own else 0, len(run)) for run in counted]
    assert slopes(0, len(own)) == pytest.approx(sum(parts, np.zeros(6)), abs=1e-3)


@pytest.mark.parametrize("fields", [{}, {"words": "number"}])
def test_a_catalogue_without_words(js, fields):
    rng = np.random.default_rng(7)
    records = [{"item": str(n), "words": n} for n in range(50)]
    view = loaded(js, trained(rng, records, fields=Schema(item=fields)), changes_of(records))
    assert view.model.layout.shapes["depths"] == (0,)
    moved = [agree(js, view, *make(rng, view)) for make in [random_episode, showing_episode] * 3]
    assert set().union(*moved) & {"chance", *WORTH} == {"chance", "critic", "reading"}


def test_a_person_who_has_touched_every_item_has_no_negatives(js):
    rng = np.random.default_rng(2)
    records = catalog_of(rng, 3, timed=False)
    view = loaded(js, trained(rng, records, episode_length=9), changes_of(records))
    episodes = [random_episode(rng, view) for _ in range(12)]
    assert any(len(set(episode.log.items)) == 3 for _, episode in episodes)
    assert "rows" in set().union(*(agree(js, view, *each) for each in episodes))


def test_steps_whose_events_are_out_of_order_since_the_clock_was_set_back(js):
    rng = np.random.default_rng(3)
    records = catalog_of(rng, 100, timed=True)
    view = loaded(js, trained(rng, records, lookahead=0.5, dropout=0.2), changes_of(records))
    person, cut = person_of(rng, view.items.ids, 20), np.array([~15, 15, 16, ~6, 6, 7, 18])
    assert agree(js, view, person, episode_of(view, person, Cut(cut, ~9, cut[:0]), 0))


def test_the_protocols_vectors(js):
    vectors = json.loads(second_client.VECTORS.read_bytes())
    given, wanted = vectors["given"], vectors["expected"]["gradient"]
    learner = Learner(Settings.of(**given["options"]), Encoder(**given["encoder"], version=2))
    weights = second_client.weights_of(given).astype(np.float32)
    owners = [item_keys([item])[0] if item else 0 for item in given["slot_owners"]]
    levels, totals, time = given["counts"].values()
    counts = item_keys([*levels]), np.array([*levels.values()], np.uint8), np.array(totals), time
    model = replace(learner.model(), ranking=weights, training=weights, counts=ClickCounts(*counts))
    data = replace(model, slots=np.array(owners, np.uint64)).to_bytes()
    js("load", data, changes_of(given["catalog"]))
    first, end, _, draws = given["episode"].values()
    episode = {"events": given["events"], "profile": given["profile"], "following": end}
    draws = {"actions": draws, "reads": np.zeros(4 * (end - first))}
    (found,) = js("gradients", episode | {"steps": [*range(first, end)]}, 1, draws)
    dense = [wanted.get(str(place), 0) for place in range(len(weights))]
    assert np.frombuffer(found["gradient"]) == pytest.approx(dense, abs=1e-4)


@pytest.mark.parametrize("clicks", [1, 19, 41])
def test_row_noise_from_the_secure_generator_has_pythons_distribution(js, clicks):
    rng, tries = np.random.default_rng(clicks), 1 + 6000 // 8 // clicks
    records = catalog_of(rng, 60, timed=False)
    data = trained(rng, records, slots=60, policy_weight=0, negatives=0, units=1, **MYOPIC)
    view = loaded(js, data, changes_of(records))
    person = person_of(rng, view.items.ids, clicks + 1)
    for n, event in enumerate(person["events"]):
        event |= {
            "item": f"é{n % clicks}",
            "clicked": True,
        }  # a row gets noise once, if clicked twice
    episode = episode_of(view, person, Cut(steps := np.arange(clicks + 1), None, steps[:0]), 0)
    agent, split, rows = view.agent, view.model.layout.split, view.items.slots[:clicks]
    seeded = [replace(episode, seed=seed) for seed in range(tries)]
    theirs = agent.gradients(view.model.training, view.items, seeded)[0]
    agent.options = agent.options.model_copy(update={"row_noise": 0})
    (clean,), _ = agent.gradients(view.model.training, view.items, [episode])
    deviations = 1.1 * np.sqrt(variance_for(np.array(clicks)) * (split(clean)["rows"] ** 2).mean(1))

    samples = []
    for gradients in (browsers(js, person, episode, tries)[0], theirs):
        noise = gradients - clean
        normal = (split(noise)["rows"][:, rows] / deviations[rows, None]).reshape(tries, -1)
        split(noise)["rows"][:, rows] = 0
        assert np.abs(noise).max() < 1e-4 * np.linalg.norm(clean)
        assert np.unique(normal).size > 0.99 * normal.size
        error = 6 / normal.size**0.5
        assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=error)
        for lag in (1, 8, normal.shape[1]):  # the next number, row and update
            assert abs(np.mean(normal * np.roll(normal, lag))) < error
        samples.append(np.sort(normal.ravel()))
    # Kolmogorov and Smirnov's distance, which equal distributions exceed less than once in 10⁷.
    ranks = samples[1].searchsorted(samples[0]) - np.arange(normal.size)
    assert np.abs(ranks).max() / normal.size < 3 * (2 / normal.size) ** 0.5


def test_a_clicks_size_is_secret_and_so_is_its_sign_if_it_has_no_time(js):
    rng = np.random.default_rng(8)
    records = catalog_of(rng, 20, timed=False)
    view = loaded(js, trained(rng, records, units=1), changes_of(records))
    person = person_of(rng, view.items.ids, 2)
    for event, seconds in zip(person["events"], [0, None], strict=True):
        event |= {"clicked": True, "seconds": seconds}

    def sent(step, count, draws=None):
        episode = episode_of(view, person, Cut(steps := np.array([step]), None, steps[:0]), 0)
        return view.model.layout.split(browsers(js, person, episode, count, draws)[0])

    for step in 0, 1:
        (plain,) = sent(step, 1, {"reads": np.zeros(4)})["depths"]
        gradients = sent(step, 300)
        sizes = gradients["depths"] @ plain / (plain @ plain)
        normal = (abs(sizes) - 1) / depth.JITTER
        assert np.unique(normal).size == normal.size
        assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=6 / normal.size**0.5)
    assert np.mean(sizes > 0) == pytest.approx(0.5, abs=0.2)
    assert not gradients["reading"].any()  # the earlier click's time is never told


def test_secure_draws_give_pythons_mean_gradient_and_counters(js):
    """Negatives, actions and dropout, drawn by each client for itself."""
    rng, tries = np.random.default_rng(4), 400
    records = catalog_of(rng, 30, timed=True)
    view = loaded(js, trained(rng, records, dropout=0.4, policy_weight=2), changes_of(records))
    person, steps = person_of(rng, view.items.ids, 8), np.array([~3, 3, ~4, 4, ~5, 5])
    episode = episode_of(view, person, Cut(steps, ~6, steps[:0]), 0)
    seeded = [replace(episode, seed=int(seed)) for seed in rng.integers(2**62, size=tries)]
    theirs = view.agent.gradients(view.model.training, view.items, seeded)
    along = np.linalg.svd(theirs[0], full_matrices=False)[2][:10].T
    both = browsers(js, person, episode, tries), theirs
    ours, theirs = (np.hstack([gradients @ along, counts]) for gradients, counts in both)
    error = np.sqrt((ours.var(0) + theirs.var(0)) / tries)
    assert (np.abs(ours.mean(0) - theirs.mean(0)) <= 6 * error).all()
    assert np.linalg.norm(ours.std(0)) == pytest.approx(np.linalg.norm(theirs.std(0)), rel=0.3)


@pytest.mark.parametrize(("item", "step"), [("absent", 0), ("é0", 1)])
def test_an_episode_that_does_not_fit_the_view_is_refused(js, item, step):
    rng = np.random.default_rng(5)
    records = catalog_of(rng, 10, timed=False)
    js("load", trained(rng, records), changes_of(records))
    events = [{"item": item, "time": 0, "clicked": True}]
    with pytest.raises(DataError, match="an episode has"):
        js("gradients", {"events": events, "steps": [step], "following": None}, 1)
