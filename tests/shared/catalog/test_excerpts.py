"""What is left of long values, and that ranking reads the same of them everywhere."""

import random

import numpy as np
import pytest
from rig.articles import Newsroom

from dares.shared.catalog.excerpts import excerpt, excerpted
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.schema import Schema

FIELDS = Schema(item={"title": "text", "body": "text", "tags": "tags", "topic": "category"})


def features(encoder, records):
    return [(rows.columns, rows.values, rows.offsets) for rows in encoder.items_and_words(records)]


@pytest.mark.parametrize(
    ("value", "left"),
    [
        ("eleven char " * 30, "eleven char " * 3 + "eleven char…"),
        ("abcd " * 9 + "abcde " * 60, "abcd " * 9 + "abcde…"),
        ("雨" * 301, "雨" * 50 + "…"),
        ("one tag|" * 50, "one tag|" * 5 + "one tag"),
        (["ten letter"] * 40, ["ten letter"] * 4),
        (["word " * 100, "second"], ["word " * 9 + "word…"]),
        ("/ " + "word " * 100, "/ " + "word " * 8 + "word…"),
    ],
)
def test_a_long_value_is_cut_at_a_words_end(value, left):
    assert excerpt(value) == left == excerpt(left)


def test_short_values_addresses_and_reserved_columns_stay_whole():
    record = {"item": "i " * 400, "link": "a b" * 200, "image": "https://example.com/" + "x" * 900}
    record |= {"summary": "word " * 60, "tags": ["a", "b"], "price": 1.5, "sold": True}
    assert excerpted(record) is record


@pytest.mark.parametrize("seed", range(3))
def test_devices_get_the_features_that_the_whole_records_have(seed):
    rng, newsroom = random.Random(seed), Newsroom(seed)

    def value():
        text = newsroom.text(rng.choice([20, 296, 300, 700, 5000]))
        return rng.choice([text, text.split(), text.replace(" ", "|"), text.replace(" ", "")])

    catalog = [{"item": str(n)} | {name: value() for name in FIELDS.item} for n in range(100)]
    encoder = Encoder.fit(FIELDS, catalog)
    sent = [encoder.trimmed(record) for record in catalog]
    assert Encoder.fit(FIELDS, sent) == encoder
    np.testing.assert_equal(features(encoder, sent), features(encoder, catalog))


def test_a_model_of_the_first_release_gets_the_words_that_it_reads_and_no_more():
    catalog = [record | {"notes": record["body"]} for record in Newsroom(body=5000).until(0, 50)]
    encoder = Encoder.fit(FIELDS, catalog).model_copy(update={"version": 1})
    sent = [encoder.trimmed(record) for record in catalog]
    np.testing.assert_equal(features(encoder, sent), features(encoder, catalog))
    assert {len(record["body"].split()) for record in sent} == {128}
    assert max(len(record["notes"]) for record in sent) <= 51
    assert len(encoder.trimmed({"body": "雨" * 5000})["body"]) == 1001
