"""schemathesis, against the server's own description of itself."""

import json

import schemathesis
from harness import ADMIN
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from rig.devices import TINY
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]
# Random text would never name a field, and so never get past the first check of an item.
FIELDS = st.sampled_from(["title", "topic", "published", "expires", "priority", "link", "other"])
VALUES = st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | st.text()
EXAMPLES = settings(
    max_examples=15,
    deadline=None,
    derandomize=True,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def test_no_request_is_a_server_error(federation, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    running = federation(plain=True, **TINY)
    schema = schemathesis.openapi.from_dict(running.request("GET", "/openapi.json").json())
    operations, answers = [result.ok() for result in schema.get_all_operations()], set()
    assert len(operations) >= 11

    @EXAMPLES
    @given(data=st.data())
    def probe(strategy, data):
        reply = data.draw(strategy).call_and_validate(
            base_url=running.url,
            headers={"Authorization": f"Bearer {ADMIN}"},
            checks=CHECKS,
            timeout=60,
        )
        answers.add(reply.status_code)

    for operation in operations:
        takes_input = operation.method != "get" or operation.query or operation.path_parameters
        for mode in list(schemathesis.GenerationMode)[: 2 if takes_input else 1]:
            probe(operation.as_strategy(generation_mode=mode))
    assert {200, 404, 422} <= answers


def test_no_item_stops_the_learner_or_a_device(federation):
    running = federation(plain=True, **TINY)
    answers = set()

    @settings(EXAMPLES, max_examples=200)
    @given(VALUES, st.dictionaries(FIELDS, VALUES | st.lists(st.text(), max_size=2), max_size=2))
    def push(item, fields):
        body = json.dumps({"items": [{"item": item, **fields}]})
        answers.add(running.request("PATCH", "/v1/catalog", content=body).status_code)

    push()
    assert answers == {200, 422}
    running.train()
    assert running.status()["applied"] == 4
