"""A client of this release against the server of a later one."""

import json
import time
from functools import partial, reduce

import httpx
import numpy as np
import pytest
from harness import FIELDS, small_catalog

import dares
from dares.server.learning.learner import Learner
from dares.shared.agents.registry import BUILT_IN, agent_for
from dares.shared.io.parsing import pack, unpack
from dares.shared.protocol.model import Model
from dares.shared.settings import Settings


class LaterServer(httpx.HTTPTransport):
    """The real server, with these dotted fields set in its model's header, and these tensors."""

    def __init__(self):
        super().__init__(verify=False)
        self.fields, self.tensors, self.uploads = {}, {}, 0

    def handle_request(self, request):
        self.uploads += request.method == "POST"
        response = super().handle_request(request)
        response.read()
        if request.url.path == "/v1/catalog":
            return httpx.Response(200, json=response.json() | {"later": 1})
        if request.url.path.startswith("/v1/updates") and response.is_success:
            return httpx.Response(response.status_code, json=response.json() | {"later": 1})
        if request.url.path != "/v1/model" or response.status_code != 200:
            return response
        tensors, metadata = unpack(response.content, "the model")
        header = json.loads(metadata["dares"])
        for path, value in self.fields.items():
            *parents, name = path.split(".")
            reduce(dict.__getitem__, parents, header)[name] = value
        body = pack(tensors | self.tensors, metadata | {"dares": json.dumps(header), "later": "1"})
        stamp = {"X-Dares-Catalog": response.headers["X-Dares-Catalog"]}
        return httpx.Response(200, headers=stamp, content=body)


@pytest.fixture
def later():
    return LaterServer()


@pytest.fixture
def running(federation):
    started = federation()
    started.train()
    now = time.time()  # counts fade by the clock, so the devices' stands still
    started.client = partial(started.client, clock=lambda: now)
    return started


@pytest.fixture
def device(running, later):
    """Opens the same person's store, as after a restart."""
    store = running.folder / "person.db"
    return lambda **options: running.client(
        store=store, explore=0, http=httpx.Client(transport=later), **options
    )


HISTORY = ["item-1", "item-4", "item-7"]


def scores(client):
    return [(shown.item, shown.score) for shown in client.recommend(60, shown=False)]


def current_scores(running):
    reference = running.client(explore=0, contribute=False)
    reference.import_history(HISTORY)
    reference.sync()
    return scores(reference)


@pytest.mark.parametrize("field", ["later", "card.later", "card.encoder.later", None])
def test_what_it_need_not_understand_changes_nothing(running, later, device, field):
    later.fields = {field: {"any": ["thing"]}} if field else {}
    later.tensors = {} if field else {"extra/later": np.arange(3)}
    (client := device()).import_history(HISTORY)
    assert client.sync().sent == 1
    assert scores(client) == scores(device()) == current_scores(running)


@pytest.mark.parametrize("field", ["terms.witness", "episodes.dwell", "options.depth"])
def test_with_an_unknown_term_it_ranks_with_new_weights_and_sends_nothing(
    running, later, device, field
):
    later.fields = {f"card.{field}": 2}
    (client := device()).import_history(HISTORY)
    seen = []
    for _ in range(2):
        running.train()
        with pytest.raises(dares.UpgradeError, match=f"'{field}'.*upgraded"):
            client.sync()
        assert scores(client) == scores(device()) == current_scores(running) not in seen
        seen.append(scores(client))
    with pytest.raises(dares.UpgradeError):
        device().sync()
    assert later.uploads == 0

    later.fields = {}
    assert client.sync().sent == 1, "the episode was kept"


@pytest.mark.parametrize(("version", "outdated"), [(0, "the server"), (2, "dares")])
def test_it_makes_only_the_proof_that_it_knows(running, later, device, version, outdated):
    later.fields = {"card.terms.proof_version": version}
    (client := device()).import_history(HISTORY)
    with pytest.raises(dares.UpgradeError, match=f"until {outdated} is upgraded"):
        client.sync()
    assert (later.uploads, scores(client)) == (0, scores(device()))
    later.fields = {}
    running.train()
    assert client.sync().sent == 1


def test_an_unknown_part_of_a_budget_is_a_term_too(federation, later):
    later.fields = {"card.terms.budget.renews": "daily"}
    client = federation(epsilon=8).reader(http=httpx.Client(transport=later))
    with pytest.raises(dares.UpgradeError, match=r"terms\.budget\.renews"):
        client.sync()
    assert later.uploads == 0


def test_a_device_that_only_ranks_needs_no_upgrade_for_a_term(running, later, device):
    later.fields = {"card.terms.witness": 2}
    (client := device(contribute=False)).import_history(HISTORY)
    assert client.sync().version == 1
    assert scores(client) == current_scores(running)


UNUSABLE = [{"format": 4}, {"card.agent_version": 4}, {"card.tokenizer_version": 3}]


@pytest.mark.parametrize("fields", UNUSABLE, ids=str)
def test_with_other_formulas_the_last_model_ranks_the_new_catalogue(running, later, device, fields):
    (client := device()).sync()
    client.import_history(HISTORY)
    before, later.fields = scores(client), fields
    running.train()
    with pytest.raises(dares.UpgradeError, match="upgrade"):
        client.sync()
    assert scores(client) == before != current_scores(running)

    running.request("PATCH", "/v1/catalog", json={"items": small_catalog(1, "new")})
    with pytest.raises(dares.UpgradeError, match="upgrade"):
        client.sync()
    assert "new-0" in dict(scores(client))
    assert client.recommend(1, shown=False).fallback is None
    assert scores(device()) == scores(client)
    assert later.uploads == 0


@pytest.mark.parametrize("fields", UNUSABLE, ids=str)
def test_with_no_model_that_it_can_use_it_still_has_the_catalogue(later, device, fields):
    later.fields = fields
    with pytest.raises(dares.UpgradeError):
        (client := device()).sync()
    for each in (client, device()):
        shown = each.recommend(5, shown=False)
        assert (len(shown), shown.fallback.reason) == (5, "no model yet")
    later.fields = {}
    client.sync()
    assert client.recommend(5).fallback.reason == "no history yet"


def test_a_later_kind_of_field_is_an_upgrade_and_not_a_fault(later, device):
    later.fields = {"card.tokenizer_version": 3, "card.encoder.fields.item.title": "embedding"}
    with pytest.raises(dares.UpgradeError, match="tokeniser 3"):
        device().sync()


def test_an_agent_of_your_own_has_its_version_in_the_card():
    first = type("Own", (BUILT_IN["sequence"],), {"name": "own"})
    second = type("Own", (first,), {"formula_version": 4})
    learner = Learner.start(Settings.of(agent=second), FIELDS, small_catalog())
    card = Model.from_bytes(learner.model().to_bytes()).card
    assert (card.agent_version, card.tokenizer_version) == (4, 2)
    assert isinstance(agent_for(card, second), second)
    with pytest.raises(dares.UpgradeError, match="version 4 of the own agent"):
        agent_for(card, first)
