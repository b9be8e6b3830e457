"""How a new server begins: from a catalogue file or a feed, from a finished run, or from both."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from dares.server.learning.learner import Learner
from dares.server.storage.recovery import FirstStart
from dares.shared.agents.agent import FLOORED_RULES
from dares.shared.agents.registry import agent_for
from dares.shared.catalog.features import Record
from dares.shared.catalog.schema import Schema
from dares.shared.errors import SettingsError
from dares.shared.feeds.merging import FIELDS
from dares.shared.io.parsing import parse
from dares.shared.protocol.catalog import check_entering
from dares.shared.protocol.model import Model
from dares.shared.settings import Settings, with_changes


class Pretrained(NamedTuple):
    model: Model
    settings: Settings
    catalog: list[Record]
    counted: str | None  # a field that the run added to its catalogue, and ranks badly without


def first_start(
    catalog: str | Callable[[], list[Record]] | None,
    run: Callable[[], Pretrained] | None,
    changes: Mapping[str, Any],
    declared: Mapping[str, Any],
    reading: Mapping[str, Any],
) -> FirstStart:
    """Nothing is read, or imported for reading, unless the server has no state yet.

    `catalog` is a path, or gives a feed's articles.
    """
    if run and declared:
        raise SettingsError("--field cannot change the fields that a run was trained with")
    trained = cache(lambda: run() if run else None)

    @cache
    def listed() -> tuple[list[Record], Schema]:
        past = trained()
        known = past.model.card.encoder.fields if past else _with_declared(Schema(), declared)
        if catalog is None:
            if past is None:
                raise SettingsError("the first start needs --catalog or --from-run")
            return past.catalog, known
        if isinstance(catalog, str):
            from dares.shared.data.loading import read_catalog

            records, fields = read_catalog(catalog, known, reading)
        else:  # the same fields for any feed: what this one lacks today, it may have tomorrow
            records, fields = catalog(), FIELDS
        records = list(map(check_entering, records))
        if past and (name := past.counted):
            counts = {record["item"]: record[name] for record in past.catalog}
            records = [{name: counts.get(record["item"], 0), **record} for record in records]
        return records, _with_declared(fields, declared)

    def learner(records: list[Record]) -> Learner:
        if (past := trained()) is None:
            return Learner.start(Settings.of(**changes), listed()[1], records)
        # The run lends its model and how to train it, but never weaker terms of privacy.
        config, card = past.settings, past.model.card
        inherited = card.options | config.optimizer.model_dump(exclude={"seed"})
        inherited |= config.episodes.model_dump(exclude={"passes"}) | {"agent": config.agent}
        if agent_for(card, config.agent).weakness(card.episodes):
            floored = (*FLOORED_RULES, *config.agent.privacy_floors)
            inherited = {name: value for name, value in inherited.items() if name not in floored}
        if config.batching.clip:
            inherited["clip"] = config.batching.clip
        started = Learner(Settings.of(**with_changes(inherited, changes)), card.encoder, card)
        started.agent.check_fits(past.model)
        started.adopt(past.model)
        return started.upgraded() if started.outdated else started

    return FirstStart(lambda: listed()[0], learner)


def _with_declared(fields: Schema, declared: Mapping[str, Any]) -> Schema:
    sides: dict[str, dict[str, Any]] = fields.model_dump()
    for key, kind in declared.items():
        side, _, name = key.partition(".")
        if side not in sides or not name:
            raise SettingsError(f"a field is item.NAME, user.NAME or context.NAME, not {key!r}")
        sides[side][name] = kind
    return parse(Schema, sides, "--field", SettingsError)
