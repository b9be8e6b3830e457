"""The three documents that the learner publishes, always in one commit."""

from collections.abc import Mapping

from pydantic import BaseModel

from dares.server.checkpoint import Checkpoint
from dares.server.learner import Learner
from dares.server.queue import Commit
from dares.shared.terms import Terms
from dares.shared.update import Receipt

HEAD, MODEL, CHECKPOINT = "head", "model", "checkpoint"


class Situation(BaseModel):
    """What the learner knows besides its model."""

    need: int = 0
    keyholder_trouble: str | None = None
    epsilon_spent: float | None = None
    notices: list[str] = []


class Head(BaseModel):
    """The small document that every API process follows. Its revision fences the learner."""

    version: int
    step: int
    terms: Terms
    max_staleness: int
    staleness: float
    arms: dict[str, dict[str, int]]
    situation: Situation


def publication(
    learner: Learner,
    situation: Situation,
    revision: int,
    settle: Mapping[str, Receipt],
    *,
    new_model: bool,
) -> Commit:
    head = Head(
        version=learner.version,
        step=learner.step,
        terms=learner.terms,
        max_staleness=learner.settings.batching.max_staleness,
        staleness=learner.staleness,
        arms=learner.totals(),
        situation=situation,
    )
    write = {HEAD: head.model_dump_json().encode()}
    if new_model:
        write |= {MODEL: learner.model().to_bytes(), CHECKPOINT: Checkpoint.of(learner).to_bytes()}
    return Commit(HEAD, revision, write, settle=settle)
