"""Quotes, encodings, archives, workbooks and Parquet in parts."""

import csv
import io
import random
import zipfile
from datetime import datetime

import duckdb
import openpyxl
import pandas as pd
import pytest

from dares.shared.data.loading import load_catalog, load_dataset
from dares.shared.errors import DataError

LOG = "user,item,timestamp,rating\nZoë,007,2020-03-04 09:00,3\nann,8,2020-03-14 10:00,4.5\n"
CELLS = [
    ["User", "Item", "Timestamp", "Rating"],
    ["Zoë", "007", datetime(2020, 3, 4, 9), 3],
    ["ann", 8, datetime(2020, 3, 14, 10), 4.5],
]


@pytest.fixture
def clean(write):
    return load_dataset(write("clean/log.csv", LOG)).fingerprint()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("mark", ["\t", "|"])
@pytest.mark.parametrize(
    "titles",
    [['"Heroes', "Plain", 'Single 12"'], ['"Heroes', "Plain"], ['"Heroes" (live)', '12" mix']],
)
def test_a_file_that_quotes_nothing_keeps_its_quotes(write, titles, mark):
    text = f"item{mark}title\n" + "".join(f"{n}{mark}{title}\n" for n, title in enumerate(titles))
    assert load_catalog(write("items.tsv", text))[0]["title"].tolist() == titles


@pytest.mark.parametrize("seed", range(5))
def test_tabs_with_a_spreadsheets_quotes_read_back(write, seed):
    rng = random.Random(seed)
    titles = [f"a{''.join(rng.choices(['b', chr(34), chr(10), ','], k=4))}z" for _ in range(8)]
    rows = [("item", "title"), *enumerate([*titles, "a\tz"])]
    csv.writer(text := io.StringIO(), "excel-tab").writerows(rows)
    items, _ = load_catalog(write("items.txt", text.getvalue()))
    assert items["title"].tolist() == [*titles, "a\tz"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-8"])
def test_a_byte_order_mark_says_the_encoding(write, clean, encoding):
    path = write("log.txt", "\ufeff" + LOG.replace(",", "\t").replace("\n", "\r\n"), encoding)
    assert load_dataset(path).fingerprint() == clean
    assert load_dataset(path, encoding="cp1252").fingerprint() == clean


def test_a_workbook_reads_as_its_csv(write, clean):
    titled = [
        ["Export of 14 March"],
        [],
        *([None, *row] for row in CELLS),
        [None, "Total", None, 2],
    ]
    path = write("shop/interactions.xlsx", workbook(Notes=[["Read me"]], Data=titled))
    assert load_dataset(path).fingerprint() == load_dataset(path.parent).fingerprint() == clean
    bare = write("bare.xlsx", workbook(Data=CELLS[1:]))
    assert load_dataset(bare, columns=CELLS[0]).fingerprint() == clean


def test_a_workbooks_faults_name_sheet_and_row(write, clean):
    path = write("log.xlsx", workbook(Old=[*CELLS, [], ["bo", 9, "soon", 1]], New=CELLS))
    with pytest.raises(DataError, match=r"'Old', 'New'.*option sheet"):
        load_dataset(path)
    with pytest.raises(DataError, match="sheet Old, row 5, column 'Timestamp'"):
        load_dataset(path, sheet="Old")
    assert load_dataset(path, sheet="New").fingerprint() == clean
    with pytest.raises(DataError, match="rounded by a spreadsheet"):
        load_dataset(write("log.xlsx", workbook(A=[["user", "item"], [1.23456789012346e18, 1]])))
    with pytest.raises(DataError, match="is empty"):
        load_dataset(write("log.xlsx", workbook()))


def test_bombs_are_refused_before_they_are_unpacked(write):
    bomb = zipped({"xl/sharedStrings.xml": b"0" * 2**25})
    for path in (write("a.zip", bomb), write("a.xlsx", bomb), write("a/log.csv.zip", bomb).parent):
        with pytest.raises(DataError, match="100 times its size"):
            load_dataset(path)
    with pytest.raises(DataError, match="the limit is 1000"):
        load_dataset(write("wide.xlsx", workbook(A=[*CELLS, {"XFD": 1}])))


def test_a_zip_reads_as_if_unpacked(write, clean):
    row = ",".join(["3", "-7.52", "-7.52", "4", *["99"] * 97])
    jester = load_dataset(write("ratings.zip", zipped({"jester-data-1.csv": row})))
    assert jester.codes().rating.tolist() == [-7.52, -7.52, 4]
    files = {"ml/1m/ratings.dat": "1::7::4::978300760", "ml/1m/movies.dat": "7::Up::Drama"}
    path = write("ml.zip", zipped(files | {"__MACOSX/ml/._x": ""}))
    assert load_dataset(path).items["title"][0] == load_catalog(path)[0]["title"][0] == "Up"
    assert (
        load_dataset(write("a.zip", zipped({"a.xlsx": workbook(A=CELLS)}))).fingerprint() == clean
    )
    with pytest.raises(DataError) as error:
        load_dataset(path := write("b.zip", zipped({"../../log.csv": LOG + "bo,9,soon,1"})))
    assert str(error.value).startswith(f"{path / 'log.csv'}, row 4")


@pytest.mark.parametrize("folder", ["interactions.parquet", "interactions", "events"])
def test_parquet_in_parts(write, clean, tmp_path, folder):
    frame = pd.read_csv(io.StringIO(LOG), dtype={"item": str})
    parts = write(f"shop/{folder}/_SUCCESS", "").parent
    write(f"shop/{folder}/.part-0.parquet.crc", "")
    with duckdb.connect() as database:
        whole = frame[:1].astype({"rating": int})
        database.from_df(whole).write_parquet(str(parts / "part-2-9f3a61c0d2.snappy.parquet"))
        database.from_df(frame[1:]).write_parquet(str(parts / "part-10-77b0e1aa41.snappy.parquet"))
        database.from_df(frame).write_parquet(str(tmp_path / "keyed"), partition_by=["item"])
    for source in (parts, parts.parent, tmp_path / "keyed"):
        assert load_dataset(source, order="file").fingerprint() == clean
    write("shop/items.csv", "item,title\n8,Tea\n")
    assert load_dataset(parts.parent).items["title"][0] == "Tea"
