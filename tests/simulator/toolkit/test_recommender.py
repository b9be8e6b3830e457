import json
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from dares.shared.errors import (
    DataError,
    NotFittedError,
    ProtocolError,
    SettingsError,
    UnknownIdError,
)
from dares.shared.evaluation.protocols import next_item
from dares.simulator.toolkit.baselines import Popularity, Random
from dares.simulator.toolkit.knn import UserKNN
from dares.simulator.toolkit.recommender import Recommender

LOG = pd.DataFrame({"user": list("aaabbc"), "item": list("xxyxzx")})


class Remembering(Popularity):
    def __init__(self, bonus=1.0):
        self.bonus = bonus

    def _fit(self, data):
        super()._fit(data)
        self.strided = np.arange(12).reshape(3, 4).T[::2]
        self.sparse = scipy.sparse.eye_array(3)
        self.notes = {"sizes": [1, np.int64(2)]}


def test_popularity_counts_users_not_rows():
    assert Popularity().fit(LOG).predict("a", ["x", "y", "z"]).tolist() == [3, 1, 1]


def test_a_non_click_is_neither_popular_nor_seen():
    model = Popularity().fit(LOG.assign(clicked=[1, 1, 0, 1, 1, 1]))
    assert model.recommend("a") == [("z", 1), ("y", 0)]
    with pytest.raises(DataError, match="no clicks"):
        Popularity().fit(LOG.assign(clicked=0))


def test_random_differs_by_seed_and_by_user():
    first, second = (Random(seed=seed).fit(LOG) for seed in (0, 1))
    assert len({m.predict(user, ["x"])[0] for m in (first, second) for user in "ab"}) == 4


def test_a_subclass_can_rule_out_items():
    class NoY(Popularity):
        def _ruled_out(self, user):
            return self.items.positions(["y"])

    assert NoY().fit(LOG).recommend("c") == [("z", 1)]


def test_an_overridden_predict_is_used_everywhere(split):
    class Contrary(UserKNN):
        def predict(self, user, items):
            return -super().predict(user, items)

    plain, contrary = UserKNN().fit(split.train), Contrary().fit(split.train)
    assert contrary.recommend("u0", 1)[0].score == 0 < plain.recommend("u0", 1)[0].score
    assert next_item(contrary, *split)["hr10_full"] == 0 < next_item(plain, *split)["hr10_full"]


def test_a_failed_fit_leaves_no_half_model(tastes):
    model = UserKNN(similarity="pearson").fit(tastes)
    with pytest.raises(DataError, match="needs ratings"):
        model.fit(LOG)
    with pytest.raises(NotFittedError):
        model.predict("a", ["x"])


def test_a_subclass_saves_its_arguments_and_attributes(tmp_path):
    model = Remembering(bonus=2.5).fit(LOG)
    model.save(tmp_path)
    loaded = Remembering.load(tmp_path)
    assert (loaded.bonus, loaded.notes) == (2.5, {"sizes": [1, 2]})
    np.testing.assert_array_equal(loaded.strided, model.strided)
    np.testing.assert_array_equal(loaded.sparse.toarray(), np.eye(3))
    assert Remembering.load(tmp_path, bonus=0).bonus == 0


def test_arguments_passed_on_to_a_parent_are_saved():
    class Child(Remembering):
        def __init__(self, extra=0, **rest):
            super().__init__(**rest)
            self.extra = extra

    assert Child(extra=3, bonus=4).settings() == {"extra": 3, "bonus": 4}


@pytest.mark.parametrize("value", [{1: 2}, {"a"}, len, np.array(["text"])])
def test_what_would_not_come_back_the_same_is_refused(tmp_path, value):
    @dataclass
    class Holder(Recommender):
        thing: object

    with pytest.raises(SettingsError, match="cannot save 'thing'"):
        Holder(value).fit(LOG).save(tmp_path)


def test_load_builds_only_a_built_in_or_the_class_it_is_called_on(tmp_path):
    Remembering().fit(LOG).save(tmp_path / "own")
    Popularity().fit(LOG).save(tmp_path / "built-in")
    with pytest.raises(SettingsError, match=r"Remembering\.load"):
        Recommender.load(tmp_path / "own")
    with pytest.raises(SettingsError, match=r"Popularity\.load"):
        UserKNN.load(tmp_path / "built-in")

    description = tmp_path / "built-in" / "model.json"
    description.write_text(description.read_text().replace("Popularity", "tabnanny.NannyNag"))
    with pytest.raises(SettingsError):
        Recommender.load(tmp_path / "built-in")
    assert "tabnanny" not in sys.modules


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.json", lambda text: text[:40], "cannot read the model"),
        ("model.json", lambda text: b"[]", "cannot read the model"),
        ("model.json", lambda text: text.replace(b'"format": 1', b'"format": 2'), "format 2"),
        ("model.json", lambda text: text.replace(b'"similarity"', b'"other"'), "does not fit"),
        ("arrays.safetensors", lambda blob: blob[:-1] + bytes([blob[-1] ^ 1]), "damaged"),
    ],
)
def test_a_damaged_model_is_named(tmp_path, name, damage, message):
    UserKNN().fit(LOG).save(tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["format"] == 1
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(ProtocolError, match=message):
        Recommender.load(tmp_path)


def test_a_wrong_path_is_named(tmp_path):
    with pytest.raises(DataError, match="no saved model"):
        Recommender.load(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match="cannot save"):
        Popularity().fit(LOG).save(tmp_path / "file")


def test_a_model_of_other_data_cannot_be_evaluated(split):
    with pytest.raises(UnknownIdError, match="fit it on the training set"):
        next_item(Popularity().fit(LOG), *split)
