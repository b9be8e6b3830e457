"""The thread that reads a feed each period, and merges it into the catalogue."""

import json
import logging
import threading
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from dares.server.storage.catalog import CatalogLog
from dares.server.storage.documents import read_document
from dares.server.storage.feeds import POLLING, SEEN, Polling, SeenArticles
from dares.server.storage.head import MODEL
from dares.server.storage.queue import Commit, Queue
from dares.shared.catalog.features import Record
from dares.shared.errors import DataError, ServiceError
from dares.shared.feeds.feed import Feed, is_feed
from dares.shared.feeds.listing import Article, FeedListing, embedded, read, read_whole
from dares.shared.feeds.merging import merged
from dares.shared.io.faults import log_once
from dares.shared.protocol.model import read_header
from dares.shared.protocol.status import FeedStatus

LOOK_SECONDS = 1.0  # between looks at whether a poll is due
CLAIM_SECONDS = 10.0  # without a sign of life, until another process takes a poll over
REMEMBERED = 10_000  # articles that the feed no longer lists, in case it does again
log = logging.getLogger(__name__)


class Subscription:
    """What a server was given as `--catalog`, which may or may not be a feed."""

    def __init__(self, feed: Feed, period: float) -> None:
        self.feed, self.period = feed, period
        self.first: FeedListing | None = None  # a first start's, which serves as its first poll too

    def first_items(self) -> list[Record]:
        listing = read_whole(self.feed)
        if not listing.articles:
            raise DataError(f"{self.feed.name} lists no articles, and a first start needs some")
        self.first = listing
        return merged(self.feed, embedded(self.feed, listing.articles), (), {}, time.time()).items


class Poller:
    """Every server process runs one. Whichever first claims a period polls in it."""

    def __init__(self, queue: Queue, catalog: CatalogLog, subscription: Subscription) -> None:
        self._queue, self._catalog, self._subscription = queue, catalog, subscription
        self._feed = subscription.feed
        self._stopping = threading.Event()
        self._revision = 0  # of the claim that this process holds
        self._notes: list[str] = []

    def run(self) -> None:
        while not self._stopping.is_set():
            with suppress(ServiceError):  # the storage is away, which the trainer reports
                self.work(time.time())
            self._stopping.wait(min(LOOK_SECONDS, self._subscription.period / 4))

    def stop(self) -> None:
        self._stopping.set()

    def work(self, now: float) -> bool:
        """Poll if that is due, and no other process has begun to. True if this one did."""
        self._revision, state = read_document(self._queue, POLLING, Polling)
        first, self._subscription.first = self._subscription.first, None
        if state.status is None or state.mark != self._feed.mark:
            state = Polling(status=FeedStatus(source=self._feed.name), mark=self._feed.mark)
        assert state.status
        # Either way round, so that a clock that was set back does not put off all polls.
        recent = abs(now - (state.status.checked_at or 0)) < self._subscription.period
        if recent or 0 < state.busy_until - now <= 2 * CLAIM_SECONDS or not self._claim(state, now):
            return False
        done = threading.Event()
        holding = threading.Thread(target=self._hold, args=(state, done), daemon=True)
        holding.start()
        after, seen = self._attempt(state, state.status, first, now)
        done.set()
        holding.join()
        if not self._stopping.is_set():  # or its error might be that of being stopped
            _store(self._queue, after, self._revision, seen)
        return True

    def _claim(self, state: Polling, now: float) -> bool:
        claimed = state.model_copy(update={"busy_until": now + CLAIM_SECONDS})
        won = _store(self._queue, claimed, self._revision)
        self._revision += won
        return won

    def _hold(self, state: Polling, done: threading.Event) -> None:
        """Renew the claim for as long as a slow poll takes."""
        with suppress(ServiceError):
            while not done.wait(CLAIM_SECONDS / 4) and self._claim(state, time.time()):
                pass

    def _attempt(
        self, state: Polling, before: FeedStatus, first: FeedListing | None, now: float
    ) -> tuple[Polling, SeenArticles | None]:
        feed, status, seen = self._feed, before.model_copy(update={"checked_at": now}), None
        after = state.model_copy(update={"status": status, "busy_until": 0.0})
        try:
            self._catalog.refresh()
            origin = self._catalog.origin
            manner = f"{origin} {feed.keep_days} {feed.embed}"
            if listing := first or read(feed, state.conditions if manner == state.manner else {}):
                seen, changed = self._merge(listing, origin, stored=first is not None)
                after.manner, after.conditions = manner, listing.conditions
                status.items = len(listing.articles)
                status.changed_at = now if changed or first else status.changed_at
            status.read_at, status.error = now, None
        except Exception as error:  # the thread must outlive any fault
            if not self._stopping.is_set():
                status.error = log_once(log, "the catalogue stays as it is", error, before.error)
        if before.error and not status.error:
            log.info("%s works again", feed.name)
        return after, seen

    def _merge(
        self, listing: FeedListing, origin: str, *, stored: bool
    ) -> tuple[SeenArticles | None, bool]:
        """An article is written only if the feed has changed it, and is added only once.

        So an editor's corrections last, and what was retired stays out.
        """
        feed, seen = self._feed, read_document(self._queue, SEEN, SeenArticles)[1]
        earlier = seen.digests if seen.origin == origin else {}  # a restore makes another
        digests = {article["item"]: _digest(article, feed) for article in listing.articles}
        fresh = [a for a in listing.articles if earlier.get(a["item"]) != digests[a["item"]]]
        if stored:  # by a first start, which may have been another process's
            present = {record["item"] for record in self._catalog.records()}
            fresh = [article for article in fresh if article["item"] not in present]
        fresh = embedded(feed, fresh)
        self._catalog.refresh()
        catalog = {record["item"]: record for record in self._catalog.records()}
        wanted = [own for own in fresh if own["item"] in catalog or own["item"] not in earlier]
        items, retired = merged(feed, wanted, digests, catalog, time.time())
        if items or retired:
            fields = read_header(self._queue.read(MODEL).body).card.encoder.fields
            done = self._catalog.edit(items, retired, fields)
            counts = done.added, done.changed, done.retired
            log.info("%s: %d added, %d changed, %d retired", feed.name, *counts)
        for note in listing.notes if listing.notes != self._notes else ():
            log.warning("%s: %s", feed.name, note)
        self._notes = listing.notes
        remembered = _unlisted(earlier, {*digests, *retired}) | digests
        after = SeenArticles(origin=origin, digests=remembered)
        return None if after == seen else after, bool(items or retired)


@contextmanager
def polling(queue: Queue, catalog: CatalogLog, subscription: Subscription | None) -> Iterator[None]:
    """Without a feed, the status of an earlier one is dropped."""
    revision, state = read_document(queue, POLLING, Polling)
    if subscription is None or not _is_polled(subscription.feed, state):
        if state.status:
            _store(queue, Polling(), revision)
        yield
        return
    poller = Poller(queue, catalog, subscription)
    if subscription.first:  # before an editor can retire an article that is not yet remembered
        poller.work(time.time())
    threading.Thread(target=poller.run, name="poller", daemon=True).start()
    try:
        yield
    finally:
        poller.stop()


def _is_polled(feed: Feed, state: Polling) -> bool:
    """A file that was a feed may be missing just now."""
    return is_feed(feed.source) or (feed.mark == state.mark and not Path(feed.source).exists())


def _store(queue: Queue, state: Polling, revision: int, seen: SeenArticles | None = None) -> bool:
    documents = {POLLING: state, SEEN: seen}
    write = {name: own.model_dump_json().encode() for name, own in documents.items() if own}
    return queue.commit(Commit(POLLING, revision, write))


def _digest(article: Article, feed: Feed) -> str:
    fields = {name: value for name, value in article.items() if name != "updated"}
    return f"{zlib.crc32(json.dumps([fields, feed.embed]).encode()):x}"


def _unlisted(earlier: Mapping[str, str], left_out: set[str]) -> dict[str, str]:
    return dict([pair for pair in earlier.items() if pair[0] not in left_out][-REMEMBERED:])
