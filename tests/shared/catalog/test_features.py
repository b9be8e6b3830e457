import numpy as np
import pytest

from dares.shared.catalog.features import Encoder
from dares.shared.catalog.schema import Schema
from dares.shared.errors import DataError

FIELDS = Schema(
    item={"title": "text", "tags": "tags", "price": "number"},
    user={"age": "number", "town": "category"},
)
CATALOG = [{"title": f"the {word}", "price": n} for n, word in enumerate(["cat", "dog", "owl"])]
ENCODER = Encoder.fit(FIELDS, CATALOG)


def features(records):
    return ENCODER.items_and_words(records)[0].dense()


def test_a_rare_word_weighs_more_than_a_common_one():
    both, common, rare = features([{"title": t} for t in ("The CAT", "the", "cat")])
    assert np.linalg.norm(both) == pytest.approx(1)
    assert both @ rare > both @ common > 0


def test_unseen_words_and_missing_fields_keep_the_width():
    rows = features([{"title": "Überraschung 新闻", "tags": "x|y"}, {}])
    assert rows.shape == (2, ENCODER.item_width)
    assert rows[0].any()
    assert not rows[1].any()


def test_spellings_of_one_value_agree():
    tags = features([{"tags": "A|b"}, {"tags": ["b", "a"]}, {"tags": " a | b |"}])
    ages = ENCODER.users([{"age": 34, "town": 7}, {"age": "34", "town": 7.0}]).dense()
    assert (tags == tags[0]).all()
    assert (ages == ages[0]).all()


def test_a_number_field_refuses_text():
    with pytest.raises(DataError, match="'age' takes a finite number"):
        ENCODER.users([{"age": "old"}])
