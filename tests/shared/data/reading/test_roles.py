"""Which column is which, which file is which, and which rows are data."""

import datetime
import json
import random

import duckdb
import openpyxl
import pandas as pd
import pytest

from dares.shared.catalog.schema import Schema
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import load_catalog, load_dataset, read_catalog
from dares.shared.errors import DataError

JOININGS = ("_".join, " ".join, "-".join, ".".join, "".join)
CASES = (str.lower, str.upper, str.title)
NOON = 1720958400


def rows(source, **options):
    return load_dataset(source, **options).to_pandas().to_dict("list")


def spelled(words, rng):
    return rng.choice(JOININGS)(map(rng.choice(CASES), words.split()))


@pytest.mark.parametrize("seed", range(12))
def test_a_logs_headers_count_by_their_words_in_any_case_joining_or_order(write, seed):
    rng = random.Random(seed)
    user, item = rng.choice(["customer", "user", "reader"]), rng.choice(["product", "item", "book"])
    time = rng.choice(["event timestamp", "viewed at", "purchase date", "ts ms", "click time utc"])
    columns = {
        f"{user} {rng.choice(['id', 'number', 'uuid'])}": [1, 2],
        rng.choice([user, f"{user} name"]): ["Jo", "Jo"],
        f"{item} {rng.choice(['id', 'code'])}": [10, 11],
        item: ["Mug", "Mug"],
        time: [NOON * 10**6 + 10**6, NOON * 10**6],
        rng.choice(["is clicked", "label"]): [1, 0],
        rng.choice(["star rating", "rating value", "overall"]): [5, 4],
        "session id": [1234567890123456789, 1234567890123456788],
        "order id": [7, 8],
        "dwell time": [2024, 31],
        "birth date": ["1990-01-02", "1991-01-02"],
    }
    frame = pd.DataFrame(
        {spelled(h, rng): columns[h] for h in rng.sample([*columns], len(columns))}
    )
    data = load_dataset(write("log.csv", frame.to_csv(index=False)))
    found = data.to_pandas().iloc[:, :5].to_numpy().tolist()
    assert found == [["2", "11", NOON, 4, False], ["1", "10", NOON + 1, 5, True]]
    assert sorted(data.schema.context.values()) == ["category"] * 5 + ["number"]
    assert data.fingerprint() == load_dataset(frame).fingerprint()


@pytest.mark.parametrize("seed", range(12))
def test_a_catalogues_headers_do_too(write, seed):
    rng = random.Random(seed)
    choices = (
        ["product id", "id", "sku", "variant sku", "product no"],
        ["product"],
        ["published date", "date published", "publication date", "post date gmt", "valid from"],
        ["expiration date", "expires on", "expiry", "valid to", "available until", "unpublish at"],
        ["product url", "canonical url", "permalink"],
        ["image url"],
        ["publication"],
    )
    headers = ",".join(spelled(rng.choice(words), rng) for words in choices)
    text = f"{headers}\n10,Mug,2024-07-14 12:00,2024-07-14 13:00,/mug,/m.png,Post\n11,Mug,,,,,\n"
    records, fields = read_catalog(str(write("items.csv", text)), Schema(), {})
    wanted = {"item": "10", "published": NOON, "expires": NOON + 3600, "link": "/mug"}
    assert (records[0].items() >= wanted.items(), len(records), len(fields.item)) == (True, 2, 3)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (
            "event_date,event_timestamp,event_previous_timestamp,user_pseudo_id,item_id,item_name\n"
            f"20240714,{NOON}000000,{NOON}000000,12.34,a,Mug",
            "user = user_pseudo_id, item = item_id, timestamp = event_timestamp",
        ),
        (
            "reviewerID,asin,reviewerName,overall,unixReviewTime,reviewTime\n"
            f'A1,B0,Jo,5,{NOON},"07 14, 2024"',
            "user = reviewerID, item = asin, timestamp = unixReviewTime, rating = overall",
        ),
        (
            f"timestamp,visitorid,event,itemid,transactionid\n{NOON}000,1,view,2,",
            "user = visitorid, item = itemid, timestamp = timestamp",
        ),
        (
            "Order Date,Order Time,Customer Email,SKU\n14/07/2024,12:00,a@b.example,2",
            "user = Customer Email, item = SKU, timestamp = Order Date",
        ),
        (
            f"user,item,user_created_at,customer_order_date,InvoiceNo\nu,a,{NOON - 9},{NOON},1\n"
            f"u,b,{NOON - 9},{NOON},C2",
            "user = user, item = item, timestamp = customer_order_date",
        ),
        (
            f"user,item,time,updated_at,created_at,label\nu,a,35,{NOON + 9},{NOON},Decca",
            "user = user, item = item, timestamp = created_at",
        ),
    ],
)
def test_the_exports_of_other_tools(write, text, note):
    data = load_dataset(write("log.csv", text))
    assert (data.contents.notes, data.min("timestamp")) == ((f"log.csv: {note}",), NOON)


def test_recboles_label_is_a_click(write):
    text = "user_id:token\titem_id:token\tlabel:float\n1\t2\t1\n1\t3\t0\n"
    assert rows(write("shop.inter", text))["clicked"] == [True, False]
    with pytest.raises(DataError, match=r"row 3, column 'label:float': '-1'.*option kinds"):
        load_dataset(path := write("shop.inter", text.replace("\t0", "\t-1")))
    assert rows(path, kinds={"label": "number"})["label"] == [1, -1]


@pytest.mark.parametrize(
    ("headers", "role"),
    [
        ("user_id,customer_id,item", "user"),
        ("user_id,user_pseudo_id,item", "user"),
        ("product_id,sku,user", "item"),
        ("viewed_at,bought_date,user,item", "timestamp"),
        ("stars,score,user,item", "rating"),
        ("published_at,pub_date,item", "published"),
        ("expiry,valid_until,item", "expires"),
        ("url,permalink,item", "link"),
    ],
)
def test_two_columns_for_one_role_need_its_option(write, headers, role):
    first, second, *others = headers.split(",")
    path = write("table.csv", f"{headers}\n{NOON},{NOON + 1}" + ",x" * len(others))
    load = rows if "user" in headers else lambda *a, **k: load_catalog(*a, **k)[0]
    with pytest.raises(
        DataError, match=f"'{first}', '{second}' could be the {role}.*option {role}"
    ):
        load(path)
    assert float(load(path, **{role: second})[role][0]) == NOON + 1


def test_the_plain_layouts_names_hold_unless_they_would_merge_ids(write):
    assert rows(write("a.csv", "user,item,sku,score,rating\nu,a,1,2,3\n"))["item"] == ["a"]
    beside = rows(write("a.csv", "user,item,account_id,page_id\nu,a,1,2\nv,b,1,2\n"))
    assert (beside["user"], beside["item"]) == (["u", "v"], ["a", "b"])
    assert rows(write("a.csv", "user,item,item_id\nu,Mug,1\n"))["item"] == ["1"]
    with pytest.raises(DataError, match="option item"):
        load_dataset(write("a.csv", "user,item,sku\nu,Mug,1\nu,Mug,2\n"))


def test_the_log_or_a_running_model_settles_a_catalogues_id(write):
    path = write("items.csv", "id,sku,grade\n1,A,7\n2,B,8\n3,C,none yet\n")
    known = Schema(item={"id": "category", "grade": "category"})
    records, fields = read_catalog(str(path), known, {}, notes := [])
    assert (records[0], fields) == ({"item": "A", "id": "1", "grade": "7"}, known)
    assert notes == ["items.csv: item = sku"]
    kinds = {"grade": "category"}
    write("interactions.csv", "user,sku\nu,B\n")
    assert load_dataset(path.parent, kinds=kinds).items["item"].tolist() == ["A", "B", "C"]
    write("interactions.csv", "user,item\nu,2\n")
    assert len(load_dataset(path.parent, kinds=kinds, item="id").items) == 3
    with pytest.raises(DataError, match="no column 'code'"):
        load_dataset(path.parent, item="code")


def test_a_flag_called_published_is_no_time(write):
    path = write(
        "items.csv", "ID,Published,post_date,post_date_gmt\n1,1,2024-07-14 14:00,20240714\n"
    )
    with pytest.raises(DataError, match=r"column 'Published'.*options published and kinds"):
        load_catalog(path)
    for options in ({"kinds": {"published": "extra"}}, {"published": "post_date_gmt"}):
        assert load_catalog(path, **options)[0]["published"][0] == NOON - 43200


def test_a_header_without_ids_is_listed_as_it_stands(write):
    with pytest.raises(DataError, match="no user column among 'Paid at', 'Lineitem sku'"):
        load_dataset(write("orders.csv", "Paid at,Lineitem sku\n2024-07-14,M1\n"))


def test_a_catalogue_that_shares_no_id_with_the_log_is_noted(write):
    write("items.csv", "product_id,product\n10,Mug\n")
    data = load_dataset(write("interactions.csv", "user,product\nu,Mug\n").parent)
    assert data.contents.notes[-1].startswith("no item of the interactions is in the items table")


def test_a_value_in_a_row_is_no_header(write):
    items, _ = load_catalog(write("items.csv", "id,kind,state\n1,video,published\n2,book,link\n"))
    assert items["item"].tolist() == ["1", "2"]


@pytest.mark.parametrize("header", ["sessionId", "trace", "amount_paid"])
def test_whole_numbers_too_long_for_a_float_stay_text(write, header):
    ids = [1234567890123456789, 1234567890123456788]
    frame = pd.DataFrame({"user": "u", "item": "a", header: ids, "paid": 5})
    lines = write("log.jsonl", frame.to_json(orient="records", lines=True))
    for source in (frame, lines, write("log.csv", frame.to_csv())):
        found = rows(source)
        assert (found[header.lower()], found["paid"]) == ([*map(str, ids)], [5, 5])


def test_a_list_of_items_is_a_row_for_each(write):
    records = [
        {"user": "u", "item": ["a", "b|c"], "rating": [1, 2], "tags": ["x", "y"]},
        {"user": "v", "item": [], "rating": []},
        {"user": "w", "item": "d", "rating": 3},
    ]
    wanted = {"user": ["u", "u", "w"], "item": ["a", "b|c", "d"], "rating": [1, 2, 3]}
    text = "\n".join(map(json.dumps, records))
    plural = write("plural.jsonl", text.replace('"item"', '"products"'))
    for source in (write("log.jsonl", text), plural, pd.DataFrame(records)):
        assert rows(source) == wanted | {"tags": ["x|y", "x|y", ""]}
    for old, new, message in (
        ("[1, 2]", "[1]", "row 1, column 'rating'.*as long as"),
        ('"d"', "null", "row 3, column 'item': a blank"),
        ('"d"', '[{"id": 1}]', "row 3, column 'item'.*not an id"),
    ):
        with pytest.raises(DataError, match=message):
            load_dataset(write("log.jsonl", text.replace(old, new)))


@pytest.mark.parametrize(
    ("log", "items", "users"),
    [
        ("reader_interactions", "all_articles", "readers"),
        ("PageViews 2024", "products_export_1", "Customers (1)"),
        ("order_items", "catalog", "user-features"),
        ("anything", "articles_metadata", "users"),
    ],
)
def test_a_folders_tables_are_used_or_named_as_ignored(write, log, items, users):
    write(f"{items}.csv", "item,title\na,Rain\n")
    write(f"{users}.csv", "user,age\nu,30\n")
    folder = write(f"{log}.csv", "user,item\nu,a\n").parent
    data = load_dataset(folder)
    assert (data.items["title"][0], data.users["age"][0]) == ("Rain", 30)
    write("authors.csv", "name\nJo\n")
    (folder / f"{log}.csv").rename(folder / "events.csv")
    assert load_dataset(folder).contents.notes[-1] == "ignored: authors.csv"


@pytest.mark.parametrize(
    "end",
    [
        "Total,,9",
        "Total (2),,9",
        "TOTAL:,,9\n,,",
        ",Grand Total,$9",
        "Summe,2 items,9\nAverage,,=C4/2",
    ],
)
def test_a_row_of_totals_is_no_item(write, end):
    path = write("items.csv", f"item,title,price\nTotal,,4\nb,Mug,5\n{end}\n")
    records, _ = read_catalog(str(path), Schema(), {}, notes := [])
    assert [record["item"] for record in records] == ["Total", "b"]
    assert notes == ["items.csv: item = item; totals left out from row 4 on"]


def test_a_last_row_that_only_resembles_totals_stays(write):
    for text in ("item,title\na,Mug\nTotal,Oil\n", "title,item\nMug,1\nTotal,2\n"):
        assert len(load_catalog(write("items.csv", text))[0]) == 2
    assert len(load_dataset(write("log.csv", "user,item,rating\nu,a,4\nTotal,,4\n"))) == 1


@pytest.mark.parametrize(
    "prices", ["9.99|about 1250.5", "5|TBD|7", "1.5|ask us|2|12O|3", "$5|5-10|$7|$9"]
)
def test_a_stray_among_numbers_is_named_however_short_the_column(write, prices):
    text = "item,price\n" + "".join(f"{n},{p}\n" for n, p in enumerate(prices.split("|")))
    with pytest.raises(DataError, match=r"row 3, column 'price'.*option kinds"):
        load_catalog(path := write("items.csv", text))
    for kind in ("category", "extra"):
        assert load_catalog(path, kinds={"price": kind})[0]["price"].tolist() == prices.split("|")


def test_sizes_are_categories(write):
    text = "item,size\na,38\nb,40\nc,42\nd,XL\ne,XXL\n"
    assert load_catalog(write("items.csv", text))[1].item == {"size": "category"}


def test_marks_reach_the_records_as_written_and_are_no_features(write):
    path = str(write("items.csv", "item,Pinned,blocked\na,x,\nb,0,legal reasons\n"))
    wanted = [
        {"item": "a", "pinned": "x"},
        {"item": "b", "pinned": "0", "blocked": "legal reasons"},
    ]
    assert read_catalog(path, Schema(), {}) == (wanted, Schema())
    assert read_catalog(path, Schema(item={"pinned": "category"}), {})[1].item.keys() == {"pinned"}
    assert "blocked" not in load_catalog(path, kinds={"blocked": "extra"})[0]


def test_saved_features_with_the_names_of_marks_stay_features(tmp_path):
    log, items = (
        pd.DataFrame({"user": [1], "item": [1]}),
        pd.DataFrame({"item": [1], "pinned": [3]}),
    )
    Dataset.from_pandas(log, items, kinds={"pinned": "number"}).save(tmp_path)
    assert load_dataset(tmp_path).schema.item == {"pinned": "number"}
    assert load_dataset(tmp_path, kinds={"pinned": "category"}).items["pinned"][0] == "3"


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("embargoed_until", "published"),
        ("Embargo Ends", "published"),
        ("webPublicationDate", "published"),
        ("story_published_at", "published"),
        ("exp_date", "expires"),
        ("content_expiry", "expires"),
    ],
)
def test_a_time_that_withholds_an_item_is_no_ordinary_field(write, header, role):
    assert load_catalog(write("items.csv", f"item,{header}\na,{NOON}\n"))[0][role][0] == NOON


def test_a_mark_may_be_spelt_as_a_flag(write):
    path = str(write("items.csv", "item,is_pinned,isBlocked\na,0,1\n"))
    assert read_catalog(path, Schema(), {})[0] == [{"item": "a", "pinned": "0", "blocked": "1"}]


@pytest.mark.parametrize("ids", ["cust_id,prod_id", "CustNo,ArtNr", "usr_id,sku_id"])
def test_a_name_never_beats_an_abbreviated_id(write, ids):
    text = f"{ids},Customer Name,Product Name\n1,10,Jo,Mug\n2,11,Jo,Mug\n"
    assert (
        rows(write("log.csv", text)).items() >= {"user": ["1", "2"], "item": ["10", "11"]}.items()
    )
    with pytest.raises(DataError, match="option user"):
        load_dataset(write("log.csv", text.replace(" Name", "")))


def test_versions_are_categories(write):
    text = "user,item,app_version\nu,a,1.1\nu,b,1.10\nv,a,1.10.1\n"
    assert rows(write("log.csv", text))["app_version"] == ["1.1", "1.10", "1.10.1"]


def test_a_list_of_numbers_in_a_cell_is_no_id(write):
    with pytest.raises(DataError, match=r"row 3, column 'item'.*not an id"):
        load_dataset(write("log.csv", 'user,item\nu,[1] Rain\nu,"[1, 2]"\n'))


@pytest.mark.parametrize(
    "names", [("2024/07/14", "2024/08/1"), ("0000_part_00", "0001_part_00"), ("d=1/a", "d=2/a")]
)
def test_parquet_parts_are_one_table_in_dated_folders_and_beside_a_manifest(tmp_path, names):
    for item, name in enumerate(names):
        (part := tmp_path / f"{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
        duckdb.sql(f"SELECT 'u' AS user, {item} AS item").write_parquet(str(part))
    for name in ("README.md", "manifest"):
        (tmp_path / name).write_text("An export")
    assert rows(tmp_path)["item"] == ["0", "1"]


def test_a_date_at_midnight_is_joined_with_its_time_of_day(write, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["user", "item", "date", "time"])
    book.active.append(["u", "a", datetime.date(2024, 7, 14), datetime.time(12)])
    book.save(tmp_path / "log.xlsx")
    text = "user,item,date,time\nu,a,2024-07-14T00:00:00,12:00\n"
    for path in (tmp_path / "log.xlsx", write("log.csv", text)):
        assert rows(path)["timestamp"] == [NOON]
