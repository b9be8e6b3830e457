"""What a feed lists, read in a process of its own.

That process can be ended whatever it is doing: waiting for a server that drips its answer, or
parsing what was made to be slow. And a server lends it no time, and keeps none of its imports.
"""

import atexit
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from dares.shared.errors import DataError
from dares.shared.feeds.feed import MAX_SECONDS, Feed

EMBED_SECONDS = 3600
Article = dict[str, Any]
Conditions = dict[str, dict[str, str]]  # for each document, how to ask whether it has changed


class FeedListing(NamedTuple):
    articles: list[Article]
    notes: list[str]  # what was wrong with some entries
    conditions: Conditions


def read(feed: Feed, conditions: Conditions, seconds: float = MAX_SECONDS) -> FeedListing | None:
    """None if nothing has changed since the listing that gave `conditions`."""
    answer = _ask(feed, "read", conditions, seconds)
    return FeedListing(*answer) if answer else None


def read_whole(feed: Feed) -> FeedListing:
    return FeedListing(*_ask(feed, "read", {}, MAX_SECONDS))


def embedded(feed: Feed, articles: Sequence[Article]) -> list[Article]:
    """With vectors of their text, if the feed has a model for that."""
    if not (feed.embed and articles):
        return list(articles)
    vectors = _ask(feed, "embed", articles, EMBED_SECONDS)
    return [own | {"embedding": v} if v else own for own, v in zip(articles, vectors, strict=True)]


def _ask(feed: Feed, task: str, given: object, seconds: float) -> Any:
    command = [sys.executable, "-P", "-m", "dares.shared.feeds.worker"]
    request = json.dumps([task, asdict(feed), given, seconds]).encode()
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as worker:
        atexit.register(worker.kill)  # a server that stops does not wait for its poller
        try:
            output, _ = worker.communicate(request, seconds)
        except subprocess.TimeoutExpired:
            raise DataError(f"{feed.name} takes over {seconds:g} seconds to {task}") from None
        finally:
            worker.kill()
            atexit.unregister(worker.kill)
    if worker.returncode:
        raise DataError(f"the process to {task} {feed.name} ended with {worker.returncode}")
    answer, error = json.loads(output)
    if error:
        raise DataError(error)
    return answer
