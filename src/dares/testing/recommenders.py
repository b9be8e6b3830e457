"""What every recommender promises. docs/toolkit.md shows how to hold your own to it."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest

from dares.shared.data.dataset import Dataset
from dares.shared.data.splits import leave_k_out
from dares.shared.errors import DataError, NotFittedError, SettingsError, UnknownIdError
from dares.shared.evaluation.one_plus_k import one_plus_k
from dares.shared.evaluation.protocols import next_item
from dares.simulator.toolkit.recommender import Recommender

ODD_IDS = ["007", "7", "NA", "null", "-3499919498720038879"]
WARM = [*ODD_IDS, *(str(number) for number in range(240, 255))]
CATALOG = [*WARM, "cold"]
USERS = ["196", *ODD_IDS, *(f"u{number}" for number in range(34))]


def log() -> pd.DataFrame:
    """Forty synthetic users; one with a single click; one with every item; one repeated pair."""
    rng = np.random.default_rng(0)
    pairs = [(user, item) for user in USERS for item in rng.choice(WARM, 8, replace=False)]
    pairs += [pairs[0], ("once", "7"), *(("greedy", item) for item in WARM)]
    rows = pd.DataFrame(pairs, columns=["user", "item"])
    return rows.assign(rating=rng.integers(1, 6, len(rows)), timestamp=1_600_000_000 + rows.index)


@cache
def data() -> Dataset:
    """The log, and a catalogue with an item that nobody has clicked."""
    return Dataset.from_pandas(log(), items=pd.DataFrame({"item": CATALOG}))


def unseen_by(user: str) -> set[str]:
    rows = log()
    return set(CATALOG) - set(rows["item"][rows["user"] == user])


@cache
def tastes() -> Dataset:
    """80 users in 4 groups. Each walks round their own group's 15 items, and rates even ones 5."""
    rng, rows = np.random.default_rng(0), []
    for user in range(80):
        start = rng.integers(15)
        for step in range(10):
            item = user % 4 * 15 + (start + step) % 15
            rows.append((f"u{user}", f"i{item}", 2 if item % 2 else 5, step))
    return Dataset.from_pandas(pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"]))


class RecommenderContract:
    """Subclass it as `Test...`, and set `recommender`. `settings` are its keyword arguments."""

    recommender: ClassVar[type[Recommender]]
    settings: ClassVar[Mapping[str, Any]] = {}

    @classmethod
    def make(cls) -> Recommender:
        return cls.recommender(**cls.settings)

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls) -> Recommender:
        return cls.make().fit(data())

    def test_every_catalogue_item_gets_a_finite_score(self, model: Recommender) -> None:
        for user in ("196", "once", "greedy"):
            scores = model.predict(user, CATALOG)
            assert isinstance(scores, np.ndarray)
            assert scores.shape == (len(CATALOG),)
            assert np.isfinite(scores).all()

    def test_a_score_does_not_depend_on_the_other_items_asked_for(self, model: Recommender) -> None:
        scores = model.predict("196", CATALOG)
        np.testing.assert_allclose(
            model.predict("196", ["NA", "007", "NA"]), scores[[2, 0, 2]], 1e-5
        )
        assert model.predict("196", []).shape == (0,)

    def test_a_number_and_its_text_are_one_id(self, model: Recommender) -> None:
        expected = model.predict("196", ["242", "7"])
        np.testing.assert_array_equal(model.predict(196, [242, 7]), expected)
        np.testing.assert_array_equal(
            model.predict(np.int32(196), np.array([242.0, 7.0])), expected
        )
        assert model.recommend(196) == model.recommend("196")

    def test_odd_ids_stay_distinct_and_return_as_typed(self, model: Recommender) -> None:
        for user in ODD_IDS:
            assert sorted(item for item, _ in model.rank(user, ODD_IDS)) == sorted(ODD_IDS)

    def test_an_unknown_id_raises(self, model: Recommender) -> None:
        for call in (model.predict, model.rank):
            with pytest.raises(UnknownIdError, match="user '0196'"):
                call("0196", ["7"])
            with pytest.raises(UnknownIdError, match="item '07'"):
                call("196", ["7", "07"])
        with pytest.raises(UnknownIdError, match="user 'nobody'"):
            model.recommend("nobody")

    def test_an_unknown_id_is_skipped_on_request(self, model: Recommender) -> None:
        scores = model.predict("196", ["07", "7"], skip_unknown=True)
        np.testing.assert_array_equal(scores, [np.nan, *model.predict("196", ["7"])])
        assert np.isnan(model.predict("nobody", ["7"], skip_unknown=True)).all()
        assert model.rank("196", ["07", "7"], skip_unknown=True) == model.rank("196", ["7"])
        assert model.rank("nobody", ["7"], skip_unknown=True) == []
        assert model.recommend("nobody", skip_unknown=True) == []

    def test_one_id_is_not_taken_for_a_list_of_its_letters(self, model: Recommender) -> None:
        with pytest.raises(DataError, match="list of item ids"):
            model.predict("196", "77")

    def test_rank_takes_a_subset_with_repeats_or_one_item(self, model: Recommender) -> None:
        ranked = model.rank("196", ["242", "NA", 242, "cold", "NA"])
        assert sorted(entry.item for entry in ranked) == ["242", "NA", "cold"]
        assert [entry.score for entry in ranked] == sorted((e.score for e in ranked), reverse=True)
        assert model.rank("196", ["242", "NA", "cold"], n=2) == ranked[:2]
        ((item, score),) = model.rank("196", ["7"])
        assert item == "7"
        np.testing.assert_allclose(score, model.predict("196", ["7"])[0], 1e-6)

    def test_recommend_gives_the_best_unseen_items(self, model: Recommender) -> None:
        unseen = sorted(unseen_by("196"))
        shown = model.recommend("196", n=5)
        assert len({entry.item for entry in shown} & set(unseen)) == 5
        best = np.sort(model.predict("196", unseen))[::-1][:5]
        np.testing.assert_allclose([entry.score for entry in shown], best, 1e-5)
        np.testing.assert_allclose(
            model.predict("196", [entry.item for entry in shown]), best, 1e-5
        )

    def test_recommend_with_too_few_eligible_items_gives_them_all(self, model: Recommender) -> None:
        unseen = unseen_by("196")
        assert sorted(entry.item for entry in model.recommend("196", n=1000)) == sorted(unseen)
        assert [entry.item for entry in model.recommend("greedy")] == ["cold"]
        assert model.recommend("196", n=0) == []
        with pytest.raises(SettingsError, match="n must be"):
            model.recommend("196", n=-1)

    def test_recommend_can_include_seen_items_and_stop_at_a_score(self, model: Recommender) -> None:
        everything = model.recommend("196", n=1000, include_seen=True)
        assert sorted(entry.item for entry in everything) == sorted(CATALOG)
        shown = model.recommend("196", n=1000)
        good = [entry for entry in shown if entry.score >= shown[3].score]
        assert model.recommend("196", n=1000, min_score=shown[3].score) == good
        assert model.recommend("196", min_score=np.inf) == []
        with pytest.raises(SettingsError, match="min_score must be"):
            model.recommend("196", min_score=np.nan)

    def test_the_search_space_holds_only_what_the_constructor_takes(self) -> None:
        for name, values in self.recommender.search_space.items():
            assert isinstance(values, list) or 0 < values[0] < values[1], name
            for value in values:
                assert self.recommender(**{**self.settings, name: value}).settings()[name] == value

    def test_an_unfitted_model_says_so(self, tmp_path: Path) -> None:
        with pytest.raises(NotFittedError, match="call fit"):
            self.make().predict("196", ["7"])
        with pytest.raises(NotFittedError):
            self.make().recommend("196")
        with pytest.raises(NotFittedError):
            self.make().save(tmp_path)

    def test_fitting_again_forgets_the_first_data_and_repeats_exactly(
        self, model: Recommender
    ) -> None:
        again = self.make().fit(log()[log()["user"] != "u0"])
        assert "u0" not in again.users
        assert again.fit(data()) is again
        np.testing.assert_array_equal(again.predict("u0", CATALOG), model.predict("u0", CATALOG))

    def test_a_user_with_the_whole_catalogue_does_not_stall_training(self) -> None:
        assert self.make().fit(log()).recommend("greedy") == []

    def test_save_and_load_keep_scores_and_settings(
        self, model: Recommender, tmp_path: Path
    ) -> None:
        model.save(tmp_path / "model")
        loaded = type(model).load(tmp_path / "model")
        assert loaded.settings() == model.settings()
        assert loaded.recommend("NA", n=20) == model.recommend("NA", n=20)

    def test_protocols_see_the_same_scores_in_batches_as_through_predict(self) -> None:
        train, test = leave_k_out(tastes(), 1)
        model = self.make().fit(train)
        for protocol in (next_item, one_plus_k):
            slow = protocol(SimpleNamespace(predict=model.predict), train, test)
            assert protocol(model, train, test) == pytest.approx(slow, abs=0.02)
