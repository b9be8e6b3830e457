"""`dares catalog push` says what it does and guards against a short file; `edit` sets fields."""

import json

import pandas as pd
import pytest
from harness import ADMIN, run_dares
from rig.devices import TINY
from rig.feeds import Site, link, rss


@pytest.fixture
def push(federation, tmp_path):
    running = federation(plain=True, **TINY)

    def command(*arguments):
        return run_dares("catalog", *arguments, "--server", running.url, "--admin-key", ADMIN)

    def pushed(records, *options):
        pd.DataFrame(records).to_csv(file := tmp_path / "items.csv", index=False)
        return command("push", file, *options)

    pushed.command = command
    pushed.patch = lambda **edit: running.request("PATCH", "/v1/catalog", json=edit)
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


def test_a_feed_adds_and_keeps_what_an_editor_set(push):
    before = push.stored()
    with Site() as site:
        site.pages["/"] = rss(range(3)).replace("pubDate", "x")
        assert (
            "3 added, 0 changed, 0 retired; a dry"
            in push.command("push", site.url, "--dry-run").stdout
        )
        assert push.stored() == before
        assert push.command("push", site.url).returncode == 0
        edited = push.command("edit", link(1) + "?utm_source=app", "blocked=true", "priority=5")
        assert edited.stdout == f"{link(1)}: changed; version {before['version'] + 2}\n"
        said = push.command("push", site.url).stdout
        assert said.endswith(f"0 changed, 0 retired; 1 withheld; version {before['version'] + 2}\n")
        site.pages["/"] = rss([1], "Corrected")
        assert "0 added, 1 changed, 0 retired" in push.command("push", site.url).stdout
    assert not any(ADMIN in str(request.headers) for request in site.requests)
    stored = {own["item"]: own for own in push.stored()["items"]}
    assert len(stored) == len(push.catalog) + 3
    assert (
        stored[link(1)].items() >= {"title": "Corrected 1", "blocked": True, "priority": 5}.items()
    )


def test_a_feed_leaves_out_what_an_editor_retired_until_it_is_added_again(push, tmp_path):
    (file := tmp_path / "feed.xml").write_text(rss(range(3)))
    push.command("push", file)
    push.patch(retired=[link(1)])
    assert "0 added, 0 changed, 0 retired; 1 left out" in push.command("push", file).stdout
    push.patch(items=[{"item": link(1)}])
    assert "0 added, 1 changed, 0 retired; version" in push.command("push", file).stdout


def test_a_feed_retires_its_old_articles_under_the_same_guard(push, tmp_path):
    (file := tmp_path / "feed.xml").write_text(rss(range(400), days_apart=1))
    assert "400 added" in push.command("push", file).stdout
    file.write_text(rss([400], days_apart=1))
    assert "--shrink" in push.command("push", file).stderr
    assert "1 added, 0 changed, 0 retired" in push.command("push", file, "--merge").stdout
    assert "0 changed, 100 retired" in push.command("push", file, "--keep-days", 300).stdout
    file.write_text(rss([0, 400], days_apart=1))
    assert "1 added" in push.command("push", file, "--merge").stdout


def test_edit_refuses_a_slip_and_changes_nothing(push):
    before, item = push.stored(), push.catalog[0]["item"]
    for *arguments, cause in [
        ("absent", "pinned=true", "no item 'absent'"),
        (item, "block=true", "did you mean blocked?"),
        (item, "blocked=flase", "true or false"),
        (item, "priority=high", "finite number"),
        (item, "item=other", "cannot change an id"),
    ]:
        refused = push.command("edit", *arguments)
        assert refused.returncode and cause in refused.stderr
    assert push.stored() == before
