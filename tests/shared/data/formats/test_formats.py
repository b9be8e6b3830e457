"""The published formats, on small files written to their descriptions."""

import json

import numpy as np
import pytest

from dares.shared.data.loading import load_catalog, load_dataset
from dares.shared.errors import DataError


def table(frame, *columns):
    return frame[list(columns)].to_numpy().tolist()


def test_movielens_100k(write):
    flags = "|".join("0000110000000000000")
    items = write("u.item", f'1|"Café (1995)|01-Jan-1995||http://a.example|{flags}\n', "latin-1")
    write("u.user", "196|24|M|writer|05201\n")
    data = load_dataset(write("u.data", "196\t1\t3\t881250949\n").parent)
    assert table(data.to_pandas(), "user", "item", "rating") == [["196", "1", 3]]
    expected = [['"Café (1995)', 1995, "Children's|Comedy"]]
    assert table(data.items, "title", "year", "genres") == expected
    assert load_catalog(items)[0].equals(data.items)
    assert data.schema.user == {"age": "number", "gender": "category", "occupation": "category"}


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_movielens_1m_and_movietweetings(write, encoding):
    write("movies.dat", "0007::Léon: It's, Like (1994)::Crime|Drama\n8::None (2000)::\n", encoding)
    if encoding == "latin-1":
        write("users.dat", "1::F::25::10::48067\n")
    data = load_dataset(write("ratings.dat", "1::0007::4.5::978300760\n").parent)
    assert table(data.items, "item", "title", "genres") == [
        ["0007", "Léon: It's, Like (1994)", "Crime|Drama"],
        ["8", "None (2000)", ""],
    ]
    assert data.codes().rating.tolist() == [4.5]


def test_movielens_20m_inside_its_archive_folder(write, tmp_path):
    write("ml/movies.csv", 'movieId,title,genres\n1,"Way, The (2010)",Drama\n')
    write("ml/tags.csv", "userId,movieId,tag,timestamp\n")
    write("ml/ratings.csv", "userId,movieId,rating,timestamp\n5,1,3.5,964982703\n")
    data = load_dataset(tmp_path)
    assert table(data.items, "item", "title") == [["1", "Way, The (2010)"]]
    assert (len(data), data.schema.item) == (1, {"title": "text", "genres": "tags"})


def test_a_title_above_a_file_without_a_header_is_no_item(write):
    with pytest.raises(DataError, match="row 1: expected data here"):
        load_catalog(write("movies.dat", "Films::::"))
    with pytest.raises(DataError, match="row 1: expected 24 values"):
        load_catalog(write("u.item", "Films" + "|" * 23))
    write("mv_1.txt", "1:\n14,3,2005-09-06")
    with pytest.raises(DataError, match="row 1: expected 'movie,year,title'"):
        load_dataset(write("movie_titles.csv", "1;2003;Up").parent)


def test_goodreads(write):
    data = load_dataset(write("goodreads.csv", "user_id,book_id,rating\n8842f,948,5\n").parent)
    assert table(data.to_pandas(), "user", "item", "rating") == [["8842f", "948", 5]]


def test_recbole(write):
    header = "item_id:token\tmovie_title:token_seq\tyear:token\tclass:token_seq\n"
    write("ml.item", header + '1\t"Toy Story\t1995\tAnimation Comedy\n')
    write("ml.user", "user_id:token\tage:float\n196\t49\n")
    log = "user_id:token\titem_id:token\trating:float\ttimestamp:float\n196\t1\t3\t881250949\n"
    data = load_dataset(write("ml.inter", log).parent)
    assert data.items.iloc[0].tolist() == ["1", '"Toy Story', "1995", "Animation|Comedy"]
    assert data.schema.item == {"movie_title": "text", "year": "category", "class": "tags"}
    assert (data.users["age"][0], data.columns) == (49, ("user", "item", "timestamp", "rating"))


def test_book_crossing(write):
    books = (
        '"ISBN";"Book-Title";"Book-Author";"Year-Of-Publication";"Publisher";"Image-URL-S"\n'
        '"034X";"The \\"Café\\"; a tale";"A. Writer";"0";NULL;"http://a.example"\n'
    )
    write("BX-Books.csv", books, "latin-1")
    write("BX-Users.csv", '"User-ID";"Location";"Age"\n"1";"oslo, norway";NULL\n"2";"x";"18"\n')
    ratings = '"User-ID";"ISBN";"Book-Rating"\n"1";"034X";"0"\n"2";"034X";"8"\n'
    data = load_dataset(write("BX-Book-Ratings.csv", ratings).parent)
    np.testing.assert_array_equal(data.codes().rating, [np.nan, 8])
    np.testing.assert_array_equal(data.users["age"], [np.nan, 18])
    assert table(data.items, "item", "title", "publisher") == [["034X", 'The "Café"; a tale', ""]]
    assert data.users["location"][0] == "oslo|norway"


@pytest.mark.parametrize(
    "columns", [None, ["user", "item", "rating"], ["User-ID", "ISBN", "score"]]
)
def test_book_crossing_without_headers_keeps_its_rules(write, columns):
    write("BX-Books.csv", '"034X";"The \\"Café\\"";"A. Writer";"0";NULL\n', "latin-1")
    write("BX-Users.csv", '"1";"oslo, norway";NULL\n')
    path = write("BX-Book-Ratings.csv", '"1";"034X";"0"\n"2";"034X";"8"\n')
    data = load_dataset(path.parent, columns=columns)
    assert (data.items["title"][0], data.users["location"][0]) == ('The "Café"', "oslo|norway")
    renamed = write("other/Ratings.csv", "User-ID,ISBN,Book-Rating\n1,034X,0\n2,034X,8\n")
    for found in (data, load_dataset(path, columns=columns), load_dataset(renamed)):
        np.testing.assert_array_equal(found.codes().rating, [np.nan, 8])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_a_formats_encoding_is_only_a_default(write, encoding):
    title, flags = "Léon “à” Zürich", "|0" * 19
    for folder, files in enumerate(
        [
            {"u.data": "1\t1\t3\t881250949", "u.item": f"1|{title}|||{flags}"},
            {"ratings.dat": "1::1::3::978300760", "movies.dat": f"1::{title}::", "users.dat": ""},
            {"BX-Book-Ratings.csv": "1;1;3", "BX-Books.csv": f"1;{title};A;0;B"},
            {"mv_1.txt": "1:\n1,3,2005-09-06", "movie_titles.txt": f"1,1994,{title}"},
        ]
    ):
        paths = [write(f"{folder}/{name}", text, encoding) for name, text in files.items()]
        assert load_dataset(paths[0].parent).items["title"].tolist() == [title]


def test_jester(write):
    first, second = ["2", "-7.82", *["99"] * 98, "0"], ["1", "99", "8,5", *["99"] * 98]
    write("jester-data-1.csv", ",".join(first))
    data = load_dataset(write("jester-data-2.csv", ";".join(second)).parent)
    expected = [["1", "1", -7.82], ["1", "100", 0], ["2", "2", 8.5]]
    assert table(data.to_pandas(), "user", "item", "rating") == expected
    assert len(data.items) == 100
    with pytest.raises(DataError, match=r"row 1.*'Jester' is not a number"):
        load_dataset(write("jester.csv", "Jester" + "," * 100 + "\n" + ",".join(first)))
    with pytest.raises(DataError, match=r"row 1, joke 2.*'x' is not a number"):
        load_dataset(write("jester.csv", ";".join(second).replace("8,5", "x")))


def test_netflix(write):
    write("movie_titles.csv", "1,2003,Café, Again\n2,NULL,Untitled\n", "latin-1")
    text = "1:\n14,3,2005-09-06\n82,5,2005-05-13\n2:\n14,4,2005-10-19\n"
    data = load_dataset(write("combined_data_1.txt", text).parent)
    expected = [["82", "1", 5], ["14", "1", 3], ["14", "2", 4]]
    assert table(data.to_pandas(), "user", "item", "rating") == expected
    assert data.items["title"].tolist() == ["Café, Again", "Untitled"]
    assert load_dataset(write("any.txt", text)).to_pandas().equals(data.to_pandas())
    with pytest.raises(DataError, match=r"any\.txt, row 5, column 'rating'"):
        load_dataset(write("any.txt", text.replace(",4,", ",-,")))


def test_adressa(write):
    article = {
        "id": "a1",
        "title": "Været",
        "keywords": "rain, wind",
        "category1": "news|local",
        "author": ["one", "two"],
        "publishtime": "2017-01-01T08:00:00.000Z",
        "profile": [
            {"item": item, "groups": [{"group": group, "weight": 0.5} for group in groups.split()]}
            for item, groups in (
                ("paper.example", "site"),
                ("coast", "concept location"),
                ("negative", "sentiment"),
                ("article", "pageclass"),
            )
        ],
    }
    day = [
        {"userId": "cx:1", "time": 1483260000, "os": "Android", "sessionStart": True},
        {"userId": "cx:1", "time": 1483260010, "id": "a1", "activeTime": 41, "city": "bodø"},
        {"userId": "cx:2", "time": 1483260020, "deviceType": "Mobile", **article},
    ]
    reduced = {"userId": "cx:1", "time": 1483350000, "documentId": "a0", "category": "sport"}
    write("20170101", "\n".join(map(json.dumps, day)))
    front = reduced | {"documentId": None}
    folder = write(
        "20170102", f"{json.dumps(reduced | {'title': None})}\n{json.dumps(front)}"
    ).parent
    data = load_dataset(folder)
    assert table(data.to_pandas(), "user", "item", "city", "device") == [
        ["cx:1", "a1", "bodø", ""],
        ["cx:2", "a1", "", "Mobile"],
        ["cx:1", "a0", "", ""],
    ]
    assert table(data.items, "item", "title", "keywords", "category", "author", "entities") == [
        ["a0", "", "", "sport", "", ""],
        ["a1", "Været", "rain|wind", "news|local", "one|two", "coast"],
    ]
    assert data.items["published"][1] == 1483257600
    assert data.max("active_time") == 41 and "active_time" not in data.schema.context
    assert load_dataset(folder, min_interactions=2).users["user"].tolist() == ["cx:1"]
    write("20170103", "\n" + json.dumps(reduced | {"time": "noon"}))
    with pytest.raises(DataError, match="20170103, row 2"):
        load_dataset(folder)


def test_mind(write):
    entities = json.dumps([{"Label": "Moon", "WikidataId": "Q405"}])
    write("news.tsv", f'N1\tnews\tspace\t"Unbalanced\t\thttps://a.example\t{entities}\t[]\n')
    behaviors = (
        "2\tU1\t11/9/2019 6:42:51 PM\tN8 N7\tN3-1\n"
        "1\tU1\t11/9/2019 6:00:00 AM\tN8 N7\tN1-0 N2-1\n"
        "3\tU2\t11/10/2019 12:00:00 AM\t\tN1-1\n"
    )
    data = load_dataset(write("behaviors.tsv", behaviors).parent)
    assert table(data.to_pandas(), "user", "item", "timestamp", "clicked") == [
        ["U1", "N8", 1573279199, True],
        ["U1", "N7", 1573279199, True],
        ["U1", "N1", 1573279200, False],
        ["U1", "N2", 1573279200, True],
        ["U1", "N3", 1573324971, True],
        ["U2", "N1", 1573344000, True],
    ]
    assert table(data.items, "title", "abstract", "entities")[0] == ['"Unbalanced', "", "Moon"]
    assert data.schema.context == {}
    with pytest.raises(DataError, match=r"row 1.*no labels"):
        load_dataset(write("behaviors.tsv", behaviors.replace("N3-1", "N3")))


OUTBRAIN = {
    "events": "display_id,uuid,document_id,timestamp,platform,geo_location\n"
    "1,aa,90,2002,\\N,US>SC>519\n",
    "clicks_train": "display_id,ad_id,clicked\n1,50,0\n1,51,1\n",
    "promoted_content": "ad_id,document_id,campaign_id,advertiser_id\n50,7,1,1\n51,8,1,1\n",
    "page_views": "uuid,document_id,timestamp,platform,geo_location,traffic_source\n"
    "bb,7,2,1,--,2\nbb,8,1002,2,GB,1\n",
    "documents_meta": "document_id,source_id,publisher_id,publish_time\n"
    "7,3,43,2016-06-05 00:00:00\n8,4,9,\n90,4,9,\n",
    "documents_topics": "document_id,topic_id,confidence_level\n7,11,0.1\n7,12,0.8\n",
}


def test_outbrain(write, tmp_path):
    for name, text in OUTBRAIN.items():
        write(f"{name}.csv", text)
    data = load_dataset(tmp_path)
    columns = "user", "item", "timestamp", "clicked", "platform", "country", "area"
    assert table(data.to_pandas(), *columns) == [
        ["bb", "7", 1465876800, True, "1", "", ""],
        ["bb", "8", 1465876801, True, "2", "GB", ""],
        ["aa", "7", 1465876802, False, "", "US", "519"],
        ["aa", "8", 1465876802, True, "", "US", "519"],
    ]
    assert table(data.items, "item", "publisher", "topics") == [
        ["7", "43", "12|11"],
        ["8", "9", ""],
    ]
    paper = load_dataset(tmp_path, publisher=43)
    assert table(paper.to_pandas(), "user", "item") == [["bb", "7"], ["aa", "7"]]
    assert load_dataset(tmp_path, publisher=43, min_interactions=1).users["user"].tolist() == ["bb"]
    write("clicks_train.csv", OUTBRAIN["clicks_train"] + "2,50,1\n")
    with pytest.raises(DataError, match=r"row 4.*not in events\.csv"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "sizes", "shuffled"),
    [
        ("ml-100k", (100_000, 943, 1682), False),
        ("ml-latest-small", (100_836, 610, 9742), True),
        ("movietweetings-100k", (100_000, 16_554, 10_506), True),
        ("online-retail", (397_924, 4339, 3665), False),
    ],
)
def test_real_files(real_data, name, sizes, shuffled):
    data = load_dataset(real_data / name)
    assert (len(data), len(data.users), len(data.items)) == sizes
    assert (np.diff(data.codes().timestamp) >= 0).all()
    assert ("shuffled" in data.contents.order) == shuffled
    assert data.schema.item["title"] == "text"
