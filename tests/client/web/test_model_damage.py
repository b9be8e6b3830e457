"""Damaged and hostile downloads are refused by the browser client, or do it no harm."""

import json
import math
from copy import deepcopy
from functools import reduce

import numpy as np
import pytest
from rig.web_model import NOW, NUMBER, change_of, site, site_of, web_model

from dares.client.public.view import View
from dares.server.learning.learner import Learner
from dares.shared.catalog.schema import Schema
from dares.shared.errors import DaresError, DataError, ProtocolError, UpgradeError
from dares.shared.io.parsing import pack, unpack
from dares.shared.protocol.catalog import MARKED
from dares.shared.settings import Settings

ABSENT = object()
ASKED = {"n": 5, "time": NOW, "clicks": [], "profile": {}, "context": {}}
OPTIONS = {"explore": 0.5, "skipPenalty": 1}
ODD_NAMES = ["__proto__", "constructor", "toString", "hasOwnProperty", "length"]


@pytest.fixture(scope="module")
def js(program):
    with web_model(program("node")) as call:
        yield call


def edited(value, path, new):
    value = deepcopy(value)
    holder = reduce(dict.__getitem__, path[:-1], value)
    holder[path[-1]] = new
    if new is ABSENT:
        del holder[path[-1]]
    return value


def paths_in(value):
    for name, part in value.items() if isinstance(value, dict) else ():
        yield from [(name,), *((name, *path) for path in paths_in(part))]


def parts_of(kind="news"):
    tensors, metadata = unpack(site(kind).file, "the model")
    return {name: tensor.copy() for name, tensor in tensors.items()}, json.loads(metadata["dares"])


def file_of(tensors, header):
    return pack(tensors, {"dares": json.dumps(header), "later": "entry"})


def outcome(read, *arguments):
    try:
        read(*arguments)
    except DaresError as error:
        return type(error)
    return None


def outcomes(js, file):
    """In the browser client, and in Python."""
    js("reset")
    return outcome(js, "withModel", file.hex()), outcome(View.empty().with_model, file, None)


def assert_ranks(js, **asked):
    listed = js("recommend", ASKED | asked, OPTIONS, [0.3] * 11)["results"]
    assert len({result["item"] for result in listed}) == 5
    assert all(math.isfinite(r["score"]) and 0 < r["probability"] <= 1 for r in listed)
    return listed


def test_every_field_of_the_header_has_the_same_bounds(js):
    learner = Learner.start(
        Settings.of(epsilon=2, arms={"agent": 1, "newest": 2}, width=2, slots=2, units=1),
        Schema(item={"minutes": "number"}, user={"age": "number"}),
        [{"item": "a"}],
    )
    tensors, metadata = unpack(learner.model().to_bytes(), "the model")
    header, refused = json.loads(metadata["dares"]), 0
    odd = [ABSENT, None, -1, 0, 0.5, 1, 3, 600, 1001, 5000, 10**7, 1e300, "x", [], {}]
    for path in paths_in(header):
        for value in odd:
            ours, pythons = outcomes(js, file_of(tensors, edited(header, path, value)))
            refused += ours is not None
            if path[-1] in ("masked", "news", "bootstrap", "calibrate") and value in (0, 1):
                pythons = ProtocolError  # Python takes them for marks
            if path[-1].endswith(("format", "_version")) and value == 1e300:
                pythons = ours or ProtocolError
            if path[-1] == "agent" and value == "x":  # it ranks as with no model
                pythons = pythons if len(path) > 2 else None
            assert ours == pythons, (path, value)
    assert refused > 500


def test_options_that_are_left_out_have_pythons_defaults(js):
    tensors, header = parts_of()
    shape = {name: header["card"]["options"][name] for name in ("width", "slots", "units", "news")}
    file = file_of(tensors, edited(header, ("card", "options"), shape))
    js("withModel", file.hex())
    assert js("model")["card"]["options"] == vars(View.empty().with_model(file, None).agent.options)


@pytest.mark.parametrize(
    "path", [("format",), ("card", "agent_version"), ("card", "tokenizer_version")]
)
def test_a_later_version_asks_for_an_upgrade_whatever_else_has_changed(js, path):
    site("news").load(js)
    header = edited(edited(parts_of()[1], path, 4), ("card", "terms"), "of another form")
    with pytest.raises(UpgradeError, match="upgrade dares"):
        js("withModel", file_of({"other": np.zeros(1, np.int16)}, header).hex())
    assert assert_ranks(js)[0]["score"]


def test_unknown_fields_are_named_where_they_bind_and_otherwise_ignored(js):
    site("news").load(js)
    before, (tensors, header) = assert_ranks(js), parts_of()
    binding = ["episodes.constructor", "options.depth", "terms.__proto__", "terms.proof"]
    free = ["note", "card.note", "card.terms2", "card.encoder.note", "card.encoder.fields.page"]
    for path in [*free, *(f"card.{path}" for path in binding)]:
        header = edited(header, path.split("."), {"masked": False})
    js("withModel", file_of(tensors | {"extra/x": np.ones(3, np.int16)}, header).hex())
    assert sorted(js("model")["unknown"]) == binding
    assert assert_ranks(js) == before


@pytest.mark.parametrize("kind", ["news", "saved run", "first release, no average"])
def test_every_tensor_is_checked(js, kind):
    tensors, header = parts_of(kind)
    for name, tensor in tensors.items():
        others = {other: part for other, part in tensors.items() if other != name}
        changes = [{}, {name: tensor.ravel()[1:]}, {name: tensor[None]}, {f"{name}2": tensor}]
        changes += [{name: tensor.astype(np.uint16)}, {name: tensor, "__proto__": tensor}]
        for bad in (np.nan, np.inf) * (tensor.dtype.kind == "f"):
            changes.append(
                {name: np.r_[tensor.flat[1:], bad].astype(tensor.dtype).reshape(tensor.shape)}
            )
        for change in changes:
            assert outcomes(js, file_of(others | change, header)) == (ProtocolError,) * 2, name


def test_declared_sizes_are_not_believed(js):
    file = site("news").file
    end = 8 + int.from_bytes(file[:8], "little")
    entries = json.loads(file[8:end])
    start = entries["rows"]["data_offsets"][0]
    files = [b"", file[:7], file[:end], file[:-1], file + b"\0", b"\xff" * 8 + file[8:]]
    changes = [("shape", [2**40, 2**40]), ("shape", [-1]), ("shape", "x"), ("shape", ABSENT)]
    changes += [("data_offsets", span) for span in ([start, 2**50], [0, 360], [start], None)]
    changes += [("dtype", dtype) for dtype in ("constructor", "F64", ["F16"], {"toString": 1})]
    headers = [edited(entries, ("rows", name), value) for name, value in changes]
    for header in [*headers, entries | {"rows": None}, entries | {"__metadata__": 1}, None, []]:
        text = json.dumps(header).encode()
        files.append(len(text).to_bytes(8, "little") + text + file[end:])
    for damaged in files:
        assert outcome(js, "withModel", damaged.hex()) == ProtocolError


def test_random_damage_is_refused_by_both_or_leaves_a_model_that_ranks(js):
    rng, file, seen = np.random.default_rng(0), site("news").file, set()
    site("news").load(js)
    for _ in range(80):
        damaged = np.frombuffer(file, np.uint8).copy()
        damaged[rng.integers(len(file), size=3)] = rng.integers(256, size=3)
        pythons = outcome(View.empty().with_model, damaged.tobytes(), None)
        assert outcome(js, "withModel", damaged.tobytes().hex()) == pythons
        assert_ranks(js)
        seen.add(pythons)
    assert seen == {None, ProtocolError}


def test_the_largest_finite_numbers_give_a_whole_list(js):
    view, (tensors, header) = site("no average").load(js), parts_of("no average")
    for name in view.model.layout.shapes:
        tensors[name] = np.copysign(np.float32(3e38), tensors[name])
    header["card"]["encoder"]["idf"]["title"] = [1e308] * 128
    header["card"]["encoder"]["scales"][NUMBER] = [-1e308, 1e-308]
    js("withModel", file_of(tensors, header).hex())
    clicks = [{"item": item, "time": NOW} for item in view.items.ids[:3]]
    assert_ranks(js, clicks=clicks, relatedTo=view.items.ids[9], profile={"age": 1e99})


BAD_ITEMS = [None, [], "a", {}, {"item": ""}, {"item": True}, {"item": ["a"]}, {"item": "x" * 1001}]
BAD_ITEMS += [{"item": "\ud800"}, {"item": "a"} | dict.fromkeys(map(str, range(1000)), 1)]
BAD_FIELDS = [{"title": {"toString": 1}}, {"tags": [["a"]]}, {"tags": [1]}, {"any": "1e999!"}]
BAD_FIELDS += [{NUMBER: value} for value in ("NaN", "Infinity", "0x10", " ", "3 min", 1e100, [])]
BAD_FIELDS += [{"published": value} for value in (NOW * 1000, "soon", "2027-02-31x", "1e999!")]
BAD_FIELDS += [{"priority": "high"}, {"expires": ["1"]}, {"embedding": "AAAA"}, {"embedding": 1}]
BAD_CHANGES = [None, [], {}, change_of([{"item": 7}, {"item": "7"}]), change_of([], [7])]
BAD_CHANGES += [change_of([]) | part for part in ({"version": 0}, {"full": None}, {"items": {}})]
BAD_CHANGES += [change_of([]) | {"origin": "o" * 65}, *(change_of([item]) for item in BAD_ITEMS)]
BAD_CHANGES += [change_of([{"item": "fine"}, {"item": "a"} | fields]) for fields in BAD_FIELDS]


def test_a_bad_catalogue_is_dropped_whole(js):
    site("news").load(js)
    held = js("held")
    for change in BAD_CHANGES:
        text = json.dumps(change).replace('"1e999!"', "1e999")
        assert outcome(js, "withChange", text, []) == ProtocolError, change
    assert js("held") == held


def test_times_and_marks_take_their_canonical_form(js):
    times = ["2027-01-02", "2027-01-02T03:04", "2027-01-02 03:04:05.5", "2027-01-02T03:04:05Z"]
    times += ["2027-01-02T03:04:05+02:00", -5, f" {NOW}.5 ", 0]
    marks = [*MARKED, "FALSE", " Yes ", 0.0, 1, 2, "maybe", ["no"], [], None]
    items = [{"item": n, "published": time} for n, time in enumerate(times)]
    items += [{"item": f"m{n}", "pinned": mark} for n, mark in enumerate(marks)]
    view = site_of(site("news").file, [change_of(items)]).load(js)
    assert js("table")["records"] == [view.records.fields_of(item) for item in view.items.ids]


def test_names_that_objects_have_are_names_like_any_other(js):
    kinds = dict(zip(ODD_NAMES, ["text", "number", "category", "tags", "category"], strict=True))
    items = [{"item": name} for name in ODD_NAMES]
    items += [{"item": f"{name}!", name: at} for at, name in enumerate(ODD_NAMES)]
    settings = Settings.of(width=2, slots=4, units=2)
    learner = Learner.start(settings, Schema(item=kinds, user=kinds), items)
    learner.step = 1
    view = site_of(learner.model().to_bytes(), [change_of(items)]).load(js)

    table = js("table")
    assert table["records"] == items
    assert [*map(len, table["content"])] == np.diff(view.items.content.offsets).tolist()
    for at, name in enumerate(ODD_NAMES):
        assert js("catalogOf", NOW, {name: at}) == [items[5 + at]]
        wanted = view.encoder.users([{name: 3}]).dense()[0]
        assert js("profileOf", {name: 3}) == pytest.approx(wanted)
        assert_ranks(js, relatedTo=name, clicks=[{"item": name, "time": NOW}], skips=[[name, 1]])
    assert js("polluted") == []


@pytest.mark.parametrize("fields", ["phone", [], 3, {"degrees": {"toString": 1}}])
def test_a_bad_context_is_an_error(js, fields):
    site("news").load(js)
    with pytest.raises(DataError):
        js("contextOf", fields)
