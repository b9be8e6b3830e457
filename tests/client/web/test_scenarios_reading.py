"""Which clicks wait for their reading time. Each scenario runs against both clients."""

import json
import subprocess

import numpy as np
import pytest
from harness import ROOT
from rig.sites import ALONE, items, node, site

from dares.client.history import LATE_SECONDS
from dares.client.sending.rules import waits_for_read
from dares.shared.agents.sequence.depth import SMALL, has_learned, usual_depth
from dares.shared.protocol.model import Model
from dares.shared.protocol.update import Update

__all__ = ["node", "site"]

DRAW = """
const { waitsForRead } = await import(process.argv[1]);
const cases = JSON.parse(process.argv[2]);
console.log(JSON.stringify(cases.map((given) => waitsForRead(...given))));
"""


def visit(solo, client, number, seconds=0):
    """As a page does: it syncs as the read begins. Gives that report, and the depth told by it."""
    client.record(f"item-{number}", seconds=None if seconds is None else 0)
    found = synced(solo, client)
    solo.now += seconds or 0
    client.record(f"item-{number}", seconds=seconds)
    return found


def synced(solo, client):
    """What holds a click back, and the depth of the one read that is told, if one is."""
    model = Model.from_bytes(solo.running.request("GET", "/v1/model").content)
    before, report = len(solo.uploads), client.sync(30)
    assert (report.waiting, report.outstanding) == (0, False)
    for body in solo.uploads[before : before + 1]:
        tensors = model.layout.split(Update.from_bytes(body).payload.gradient[: model.layout.size])
        taught = has_learned(model.layout.split(model.training))
        assert tensors["depths"].any() <= taught
        if tensors["reading"].any():
            depth = usual_depth(model.layout.split(model.training)) - tensors["reading"][1] / SMALL
            return report.held, round(float(depth), 2)
    return report.held, None


@pytest.mark.parametrize("end", ["told", "idle"])
def test_a_held_click_goes_with_its_final_time_at_the_next_click_or_the_visits_end(site, end):
    client = (solo := site(**ALONE, clip=None, timed_share=1)).synced()
    assert (visit(solo, client, 1, 15), solo.steps()) == ((None, None), [1])  # a first click
    client.recommend(candidates=items(7, 8))
    assert visit(solo, client, 2, 60) == synced(solo, client) == ("reading", None)
    assert solo.steps() == [1]  # the skips before it wait too
    assert visit(solo, client, 3, 90) == ("reading", 0.8)
    if end == "told":
        client.end_visit()
    else:
        solo.now += 1801
    assert (synced(solo, client), solo.steps()) == ((None, 0.9), [1, 3, 1])


def test_a_held_click_keeps_its_time_if_the_next_is_on_an_unknown_item(site):
    client = (solo := site(**ALONE, clip=None, timed_share=1)).synced()
    visit(solo, client, 1, 15)
    assert visit(solo, client, 2, 60) == ("reading", None)
    assert visit(solo, client, "unknown", 90) == ("reading", 0.8)


def test_a_click_is_held_only_if_the_one_before_was_timed_in_the_past_week(site):
    client = (solo := site(**ALONE, clip=None, timed_share=1)).synced()
    client.import_history([{"item": "item-9", "time": solo.now - 60, "seconds": 20}])
    client.sync(30)
    assert visit(solo, client, 1, None) == (None, None)  # an import says nothing of this device
    assert visit(solo, client, 2) == (None, None)
    solo.now += LATE_SECONDS
    assert visit(solo, client, 3) == (None, None)
    solo.now += LATE_SECONDS - 1
    assert visit(solo, client, 4) == ("reading", None)
    assert solo.steps() == [1, 1, 1, 1]


@pytest.mark.parametrize(
    "options", [{"timed_share": 0}, {"timed_share": 1, "reward_reading": 0, "horizon": 0}]
)
def test_a_click_that_went_at_once_never_has_its_time_told(site, options):
    client = (solo := site(**ALONE, clip=None, **options)).synced()
    assert [visit(solo, client, number, 60) for number in range(3)] == [(None, None)] * 3
    client.recommend(2)
    client.end_visit()
    assert (synced(solo, client), solo.steps()) == ((None, None), [1, 1, 1, 2])


def test_one_secret_gives_one_draw_in_both_languages(program):
    rng = np.random.default_rng(0)
    cases = [(rng.bytes(32), int(rng.integers(1, 10**6)), 0.15) for _ in range(300)]
    given = json.dumps([[list(secret), *rest] for secret, *rest in cases])
    rules = (ROOT / "client/web/sending/rules.js").as_uri()
    command = [program("node"), "--input-type=module", "-e", DRAW, rules, given]
    drawn = json.loads(subprocess.check_output(command))
    assert drawn == [waits_for_read(*case) for case in cases]
    assert 25 < sum(drawn) < 65
