"""The paper's filters, features and learning rates for its three data sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from dares.shared.catalog.schema import Schema
from dares.shared.data.dataset import Dataset
from dares.shared.data.loading import Source, load_dataset
from dares.shared.errors import DataError, SettingsError


@dataclass(frozen=True)
class Preset:
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the `paper` agent
    read: Mapping[str, Any] = field(default_factory=dict)
    fields: Sequence[str] | None = None  # the features to keep; None for all
    item_means: Sequence[str] = ()  # columns whose training mean becomes a feature of the item

    def load(self, source: Source, **options: Any) -> Dataset:
        data = load_dataset(source, **{**self.read, **options})
        if self.fields is None:
            return data
        schema = data.schema.model_dump()
        present = {name for kinds in schema.values() for name in kinds} | set(data.columns)
        if missing := {*self.fields, *self.item_means} - present:
            raise DataError(f"the preset needs the column {min(missing)}, which {data.name} lacks")
        kept = {
            role: {name: kind for name, kind in kinds.items() if name in self.fields}
            for role, kinds in schema.items()
        }
        return replace(data, contents=replace(data.contents, schema=Schema.model_validate(kept)))


PRESETS = {
    "paper": Preset({"preset": "paper"}),
    "ml-100k": Preset({"preset": "paper", "learning_rate": 5e-5}),
    "adressa": Preset(
        {"preset": "paper", "learning_rate": 1e-4},
        read={"min_interactions": 3},
        fields=("title", "keywords", "author", "device", "os", "region", "city"),
        item_means=("active_time",),
    ),
    "outbrain": Preset(
        {"preset": "paper", "learning_rate": 5e-5}, read={"publisher": 43, "min_interactions": 16}
    ),
}


def preset_named(name: str | None) -> Preset:
    if name is not None and name not in PRESETS:
        raise SettingsError(f"unknown preset {name!r}: use {', '.join(PRESETS)}")
    return PRESETS[name] if name else Preset()


def with_item_means(train: Dataset, columns: Sequence[str]) -> Dataset:
    """Add `mean_COLUMN` to the catalogue. Only these rows count, so no test row leaks."""
    if not columns:
        return train
    rows, items, schema = train.to_pandas(), train.items, train.schema
    kinds = dict(schema.item)
    for column in columns:
        means = pd.to_numeric(rows[column], errors="coerce").groupby(train.codes().item).mean()
        items[f"mean_{column}"] = means.reindex(range(len(items))).to_numpy(float)
        kinds[f"mean_{column}"] = "number"
    schema = schema.model_copy(update={"item": kinds})
    return replace(train, contents=replace(train.contents, items=items, schema=schema))
