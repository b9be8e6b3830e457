import json

import pytest
from typer.testing import CliRunner

from dares.cli.data import app
from dares.shared.errors import DataError, SettingsError

LOG = "Who;item;date;rating;clicked;zone\x1b\na;x;03/04/2020;4,5;1;12\nb;x;04/04/2020;;0;13\n"


def describe(*arguments):
    return (
        CliRunner().invoke(app, ["describe", *map(str, arguments)], catch_exceptions=False).stdout
    )


def test_json_with_reader_options_and_a_saved_copy(write, tmp_path):
    options = ["--user", "Who", "--dayfirst", "--kind", "zone\x1b=category", "--json"]
    facts = json.loads(describe(write("log.csv", LOG), *options, "--save", tmp_path / "saved"))
    assert (facts["users"], facts["items"], facts["interactions"], facts["clicks"]) == (2, 1, 2, 1)
    assert facts["time"]["first"] == "2020-04-03T00:00:00+00:00"
    assert facts["rating"] == {"min": 4.5, "mean": 4.5, "max": 4.5, "missing": 1}
    assert facts["schema"]["context"] == {"zone\x1b": "category"}
    assert json.loads(describe(tmp_path / "saved", "--json")) == facts


def test_text_shows_kinds_and_no_escape_codes(write):
    text = describe(write("log.csv", LOG), "--user", "Who", "--monthfirst")
    assert "2020-03-04" in text
    assert r"zone\x1b (number)" in text


def test_generated_data_is_labelled():
    assert "news (synthetic)" in describe("news")


def test_errors_reach_the_caller(write):
    with pytest.raises(DataError, match="--dayfirst"):
        describe(write("log.csv", LOG), "--user", "Who")
    with pytest.raises(SettingsError, match="COLUMN=KIND"):
        describe("news", "--kind", "topic")
