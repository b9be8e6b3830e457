"""Files as people really save them: the clean file's result, or a message that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import duckdb
import numpy as np
import pandas as pd
import pytest

from dares.shared.data.loading import load_catalog, load_dataset
from dares.shared.data.reading.files import MAX_LINE
from dares.shared.data.summary import as_text, describe
from dares.shared.errors import DataError, SettingsError, UnknownIdError

CLEAN = "user,item,timestamp,rating\nann,tea,1584180000,4.5\nZoë,jam,1583312400,3\n"
EXPECTED = {
    "user": ["Zoë", "ann"],
    "item": ["jam", "tea"],
    "timestamp": [1583312400.0, 1584180000.0],
    "rating": [3.0, 4.5],
}
ODD_IDS = ["007", "7", "NA", "null", "-3499919498720038879"]


def rows(path, **options):
    return load_dataset(path, **options).to_pandas().to_dict("list")


def column(write, name, values, **options):
    lines = [f"u;{number};{value}" for number, value in enumerate(values)]
    path = write("log.csv", "\n".join([f"user;item;{name}", *lines]))
    return rows(path, order="file", **options)[name]


@pytest.mark.parametrize("lead", [0, 100_001])
def test_ids_are_returned_as_typed_however_late_they_appear(write, lead):
    odd = "".join(f"{value},{value}\n" for value in ODD_IDS)
    data = load_dataset(write("log.csv", "user,item\n" + "1,1\n" * lead + odd))
    assert data.to_pandas().tail(5).to_dict("list") == {"user": ODD_IDS, "item": ODD_IDS}
    assert len(data.users) == len(data.items) == 5 + bool(lead)


def test_a_number_finds_the_id_that_the_file_spelled_and_an_unknown_id_raises(write):
    data = load_dataset(write("log.csv", "user,item\n22,a\n196,b\n007,c\n"))
    found = data.positions("user", [196, "196", 196.0, np.int64(196)])
    assert data.users["user"][found].tolist() == ["196"] * 4
    with pytest.raises(UnknownIdError, match="unknown user '7'"):
        data.positions("user", [7])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffExport of 14 March, user ratings\r\n\r\nUSER;ITEM;TIMESTAMP;RATING\r\n"
        "ann;tea;1584180000;4,5\r\n\r\n;;;\r\nZoë;jam;1583312400;3\r\n\r\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 1),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("4.5", '"4,5"').replace("ann", '"ann"'),
        CLEAN.replace("user,item,timestamp", "CustomerID,movie_id,Created At"),
        CLEAN.replace("user,item", "user_id:token,item_id:token"),
        CLEAN.replace("user", ",user").replace("ann", "0,ann").replace("Zoë", "1,Zoë"),
        "user,item,date,time,rating\nann,tea,2020-03-14,10:00,4.5\nZoë,jam,2020-03-04,9:00,3",
    ],
)
def test_the_way_a_file_was_saved_does_not_matter(write, text):
    assert rows(write("log.csv", text)) == EXPECTED


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("log.csv", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zip", zipped)],
)
def test_compressed_files(write, suffix, compress):
    packed = compress(CLEAN.encode())
    assert rows(write(f"interactions.csv.{suffix}", packed).parent) == EXPECTED
    with pytest.raises(DataError, match="cannot read"):
        load_dataset(write(f"cut.csv.{suffix}", packed[:-12]))


def test_json_parquet_and_frames_agree_with_csv(write, tmp_path):
    frame = pd.DataFrame(EXPECTED)
    records = frame.to_dict("records")
    parquet = tmp_path / "it's [1]*.parquet"
    with duckdb.connect() as database:
        database.from_df(frame).write_parquet(str(parquet))
    sources = [
        write("log.csv", CLEAN),
        write("log.jsonl", "\n\n".join(map(json.dumps, records))),
        write("log.json", json.dumps(records, indent=2)),
        parquet,
        frame,
        frame.assign(timestamp=pd.to_datetime(frame["timestamp"], unit="s", utc=True)),
        frame.astype({"user": "category", "rating": object}).set_index(["user", "item"]),
    ]
    assert len({load_dataset(source).fingerprint() for source in sources}) == 1


def test_options_name_the_columns(write):
    renamed = write("log.csv", CLEAN.replace("user,item,timestamp,rating", "Who,What,When,Grade"))
    assert rows(renamed, user="who", item="What", timestamp="When", rating="Grade") == EXPECTED
    with pytest.raises(DataError, match=r"no user column among 'Who'.*option user"):
        load_dataset(renamed)
    for text in (CLEAN, CLEAN.split("\n", 1)[1]):
        assert rows(write("bare.txt", text), columns=list(EXPECTED)) == EXPECTED


def test_a_column_with_a_declared_kind_is_not_mistaken_for_the_time(write):
    data = load_dataset(
        write("log.csv", "user,item,time\na,x,9\nb,x,3\n"), kinds={"time": "number"}
    )
    assert data.schema.context == {"time": "number"}
    assert data.to_pandas()["user"].tolist() == ["a", "b"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_another_encoding_needs_its_option(write, encoding):
    path = write("log.csv", CLEAN, encoding)
    with pytest.raises(DataError, match="option encoding"):
        load_dataset(path)
    assert rows(path, encoding=encoding) == EXPECTED


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("1584180000", "1583312400"),
        ("1584180000000", "1583312400000"),
        ("1584180000000000000", "1583312400000000"),
        ("2020-03-14T10:00:00Z", "2020-03-04T10:00:00+01:00"),
        ("2020-03-14 10:00", "2020/03/04 09:00:00"),
        ("14/03/2020 10:00", "04/03/2020 09:00"),
        ("3/14/2020 10:00:00 AM", "3/4/2020 9:00:00 AM"),
        ("14.03.20 10:00", "04.03.20 09:00"),
        ("14-Mar-2020 10:00", "March 4, 2020 9:00 AM"),
        ("Sat, 14 Mar 2020 10:00:00 GMT", "Wed, 04 Mar 2020 10:00:00 +0100"),
        ("20200314100000", "20200304090000"),
    ],
)
def test_every_spelling_of_time_gives_the_same_order(write, later, earlier):
    text = CLEAN.replace("1584180000", f'"{later}"').replace("1583312400", f'"{earlier}"')
    assert rows(write("log.csv", text)) == EXPECTED


def test_dates_that_never_settle_day_or_month_need_the_option(write):
    dates = ["03/04/2020", "04/03/2020"]
    with pytest.raises(DataError, match=r"row 2.*'03/04/2020' could be day/month.*dayfirst"):
        column(write, "timestamp", dates)
    april, march = 1585872000, 1583280000
    assert column(write, "timestamp", dates, dayfirst=True) == [april, march]
    assert column(write, "timestamp", dates, dayfirst=False) == [march, april]
    assert column(write, "timestamp", dates, time_format="%d/%m/%Y") == [april, march]


def test_spreadsheet_day_numbers_need_the_option(write):
    with pytest.raises(DataError, match="time_format to excel or unix"):
        column(write, "timestamp", ["43894.375"])
    assert column(write, "timestamp", ["43894.375"], time_format="excel") == [1583312400]
    assert column(write, "timestamp", ["43894.375"], time_format="unix") == [43894.375]


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["1.234,5", "2"], [1234.5, 2]),
        (["1,234.5", "1,000"], [1234.5, 1000]),
        (["0,5", "1,234"], [0.5, 1.234]),
        (["$3", "(2.5)", "1 000", "4-", "NA", ""], [3, -2.5, 1000, -4, np.nan, np.nan]),
    ],
)
def test_numbers_as_people_write_them(write, values, numbers):
    np.testing.assert_array_equal(column(write, "rating", values), numbers)


def test_a_mark_that_could_be_either_needs_the_option(write):
    for value in ("1,234", "1.234"):
        with pytest.raises(DataError, match=rf"'{value}'.*option decimal"):
            column(write, "rating", [value])
    assert column(write, "rating", ["1,234"], decimal=",") == [1.234]
    assert column(write, "rating", ["1,234"], decimal=".") == [1234]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'Title\nuser,item,Rating\n"a\nb",x,1\n\nc,y,-\n',
            "row 6, column 'Rating': '-' is not a n",
        ),
        ("user,item,rating\na,x,inf\n", "row 2, column 'rating': 'inf'"),
        ("user,item,clicked\na,x,1\nb,x,maybe\n", "row 3, column 'clicked': 'maybe'"),
        ("user,item,time\na,x,2020-02-30\n", "row 2, column 'time': '2020-02-30' is not a time"),
        ("user,item,time\na,x,5\nb,x,\n", "row 3, column 'time': a blank"),
        ("user,item,time\na,x,13/01/2020\nb,x,01/14/2020\n", "row 3, column 'time'"),
        ("user,item,time\na,x,1.58418E+12\n", "row 2.*rounded by a spreadsheet"),
        ("user,item\n-3.49992E+18,x\n", "row 2.*rounded by a spreadsheet"),
        ("user,item\na,x\n ,y\n", "row 3, column 'user': a blank"),
        ("user,item,rating\na,x,1\nb,y,4,5\n", "row 3: expected 3 values, found 4"),
        ("user,item,rating\na,x,1\nb,y\n", "row 3: expected 3 values, found 2"),
        ('user,item\na,x\nb,"y\nc,z\n', "row 3: a quote opens here and never closes"),
        ('user,item\na,"x\nb,y\nc,12" z\n', "row 2: a quote opens here and never closes"),
        ("user,item,User\na,x,b\n", "two columns called 'user'"),
        ("", "is empty"),
        ("\n , \n", "is empty"),
        ("user,item\n", "has no interactions"),
        pytest.param("user,item" + ",x" * 1000 + "\n", "the limit is 1000", id="wide"),
        pytest.param("user,item\na," + "x" * MAX_LINE, "line of more than", id="long"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_the_cause(write, text, message):
    with pytest.raises(DataError, match=rf"log\.csv.*{message}") as error:
        load_dataset(write("log.csv", text))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.jsonl", '{"user": 1, "item": 2}\n\n{"user": 1,\n', "row 3: expected one JSON object"),
        ("log.jsonl", '{"user": 1, "item": ' + "[" * 40 + "]" * 40 + "}", "more than 32 deep"),
        pytest.param("log.json", "[" * 100_000, "more than 32 deep", id="deep"),
        ("log.json", "[1,\n2", "row 2: not JSON"),
        ("log.parquet", CLEAN, "not a readable Parquet"),
        ("log.xlsx", CLEAN, "not a readable workbook"),
        ("log.xls", CLEAN, "save it as .xlsx or CSV"),
    ],
)
def test_bad_files_of_other_formats(write, name, text, message):
    with pytest.raises(DataError, match=message):
        load_dataset(write(name, text))


@pytest.mark.parametrize(
    "options",
    [
        {"encodng": "x"},
        {"delimiter": '"'},
        {"columns": ["", ""]},
        {"encoding": "hex"},
        {"ties": "x"},
        {"time_format": "%Q"},
        {"publisher": 1},
    ],
)
def test_bad_options(write, options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        load_dataset(write("log.csv", CLEAN), **options)


def test_repeats_are_kept_unless_the_option_says_which_stays(write):
    path = write("log.csv", "user,item,rating,time\na,x,5,30\na,y,1,20\na,x,2,10\n")
    assert rows(path)["rating"] == [2, 1, 5]
    assert rows(path, duplicates="first")["rating"] == [2, 1]
    assert rows(path, duplicates="last")["rating"] == [1, 5]
    assert describe(load_dataset(path))["repeats"] == 1


def test_without_timestamps_file_order_holds_and_describe_says_so(write):
    data = load_dataset(write("log.csv", "user,item\nb,z\na,x\nb,y\n"))
    assert data.to_pandas()["item"].tolist() == ["z", "x", "y"]
    assert "file order (no timestamps)" in as_text(describe(data))


def test_ties_keep_file_order_unless_the_file_is_sorted_by_item():
    ascending = [str(number) for number in range(300)]
    log = pd.DataFrame({"user": "u", "item": ascending, "timestamp": 5})
    assert rows(log[::-1])["item"] == ascending[::-1]
    assert rows(log, ties="file")["item"] == ascending
    shuffled = rows(log)["item"]
    assert shuffled == rows(log)["item"] != rows(log, seed=1)["item"]
    assert abs(np.corrcoef(np.array(shuffled, int), np.arange(300))[0, 1]) < 0.2


def test_markup_formulas_and_sql_stay_text(write, tmp_path):
    texts = ["<script>alert(1)</script>", "=SUM(A1)", "'); DROP TABLE t0; --"]
    header = 'rowid"; drop table t0; --'
    items = pd.DataFrame({"item": texts, "title": texts})
    write("in/items.csv", items.to_csv(index=False))
    log = pd.DataFrame({"user": texts, "item": texts, header: texts, "rowid": [3, 1, 2]})
    data = load_dataset(write("in/interactions.csv", log.to_csv(index=False)).parent)
    data.save(tmp_path / "out")
    again = load_dataset(tmp_path / "out")
    assert again.items["title"].tolist() == again.to_pandas()[header].tolist() == texts
    assert len(again.select(**{header: texts[2]})) == 1
    assert load_catalog(tmp_path / "in/items.csv")[0]["title"].tolist() == texts
