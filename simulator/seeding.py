"""How a new server begins: from a catalogue file, from a finished run, or from both."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dares.server.learning.learner import Learner
from dares.server.storage.recovery import FirstStart
from dares.shared.agents.floors import FLOORED, weakness
from dares.shared.catalog.features import Record
from dares.shared.catalog.schema import Schema
from dares.shared.errors import SettingsError
from dares.shared.io.parsing import parse
from dares.shared.settings import Settings

if TYPE_CHECKING:
    from dares.simulator.model import Dares


def seed_from(
    catalog: str | None,
    run: Path | None,
    changes: Mapping[str, Any],
    declared: Mapping[str, Any],
    reading: Mapping[str, Any],
) -> FirstStart:
    """Nothing is read, or imported for reading, unless the server has no state yet."""
    if run and declared:
        raise SettingsError("--field cannot change the fields that a run was trained with")

    @cache
    def trained() -> "Dares | None":
        from dares.simulator.runs import load_run

        return load_run(run, changes.get("agent")) if run else None

    @cache
    def listed() -> tuple[list[Record], Schema]:
        model = trained()
        if catalog is None:
            if model is None:
                raise SettingsError("the first start needs --catalog or --from-run")
            return model.catalog, model.model.card.encoder.fields
        known = model.model.card.encoder.fields if model else _with_declared(Schema(), declared)
        from dares.shared.data.records import read_catalog

        records, fields = read_catalog(catalog, known, reading)
        return _with_click_counts(records, model), _with_declared(fields, declared)

    def learner(records: list[Record]) -> Learner:
        if (model := trained()) is None:
            return Learner.start(Settings.of(**changes), listed()[1], records)
        # The run lends its model and how to train it, but never weaker terms of privacy.
        config, card = model.config, model.model.card
        inherited = card.options | config.optimizer.model_dump()
        inherited |= config.episodes.model_dump(exclude={"passes"}) | {"agent": config.agent}
        if weakness(card.episodes, card.build_agent(config.agent)):
            inherited = {name: value for name, value in inherited.items() if name not in FLOORED}
        if config.batching.clip:
            inherited["clip"] = config.batching.clip
        started = Learner(Settings.of(**inherited | dict(changes)), card.encoder)
        model.model.check_fits(started.agent)
        started.adopt(model.model)
        started.follow(records)
        return started

    return FirstStart(lambda: listed()[0], learner)


def _with_declared(fields: Schema, declared: Mapping[str, Any]) -> Schema:
    sides: dict[str, dict[str, Any]] = fields.model_dump()
    for key, kind in declared.items():
        side, _, name = key.partition(".")
        if side not in sides or not name:
            raise SettingsError(f"a field is item.NAME, user.NAME or context.NAME, not {key!r}")
        sides[side][name] = kind
    return parse(Schema, sides, "--field", SettingsError)


def _with_click_counts(records: list[Record], model: "Dares | None") -> list[Record]:
    """A model that was trained with click counts ranks badly without them."""
    from dares.simulator.population import CLICK_COUNT

    if model is None or not model.config.simulation.click_counts:
        return records
    counts = {record["item"]: record[CLICK_COUNT] for record in model.catalog}
    return [{CLICK_COUNT: counts.get(record["item"], 0), **record} for record in records]
