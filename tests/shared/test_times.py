"""One reading of a time: alone, in a file, in a request, and in an imported history."""

import json
import random
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from dares.client.history import imported_event
from dares.shared.catalog.schema import Schema
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import load_catalog, load_dataset, read_catalog
from dares.shared.errors import DataError
from dares.shared.io.parsing import parse
from dares.shared.protocol.catalog import CatalogEdit, checked_items, for_sending
from dares.shared.times import as_time


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def sent(role, value):
    body = json.dumps({"items": [{"item": "a", role: value}]})
    items = parse(CatalogEdit, body, "the catalogue", DataError).items
    return checked_items(items, Schema())["a"].get(role)


@pytest.fixture
def filed(tmp_path):
    def filed(role, value):
        pd.DataFrame({"item": ["a"], role: [value]}).to_csv(tmp_path / "items.csv", index=False)
        return read_catalog(str(tmp_path / "items.csv"), Schema(), {})[0][0].get(role)

    return filed


def logged(values, **options):
    frame = pd.DataFrame({"user": "u", "item": "a", "timestamp": values})
    return load_dataset(frame, order="file", **options).codes().timestamp.tolist()


@pytest.mark.parametrize(
    "value",
    [
        *(1720945800, "1720945800.0", 1720945800_000, "1720945800000000", 1720945800 * 10**9),
        *(202407140830, "20240714083000", "20240714T083000Z", "2024-07-14T08:30"),
        *("2024-07-14 09:30:00+01", "2024-07-14 08:30:00.000000 UTC", "2024-07-14 04:30:00 -0400"),
        *("2024-07-14 10:30:00 CEST", "2024-07-14 01:30 PDT", "2024-07-14 09:30 Europe/London"),
        *("2024-07-14 09:30:00 +0100 BST", "2024-07-14T14:00:00+05:30[Asia/Kolkata]"),
        *("Sun Jul 14 2024 09:30:00 GMT+0100 (British Summer Time)", "14/Jul/2024:08:30:00 +0000"),
        *("Sun Jul 14 08:30:00 +0000 2024", "Sun Jul 14 08:30:00 2024", "14.07.2024, 08:30"),
        *("July 14th, 2024 at 8:30 a.m.", "7/14/24 8:30AM", "2024年7月14日 8:30", "2024/7/14 8:30"),
    ],
)
def test_every_way_in_reads_a_time_alike(value, filed):
    found = [filed("expires", value), sent("published", value), *logged([value])]
    found.append(imported_event({"item": "a", "time": value}).time)
    assert found == [utc(2024, 7, 14, 8, 30)] * 4


@pytest.mark.parametrize(
    ("role", "value", "expected"),
    [
        *(("expires", day, utc(2099, 6, 30)) for day in (20990630, "20990630", 20990630.0)),
        *(("expires", end, None) for end in (99991231, "9999-12-31", "31/12/9999 23:59", "Never")),
        *(("expires", end, None) for end in (253402300799, 253402300799000, "99991231235959")),
        ("expires", "9999-12-31T23:59:59-08:00", None),
        ("expires", 9999999999, 9999999999),
        *(("published", year, utc(int(year), 1, 1)) for year in (2024, "1813", 1970.0)),
        *(("published", month, utc(2024, 7, 1)) for month in ("2024-07", "July 2024", "07/2024")),
        ("published", 19500301, utc(1950, 3, 1)),
        ("published", -631152000, utc(1950, 1, 1)),
        ("published", utc(1971, 5, 1), utc(1971, 5, 1)),
    ],
)
def test_dates_in_digits_years_and_never(role, value, expected, filed):
    assert filed(role, value) == sent(role, value) == expected


@pytest.mark.parametrize(
    ("role", "value", "cause"),
    [
        *(("published", f"2024-07-14 09:30:00 {z}", "zone") for z in ("BST", "IST", "cst", "X/Y")),
        *(("expires", n, "implausible") for n in (0, 1, -1, 30, 3600, 86400, 2030, 30062099)),
        *(("expires", day, "implausible") for day in ("1970-01-01", "31/12/99", 20990631, 1e30)),
        *(("published", n, "implausible") for n in (0, 7, 202407, 17209458000, "9999-12-31")),
        ("published", "0001-01-01T00:00:00", "implausible"),
        ("published", 45487, "spreadsheet"),
        ("published", "03/04/2024", "day/month"),
        *(("published", t, "not a time") for t in ("0000-00-00 00:00:00", "July 14", "9:30", True)),
        *(("published", t, "not a time") for t in ("2024-07-14 09.30", "2024-07-14 25:00", "soon")),
    ],
)
def test_a_doubtful_time_is_refused_with_its_place_and_cause(role, value, cause, filed):
    with pytest.raises(DataError, match=f"row 2, column '{role}'.*{cause}.*option"):
        filed(role, value)
    with pytest.raises(DataError, match=f"the item 'a': {role}.*{cause}"):
        sent(role, value)


@pytest.mark.parametrize("odd", [0, -1, 20241345, "1970-01-01", 99991231, "2204-07-14", 10**13 - 1])
def test_one_implausible_time_in_a_log_is_named(odd):
    with pytest.raises(DataError, match=r"row 2.*implausible.*time_format"):
        logged([1720945800, odd, 1720945801])


def test_a_log_may_count_and_then_its_items_may_too():
    log = pd.DataFrame({"user": "u", "item": ["a", "b", "c"], "timestamp": [0, 2024, 50_000]})
    items = pd.DataFrame({"item": ["a", "b"], "published": [0, 2000], "expires": 20990630})
    data = Dataset.from_pandas(log, items)
    assert data.contents.notes[0].endswith("its times are counts, not dates")
    assert data.items["published"][:2].tolist() == [0, 2000]
    assert data.items["expires"][0] == utc(2099, 6, 30)
    assert len(data.select("timestamp >= 2024")) == 2
    with pytest.raises(DataError, match="'published'"):
        Dataset.from_pandas(log.assign(timestamp=1720945800), items)
    assert logged([2023, 2024]) == [utc(2023, 1, 1), utc(2024, 1, 1)]
    assert logged([2023, 1720945800], time_format="unix") == [2023, 1720945800]


def test_a_pattern_keeps_never_and_takes_no_ambiguous_zone(tmp_path):
    (path := tmp_path / "items.csv").write_text("item,expires\na,9999|12|31\nb,2099|06|30\nc,\n")
    expires = load_catalog(path, time_format="%Y|%m|%d")[0]["expires"]
    np.testing.assert_array_equal(expires, [np.nan, utc(2099, 6, 30), np.nan])
    with pytest.raises(DataError, match="ambiguous"):
        logged(["2024-07-14 09:30 BST"], time_format="%Y-%m-%d %H:%M %Z")


def test_a_history_takes_objects_counts_and_its_own_export():
    def time(value):
        return imported_event({"item": "a", "time": value}).time

    days = (date(2024, 7, 14), datetime(2024, 7, 14), np.datetime64("2024-07-14"), 20240714)
    assert {time(day) for day in (*days, pd.Timestamp("2024-07-14"))} == {utc(2024, 7, 14)}
    assert [time(value) for value in (0.0, 5, 2024.0, 2024)] == [0, 5, 2024, utc(2024, 1, 1)]
    for value in ("2024-07-14 09:30:00 BST", 99991231, "1970-01-01", float("inf"), [1]):
        with pytest.raises(DataError):
            time(value)


def test_what_was_stored_is_not_judged_again():
    stored = {"item": "a", "published": 2024.0, "expires": 20990630.0}
    assert checked_items([stored], Schema()) == {"a": stored}


def test_times_around_1970_survive_a_push(filed):
    for written in ("1970", "1970-08-23 00:00:01", "1969-07-20 20:17"):
        (record,) = for_sending([{"item": "a", "published": filed("published", written)}])
        assert sent("published", record["published"]) == as_time("published", written)


def test_patch_sets_a_compact_date_and_never_removes_it(federation):
    running = federation(plain=True)

    def patch(expires):
        edit = {"items": [{"item": "item-1", "expires": expires}]}
        reply = running.request("PATCH", "/v1/catalog", json=edit)
        items = running.request("GET", "/v1/catalog").json()["items"]
        return reply.is_success, next(i for i in items if i["item"] == "item-1").get("expires")

    assert patch(20990630) == (True, utc(2099, 6, 30))
    assert patch(3600) == (False, utc(2099, 6, 30))
    assert patch(99991231) == (True, None)


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%d %H:%M:%S %z", "%d.%m.%Y %H:%M:%S.%f%z"),
        *("%m/%d/%y %I:%M:%S %p %z", "%a, %d %b %Y %H:%M:%S %z", "%Y%m%dT%H%M%S%z", "%Y%m%d%H%M%S"),
    ],
)
def test_a_column_of_any_form_gives_the_times_that_were_written(form):
    rng, start = random.Random(form), datetime(2024, 2, 28, tzinfo=UTC)
    zones = [timezone(timedelta(minutes=m * ("%z" in form))) for m in (0, 300, 330, -210)]
    moments = [
        start + timedelta(0, rng.randrange(rng.choice([9000, 10**7])), 250_000 * ("%f" in form))
        for _ in range(300)
    ]
    texts = [moment.astimezone(rng.choice(zones)).strftime(form) for moment in moments]
    assert logged(texts) == [moment.timestamp() for moment in moments]


def test_any_text_is_a_time_or_a_data_error():
    rng = random.Random(0)
    parts = [
        "2024",
        "07",
        "1",
        "99",
        "-",
        "/",
        ":",
        ":30",
        " ",
        ".",
        "T",
        "Z",
        "+",
        "pm",
        "e",
        "May",
    ]
    read = 0
    for _ in range(20_000):
        try:
            read += utc(990, 1, 1) < as_time("published", "".join(rng.choices(parts, k=7))) < 1e11
        except DataError as error:
            assert "\n" not in str(error)
    assert 0 < read < 2000


def test_the_parser_needs_no_library_for_tables():
    script = "import sys, dares.client.history; print({'pandas', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
