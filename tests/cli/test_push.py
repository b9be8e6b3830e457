"""`dares catalog push` says what it does, and guards against a short file."""

import json

import pandas as pd
import pytest
from harness import ADMIN, run_dares
from rig.devices import TINY


@pytest.fixture
def push(federation, tmp_path):
    running = federation(plain=True, **TINY)

    def pushed(records, *options):
        pd.DataFrame(records).to_csv(file := tmp_path / "items.csv", index=False)
        access = "--server", running.url, "--admin-key", ADMIN
        return run_dares("catalog", "push", file, *access, *options)

    pushed.catalog = running.catalog
    pushed.stored = lambda: running.request("GET", "/v1/catalog").json()
    return pushed


def test_it_counts_what_changes_and_a_dry_run_changes_nothing(push):
    before, first = push.stored(), push.catalog[0]
    records = [first | {"title": "Other"}, *push.catalog[4:], first | {"item": "new"}]
    said = push(records, "--dry-run").stdout
    assert "1 added, 1 changed, 3 retired; a dry run" in said
    assert push.stored() == before
    done = json.loads(push(records, "--json").stdout)
    counts = {"items": len(records), "added": 1, "changed": 1, "retired": 3, "withheld": 0}
    assert done == counts | {"version": before["version"] + 1}


def test_it_shrinks_a_catalogue_by_more_than_half_only_if_told_to(push):
    before, half = push.stored(), len(push.catalog) // 2
    refused = push(push.catalog[: half - 1])
    assert refused.returncode and "--shrink" in refused.stderr and push.stored() == before
    assert push(push.catalog[:1], "--merge").returncode == 0
    assert push(push.catalog[:half]).returncode == 0
    assert push(push.catalog[:1], "--shrink").returncode == 0
    assert len(push.stored()["items"]) == 1
