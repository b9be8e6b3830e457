"""The fields that an operator declares for items, users and contexts."""

from typing import Literal

from pydantic import Field

from dares.shared.io.parsing import Checked

Kind = Literal["number", "category", "tags", "text"]
TAG_SEPARATOR = "|"

# Item columns with a fixed meaning, which are never features. Times are Unix seconds.
MARKS = ("pinned", "blocked")  # an editor's: true or false
RESERVED_ITEM_COLUMNS = ("item", "published", "expires", "priority", "link", "embedding", *MARKS)


class Schema(Checked):
    """Field names and their kinds. It holds no values, so it is safe to publish."""

    item: dict[str, Kind] = Field(default={})
    user: dict[str, Kind] = Field(default={})
    context: dict[str, Kind] = Field(default={})
