"""The fields that an operator declares for items, users and contexts."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal["number", "category", "tags", "text"]
TAG_SEPARATOR = "|"

# Item columns with a fixed meaning, which are never features. Times are Unix seconds.
RESERVED_ITEM_COLUMNS = ("item", "published", "expires", "priority", "link")


class Schema(BaseModel):
    """Field names and their kinds. It holds no values, so it is safe to publish."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    item: dict[str, Kind] = {}
    user: dict[str, Kind] = {}
    context: dict[str, Kind] = {}
