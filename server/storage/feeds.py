"""How polling goes, in the queue's documents, so that every process answers and polls alike."""

from collections.abc import Sequence

from pydantic import BaseModel

from dares.server.storage.documents import read_document
from dares.server.storage.queue import Queue
from dares.shared.protocol.status import FeedStatus

POLLING, SEEN = "polling", "polling/seen"
ALERT_SECONDS = 15 * 60


class Polling(BaseModel):
    status: FeedStatus | None = None
    mark: str = ""  # of the feed
    manner: str = ""  # what else `conditions` hold for: the options, and the catalogue's origin
    conditions: dict[str, dict[str, str]] = {}
    busy_until: float = 0.0  # a process is polling, unless it has died


class SeenArticles(BaseModel):
    origin: str = ""  # of the catalogue that got them
    digests: dict[str, str] = {}  # of each article by its id, the latest listed last


def feed_states(queue: Queue) -> list[FeedStatus]:
    status = read_document(queue, POLLING, Polling)[1].status
    return [status] if status else []


def feed_alert(states: Sequence[FeedStatus], now: float) -> str | None:
    """The join key sees it, so it names neither the feed nor the cause."""
    for state in states:
        if state.error and state.read_at is None:
            return "the feed has never been read, so no new articles arrive"
        if state.error and state.read_at and now - state.read_at >= ALERT_SECONDS:
            minutes = int(now - state.read_at) // 60
            return f"the feed has not been read for {minutes:,} minutes, so no new articles arrive"
    return None
