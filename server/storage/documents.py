"""The queue's JSON documents that a server can do without: a damaged one is as good as new."""

import logging
from collections.abc import Callable

from pydantic import ValidationError

from dares.server.storage.queue import Commit, Queue
from dares.shared.io.parsing import Parsed

log = logging.getLogger(__name__)


def read_document(queue: Queue, name: str, kind: type[Parsed]) -> tuple[int, Parsed]:
    """With its revision."""
    revision, body = queue.read(name)
    try:
        return revision, kind.model_validate_json(body or b"{}")
    except ValidationError:
        log.warning("the stored %s document is damaged: beginning a new one", name)
        return revision, kind()


def amend_document(
    queue: Queue, name: str, kind: type[Parsed], change: Callable[[Parsed], Parsed]
) -> None:
    """`change` is called again if another process wrote first."""
    while True:
        revision, before = read_document(queue, name, kind)
        write = {name: (after := change(before)).model_dump_json().encode()}
        if after == before or queue.commit(Commit(name, revision, write)):
            return
