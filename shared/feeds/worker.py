"""The process that `listing` starts. It takes one request and gives one answer, both as JSON."""

import faulthandler
import json
import sys
from contextlib import redirect_stdout, suppress
from typing import Any

from dares.shared.errors import DaresError
from dares.shared.feeds.feed import Feed
from dares.shared.feeds.listing import Article, Conditions, FeedListing

MAX_MEMORY = 2**30  # for reading


def read(feed: Feed, conditions: Conditions) -> FeedListing | None:
    from dares.shared.feeds.reading import listing_of

    with suppress(ImportError, ValueError):  # where the system has no such limit, or a lower one
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    return listing_of(feed, conditions)


def embed(feed: Feed, articles: list[Article]) -> list[str]:
    import pandas as pd

    from dares.shared.catalog.schema import TAG_SEPARATOR, Schema
    from dares.shared.data.embedding import with_embeddings

    texts = [
        (own.get("title", ""), own.get("summary", ""), TAG_SEPARATOR.join(own.get("tags", ())))
        for own in articles
    ]
    if not any(map(any, texts)):
        return [""] * len(articles)
    fields = Schema(item={"title": "text", "summary": "text", "tags": "tags"})
    table = pd.DataFrame(texts, columns=list(fields.item))
    return list(with_embeddings(table, fields, feed.embed)["embedding"])


def main() -> None:
    task, options, given, seconds = json.load(sys.stdin.buffer)
    faulthandler.dump_traceback_later(seconds + 5, exit=True)  # in case its parent is killed
    feed, answer, error = Feed(**options), None, None
    work: Any = {"read": read, "embed": embed}[task]
    try:
        with redirect_stdout(sys.stderr):
            answer = work(feed, given)
    except DaresError as foreseen:
        error = str(foreseen)
    except Exception as other:  # its text might quote the address
        error = f"cannot {task} {feed.name}: {type(other).__name__}"
    sys.stdout.write(json.dumps([answer, error]))


if __name__ == "__main__":
    main()
