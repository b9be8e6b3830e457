"""A feed's documents, from files or over HTTP, within one allowance of bytes."""

import gzip
import hashlib
import io
import re
import zlib
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx

from dares import __version__
from dares.shared.errors import DataError
from dares.shared.feeds.feed import GZIP_START, MAX_BYTES, Feed
from dares.shared.feeds.links import is_address, public_part

MAX_REDIRECTS = 5
QUIET_SECONDS = 20.0  # without a byte
# `connection.is_loopback` would bring NumPy and pydantic, and double the time of most readings.
LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")
CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
HEADERS = {
    "User-Agent": f"dares/{__version__}",
    "Accept": "application/rss+xml, application/atom+xml, application/feed+json, "
    "application/xml;q=0.9, */*;q=0.5",
    "Accept-Encoding": "gzip",
}


class FeedDocument(NamedTuple):
    body: bytes
    conditions: dict[str, str]  # headers that ask for it only if it has changed
    address: str = ""  # after redirects, and without secrets
    charset: str | None = None


class Fetcher:
    """An error's message goes on from the document's name."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self._left = feed, MAX_BYTES
        self._origin = httpx.URL(feed.source.strip()) if is_address(feed.source) else None
        self._clients: dict[tuple[bool, bool], httpx.Client] = {}

    def get(self, source: str, conditions: Mapping[str, str]) -> FeedDocument | None:
        """None if it has not changed."""
        try:
            if is_address(source):
                headers = {k: v for k, v in conditions.items() if k in CONDITIONS.values()}
                document = self._download(httpx.URL(source.strip()), headers)
            else:
                with Path(source).expanduser().open("rb") as file:
                    document = FeedDocument(
                        self._unpacked(iter(partial(file.read, 2**20), b"")), {}
                    )
        except httpx.TimeoutException:
            raise DataError(f"has sent nothing for {QUIET_SECONDS:g} seconds") from None
        except httpx.ConnectError as error:
            raise DataError(f"cannot be reached: {error}") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:  # its text might quote the address
            raise DataError(f"gave a broken answer ({type(error).__name__})") from None
        except OSError as error:
            raise DataError(f"cannot be read: {error.strerror}") from None
        if document is None or document.conditions:
            return document
        own = {"digest": hashlib.sha256(document.body).hexdigest()}  # it spares the parsing
        return None if own == conditions else document._replace(conditions=own)

    def _download(self, url: httpx.URL, conditions: Mapping[str, str]) -> FeedDocument | None:
        # httpx would follow redirects to anywhere, and read each one's body without a limit.
        for _ in range(MAX_REDIRECTS + 1):
            headers = httpx.Headers({**HEADERS, **conditions}, encoding="latin-1")
            client, bare = self._client(url), url.copy_with(userinfo=b"")
            with client.stream("GET", bare, headers=headers, auth=self._password(url)) as reply:
                if reply.has_redirect_location:
                    url = bare.join(reply.headers["Location"])
                    continue
                if reply.status_code == 304 and conditions:
                    return None
                if reply.status_code != 200:
                    phrase = httpx.codes.get_reason_phrase(reply.status_code)
                    raise DataError(f"answered {reply.status_code} {phrase}".rstrip())
                reply.headers.encoding = "latin-1"
                found = {ask: reply.headers.get(name) for name, ask in CONDITIONS.items()}
                return FeedDocument(
                    self._unpacked(reply.iter_raw()),
                    {ask: value for ask, value in found.items() if value},
                    public_part(str(url)),
                    reply.charset_encoding,
                )
        raise DataError(f"redirects more than {MAX_REDIRECTS} times")

    def _client(self, url: httpx.URL) -> httpx.Client:
        """For an address that may be asked. It has none of dares's keys."""
        secure, local = url.scheme == "https", bool(LOOPBACK.fullmatch(url.host))
        if not (secure or url.scheme == "http"):
            raise DataError("leads to an address that is not HTTP")
        if local and self._origin and not LOOPBACK.fullmatch(self._origin.host):
            raise DataError("leads from another host to this machine")
        if not (secure or local or self._feed.allow_http):
            raise DataError(
                f"means plain HTTP to {url.host}: use https, or --allow-http on a network "
                "that you trust"
            )
        if (secure, local) not in self._clients:
            client = httpx.Client(verify=secure, trust_env=not local, timeout=QUIET_SECONDS)
            self._clients[secure, local] = client
        return self._clients[secure, local]

    def _password(self, url: httpx.URL) -> tuple[str, str] | None:
        """It goes only to the host that it was given for."""
        own = self._origin
        if own and own.userinfo and (own.scheme, own.netloc) == (url.scheme, url.netloc):
            return own.username, own.password
        return None

    def _unpacked(self, chunks: Iterable[bytes]) -> bytes:
        sent = bytearray()
        for chunk in chunks:
            self._check(len(sent) + len(chunk))
            sent += chunk
        body = bytes(sent)
        for _ in range(2):  # a .gz may be compressed again on its way
            if body.startswith(GZIP_START):
                try:
                    body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self._left + 1)
                except (OSError, EOFError, zlib.error):
                    raise DataError("is damaged gzip, or is cut short") from None
                self._check(len(body))
        self._left -= len(body)
        return body

    def _check(self, size: int) -> None:
        if size > self._left:
            raise DataError(f"is over the limit of {MAX_BYTES // 2**20} MiB for one feed")
