"""What `Client.recommend` gives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, cast

ReasonKind = Literal["pinned", "exploring", "read", "boosted", "trending", "new", "general"]


class Fallback(NamedTuple):
    reason: str
    ranking: str  # what was used instead


NO_CATALOG = Fallback("no catalogue yet", "nothing")
NO_MODEL = Fallback("no model yet", "the operator's priority, then the newest items")
NO_HISTORY = Fallback("no history yet", "what the model expects of a new person")
ONLY_CONTENT = Fallback("no model yet", "the items that are most alike in content")
NO_COUNTS = Fallback("no clicks counted yet", "the newest items")
UNKNOWN_ITEM = Fallback("the device does not hold that item", "the usual list")


class Reason(NamedTuple):
    """Why an item is on a list."""

    kind: ReasonKind
    item: str | None = None  # for "read": the one that counted most
    title: str | None = None  # of that item


@dataclass(frozen=True)
class Recommendation:
    item: str
    score: float  # the logit of *recommend*, with boosts and skips; 0 if no model ranked it
    probability: float  # that this call would show this item
    explored: bool  # drawn at random, not for its score
    fields: Mapping[str, Any]  # all of the item's catalogue fields. They are text, not markup
    fallback: Fallback | None

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes the reason along, and not the model and the history that it came from."""
        return vars(self) | {"reason": self.reason, "_explain": None}

    def explained_by(self, explain: Callable[[str], Reason]) -> Self:
        vars(self)["_explain"] = explain  # no field, so that `asdict` gives only data
        return self

    @cached_property
    def reason(self) -> Reason:
        """Worked out when first asked for, since that costs more than the list."""
        return cast(Reason, vars(self)["_explain"](self.item))

    @property
    def title(self) -> str:
        return str(self.fields.get("title", self.item))

    @property
    def link(self) -> str | None:
        """The item's address, unless following it would run a script."""
        link = str(self.fields.get("link", ""))
        return link if link.lower().startswith(("https://", "http://", "/")) else None


class Recommendations(list[Recommendation]):
    """A list, best first. `fallback` says when, and to what, ranking fell back."""

    def __init__(self, shown: Iterable[Recommendation], fallback: Fallback | None) -> None:
        super().__init__(shown)
        self.fallback = fallback
