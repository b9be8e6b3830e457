"""How polling goes, in the queue's documents, so that every process answers alike."""

from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from dares.server.storage.queue import Queue
from dares.shared.protocol.status import FeedStatus

POLLING = "polling"
ALERT_SECONDS = 15 * 60


class Polling(BaseModel):
    status: FeedStatus | None = None


def feed_states(queue: Queue) -> list[FeedStatus]:
    try:
        status = Polling.model_validate_json(queue.read(POLLING).body).status
    except ValidationError:
        return []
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
