import json

import pytest
from harness import run_dares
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


def test_the_first_lines_say_which_column_got_which_role(write):
    write("all_articles.csv", "id,pub_date\nx,2024\n")
    write("authors.csv", "name\n")
    folder = write("reader_interactions.csv", "reader,reader_id,article\nJo,1,x\n").parent
    assert describe(folder).splitlines()[:3] == [
        "reader_interactions.csv: user = reader_id, item = article; no timestamp",
        "all_articles.csv: item = id, published = pub_date",
        "ignored: authors.csv",
    ]


@pytest.mark.parametrize("command", ["simulate", "replay"])
def test_so_do_those_of_a_run_but_never_in_its_json(write, command):
    path = write("log.csv", "customer_id,sku\n1,a\n")
    arguments = [command, "--data", path, "--out", write("taken", "")]
    line = "log.csv: user = customer_id, item = sku; no timestamp\n"
    assert run_dares(*arguments).stdout.startswith(line)
    done = run_dares(*arguments, "--json")
    assert (done.stdout, done.stderr[: len(line)]) == ("", line)


def test_generated_data_is_labelled():
    assert "news (synthetic)" in describe("news")


def test_errors_reach_the_caller(write):
    with pytest.raises(DataError, match="--dayfirst"):
        describe(write("log.csv", LOG), "--user", "Who")
    with pytest.raises(SettingsError, match="COLUMN=KIND"):
        describe("news", "--kind", "topic")
