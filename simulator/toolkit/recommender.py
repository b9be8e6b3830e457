"""The interface that every model follows, centralised or federated."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import wraps
from importlib import import_module
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from dares.shared.arrays import Ints
from dares.shared.checks import as_flag, at_least
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import load_dataset
from dares.shared.data.reading.ids import Id, Ids
from dares.shared.errors import DaresError, DataError, NotFittedError, ProtocolError, SettingsError
from dares.shared.evaluation.cases import one_score_each
from dares.shared.evaluation.histories import Histories, RatingScale, Reals
from dares.shared.sorting import top
from dares.simulator.toolkit import model_files

# The only modules that `load` imports. A saved model picks from this table by name.
BUILT_IN = {
    "Dares": "dares.simulator.model",
    "Random": "dares.simulator.toolkit.baselines",
    "Popularity": "dares.simulator.toolkit.baselines",
    "UserKNN": "dares.simulator.toolkit.knn",
    "ItemKNN": "dares.simulator.toolkit.knn",
    "EASE": "dares.simulator.toolkit.ease",
    "DMF": "dares.simulator.toolkit.dmf",
    "CDAE": "dares.simulator.toolkit.cdae",
    "Caser": "dares.simulator.toolkit.caser",
    "SASRec": "dares.simulator.toolkit.sasrec",
}

# From a constructor argument to a list of choices, or to the ends of a logarithmic range, which
# holds whole numbers if both ends are ints.
SearchSpace = Mapping[str, list[Any] | tuple[float, float]]


class Scored(NamedTuple):
    item: str
    score: float


class _Known(NamedTuple):
    users: Ids
    items: Ids
    histories: Histories


class Recommender:
    """A model defines `predict`, or the faster `score_users`, and learns in `_fit`.

    Constructor arguments are kept in attributes of the same names, so that `save` finds them.
    """

    search_space: ClassVar[SearchSpace] = {}  # what tuning varies

    # For a saved model that is older than an argument: the value that it was trained with.
    _former_settings: ClassVar[Mapping[str, Any]] = {}
    _known: _Known | None = None

    def __init_subclass__(cls) -> None:
        if "predict" in vars(cls):
            cls.predict = _with_checked_ids(vars(cls)["predict"])  # type: ignore[method-assign]

    def fit(self, data: Any) -> Self:
        """Learn afresh from a `Dataset`, or from anything that `load_dataset` takes."""
        dataset = self._read(data)
        try:
            self._fit(dataset)
        except Exception:
            self._known = None  # or old weights would answer for new ids
            raise
        return self

    def predict(self, user: Id, items: Iterable[Id], *, skip_unknown: bool = False) -> Reals:
        """One score per item, in the order given. An unknown id raises, or if skipped gives NaN."""

        def score(row: int, columns: Ints) -> ArrayLike:
            return self.score_users(np.array([row]))[:, columns].ravel()

        return self._score_known(score, user, items, skip_unknown)

    def rank(
        self, user: Id, items: Iterable[Id], n: int | None = None, *, skip_unknown: bool = False
    ) -> list[Scored]:
        """The given items, each once, best first, seen or not. Ties keep the order given."""
        row, columns = self._locate(user, items, skip_unknown)
        distinct = np.array(list(dict.fromkeys(columns[columns >= 0].tolist())), np.int64)
        return self._best(row, distinct, len(distinct) if n is None else n)

    def recommend(
        self,
        user: Id,
        n: int = 10,
        *,
        include_seen: bool = False,
        min_score: float = -math.inf,
        skip_unknown: bool = False,
    ) -> list[Scored]:
        """Up to n best items that score `min_score` or more, by default none already clicked."""
        include_seen = as_flag("include_seen", include_seen)
        if not isinstance(min_score, Real) or math.isnan(min_score):
            raise SettingsError(f"min_score must be a number, not {min_score!r}")
        row, _ = self._locate(user, [], skip_unknown)
        eligible = np.full(len(self.items), row >= 0)
        if row >= 0:
            eligible[self.histories[row]] = include_seen
            eligible[self._ruled_out(row)] = False
        return [s for s in self._best(row, np.flatnonzero(eligible), n) if s.score >= min_score]

    def save(self, path: str | PathLike[str]) -> None:
        """Write a folder that holds all that scoring needs, users' histories included."""
        kind, known = type(self), self._fitted()
        model_files.write(
            Path(path),
            {
                "class": {"name": kind.__name__, "built_in": kind.__module__ in BUILT_IN.values()},
                "settings": self.settings(),
                "state": self._state(),
                "histories": {f.name: getattr(known.histories, f.name) for f in fields(Histories)},
                "ids": {"users": known.users.ids, "items": known.items.ids},
            },
        )

    @classmethod
    def load(cls, path: str | PathLike[str], **settings: Any) -> Self:
        """Read a saved model. Your own class loads itself; `settings` replace the saved ones."""
        saved = model_files.read(Path(path))
        try:
            name, kind = saved["class"]["name"], cls
            if saved["class"]["built_in"] and name in BUILT_IN:
                kind = getattr(import_module(BUILT_IN[name]), name)
            if kind.__name__ != name or not issubclass(kind, cls):
                raise SettingsError(f"{path} holds a {name}: load it with {name}.load")
            former = {k: v for k, v in kind._former_settings.items() if k in kind.argument_names()}
            model = kind(**former | saved["settings"] | settings)
            users, items = Ids("user", saved["ids"]["users"]), Ids("item", saved["ids"]["items"])
            model._known = _Known(users, items, Histories(**saved["histories"]))
            model.histories.matrix().check_format()
            model._restore(saved["state"])
        except DaresError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise ProtocolError(f"the model in {path} does not fit its class: {error}") from error
        return model

    @property
    def users(self) -> Ids:
        return self._fitted().users

    @property
    def items(self) -> Ids:
        """The catalogue, with the items that nobody has clicked."""
        return self._fitted().items

    @property
    def histories(self) -> Histories:
        """Each user's training clicks, by position in `users` and `items`."""
        return self._fitted().histories

    @property
    def rating_scale(self) -> RatingScale:
        """Maps the training ratings onto 0 to 1, and back."""
        return RatingScale.of(self.histories)

    @property
    def scores_in_batches(self) -> bool:
        """Whether `score_users` gives this model's scores: not once `predict` is overridden."""
        return type(self).predict is Recommender.predict

    def score_users(self, users: Ints) -> Reals:
        """[users, catalogue] scores for a batch of user positions."""
        raise NotImplementedError(f"{type(self).__name__} must define predict or score_users")

    @classmethod
    def argument_names(cls) -> list[str]:
        """Those of the constructor, and of the constructors that it passes `**` on to."""
        names: list[str] = []
        for kind in cls.__mro__[:-1]:
            if "__init__" in vars(kind):
                _, *arguments = inspect.signature(vars(kind)["__init__"]).parameters.values()
                names += [
                    a.name for a in arguments if a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)
                ]
                if not any(a.kind is a.VAR_KEYWORD for a in arguments):
                    break
        return names

    def settings(self) -> dict[str, Any]:
        """The keyword arguments that rebuild this model."""
        names = self.argument_names()
        for name in names:
            if not hasattr(self, name):
                raise SettingsError(
                    f"{type(self).__name__} must keep its argument {name!r} in self.{name}, so "
                    "that it can be saved"
                )
        return {name: getattr(self, name) for name in names}

    def _fit(self, data: Dataset) -> None:
        """Learn. `users`, `items` and `histories` are ready."""

    def _ruled_out(self, user: int) -> Ints:
        """Item positions that `recommend` must leave out, beyond the user's own clicks."""
        return np.empty(0, np.int64)

    def _state(self) -> dict[str, Any]:
        """What `save` keeps: arrays, sparse matrices and JSON values; by default, attributes."""
        kept_elsewhere = {"_known", *self.settings()}
        return {name: value for name, value in vars(self).items() if name not in kept_elsewhere}

    def _restore(self, state: dict[str, Any]) -> None:
        """Take back what `_state` gave."""
        vars(self).update(state)

    def _read(self, data: Any) -> Dataset:
        """Take ids and histories from the data."""
        dataset = load_dataset(data)
        histories = Histories.from_dataset(dataset)
        if not len(histories.items):
            raise DataError("the training data has no clicks to learn from")
        users, items = Ids("user", dataset.users["user"]), Ids("item", dataset.items["item"])
        self._known = _Known(users, items, histories)
        return dataset

    def _fitted(self) -> _Known:
        if self._known is None:
            raise NotFittedError(f"this {type(self).__name__} has no data yet: call fit first")
        return self._known

    def _locate(self, user: Id, items: Iterable[Id], skip_unknown: bool) -> tuple[int, Ints]:
        """Positions, with -1 for what is skipped; an unknown user skips every item."""
        row = int(self.users.positions([user], skip_unknown=skip_unknown)[0])
        columns = self.items.positions(items, skip_unknown=skip_unknown)
        return row, columns if row >= 0 else np.full_like(columns, -1)

    def _score_known(
        self,
        score: Callable[[int, Ints], ArrayLike],
        user: Id,
        items: Iterable[Id],
        skip_unknown: bool,
    ) -> Reals:
        row, columns = self._locate(user, items, skip_unknown)
        scores, known = np.full(len(columns), np.nan), columns >= 0
        if known.any():
            scores[known] = one_score_each(score(row, columns[known]), int(known.sum()))
        return scores

    def _best(self, row: int, columns: Ints, n: int) -> list[Scored]:
        at_least("n", n, 0)
        if not len(columns):
            return []
        if self.scores_in_batches:
            scores = self.score_users(np.array([row]))[0, columns]
        else:
            scores = self.predict(self.users[row], self.items.at(columns))
        scored = ~np.isnan(scores)  # NaN is how a model says that it has no opinion
        columns, scores = columns[scored], scores[scored]
        best = top(scores, n)
        return list(map(Scored, self.items.at(columns[best]), scores[best].tolist()))


def _with_checked_ids(predict: Callable[..., ArrayLike]) -> Callable[..., Reals]:
    """Let a subclass's `predict(user, items)` meet only known ids, as text."""

    @wraps(predict)
    def checked(
        self: Recommender, user: Id, items: Iterable[Id], *, skip_unknown: bool = False
    ) -> Reals:
        def score(row: int, columns: Ints) -> ArrayLike:
            return predict(self, self.users[row], self.items.at(columns))

        return self._score_known(score, user, items, skip_unknown)

    return checked
