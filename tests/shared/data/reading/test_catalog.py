"""Items and users: their order, their feature kinds, and the reserved columns."""

import numpy as np
import pandas as pd
import pytest

from dares.shared.catalog.schema import Schema
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import load_catalog, load_dataset
from dares.shared.errors import DataError, SettingsError

ITEMS = """ID,Blurb,Section,Labels,Price,Shelf,URL,Publish Time,Priority
b,A long way from home,news,x | y,"1,5",01,https://a.example/b,2020-03-14,2
a,Notes on making good tea,sport,y,-,02,,,
new,Nobody has read this yet,news,,3,10,,2020-03-04,
"""


@pytest.fixture
def folder(write):
    write("items.csv", ITEMS)
    write("users.tsv", "user_id\tage\nzed\t30\n")
    return write("interactions.csv", "user,item,device\nbob,z,phone\nann,a,\nbob,c,desk\n").parent


def test_kinds_are_inferred_and_reserved_columns_recognised(folder):
    items, schema = load_catalog(folder)
    kinds = ["text", "category", "tags", "number", "category"]
    assert schema == Schema(
        item=dict(zip(["blurb", "section", "labels", "price", "shelf"], kinds, strict=True)),
        user={"age": "number"},
        context={"device": "category"},
    )
    assert items["labels"].tolist() == ["x|y", "y", "", "", ""]
    assert items["link"].tolist() == ["https://a.example/b", "", "", "", ""]
    np.testing.assert_array_equal(items["price"][:3], [1.5, np.nan, 3])
    np.testing.assert_array_equal(items["published"][:3], [1584144000, np.nan, 1583280000])
    np.testing.assert_array_equal(items["priority"][:2], [2, np.nan])


def test_listed_ids_keep_file_order_and_the_others_follow_sorted(folder):
    data = load_dataset(folder)
    assert data.items["item"].tolist() == ["b", "a", "new", "c", "z"]
    assert data.users["user"].tolist() == ["zed", "ann", "bob"]


def test_kinds_can_be_set_when_reading_or_afterwards(folder):
    kinds = {"Shelf": "number", "age": "category", "device": "extra"}
    for data in (load_dataset(folder, kinds=kinds), load_dataset(folder).with_kinds(kinds)):
        assert data.items["shelf"][:3].tolist() == [1, 2, 10]
        assert data.users["age"].tolist() == ["30", "", ""]
        assert data.schema.context == {}
        assert "device" in data.columns
    with pytest.raises(SettingsError, match="'colour'"):
        load_dataset(folder, kinds={"colour": "tags"})
    with pytest.raises(DataError, match=r"items\.csv, row 2, column 'Section'"):
        load_dataset(folder, kinds={"section": "number"})


def test_a_catalogue_needs_no_interactions(write):
    path = write("items.csv", ITEMS)
    for source in (path, path.parent):
        items, schema = load_catalog(source)
        assert items["item"].tolist() == ["b", "a", "new"]
        assert (len(schema.item), schema.user, schema.context) == (5, {}, {})


def test_an_item_listed_twice_must_agree_with_itself(write):
    assert len(load_catalog(write("items.csv", "item,size\na,1\nb,2\na,1\n"))[0]) == 2
    with pytest.raises(DataError, match="row 2 and row 4 describe item 'a' differently"):
        load_catalog(write("items.csv", "item,size\na,1\nb,2\na,3\n"))


def test_one_stray_word_does_not_turn_numbers_into_categories(write):
    text = "item,price\n" + "".join(f"i{n},{n}\n" for n in range(99)) + "last,about 3\n"
    with pytest.raises(DataError, match="row 101, column 'price': 'about 3'"):
        load_catalog(write("items.csv", text))


def test_ids_match_across_tables_or_the_cause_is_named(write):
    write("items.csv", "item,size\n7,1\n8,2\n")
    data = load_dataset(write("interactions.csv", "user,item\nu,7.0\nu,8.0\n").parent)
    assert data.items["item"].tolist() == ["7", "8"]
    with pytest.raises(DataError, match="lost its leading zeros"):
        load_dataset(write("interactions.csv", "user,item\nu,007\nu,008\n").parent)


def test_frames_may_hold_mixed_ids_and_lists():
    log = pd.DataFrame({"user": [196.0, 22.0], "item": [7, "x"]})
    items = pd.DataFrame({"item": ["7", "x"], "colours": [["red", "blue"], None]})
    data = Dataset.from_pandas(log, items)
    assert data.to_pandas().to_dict("list") == {"user": ["196", "22"], "item": ["7", "x"]}
    assert data.items["colours"].tolist() == ["red|blue", ""]
    with pytest.raises(DataError, match="too long for a float"):
        Dataset.from_pandas(log.assign(user=-3499919498720038879.0))


def test_sources_that_are_not_data(write, tmp_path):
    with pytest.raises(DataError, match=r"does not exist.*ml-100k"):
        load_dataset(tmp_path / "absent")
    with pytest.raises(DataError, match=r"no interactions\.csv.*'notes\.md'"):
        load_dataset(write("notes.md", "").parent)
    write("interactions.tsv", "")
    with pytest.raises(DataError, match="keep one"):
        load_dataset(write("interactions.csv", "").parent)
    with pytest.raises(DataError, match="not None"):
        load_dataset(None)
