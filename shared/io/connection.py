"""Requests to a dares service: keyed, bounded in size, and retried with jittered back-off."""

import ipaddress
import json
import random
import time
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any, NamedTuple

import httpx

from dares.shared.errors import BusyError, ServiceError, SettingsError
from dares.shared.io.compression import inflated
from dares.shared.io.headers import DOUBT_HEADER
from dares.shared.io.parsing import Parsed, parse

ATTEMPTS = 3
FIRST_PAUSE = 0.1  # seconds; it doubles
LONGEST_PAUSE = 2.0  # a server that asks for longer is left alone until then
LONGEST_RETRY_AFTER = 3600.0
TIMEOUT = 15.0
RETRIED = (408, 429, 502, 503, 504)


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def detail(self) -> str:
        """Why the request was refused, as one line."""
        try:
            detail = str(json.loads(self.body)["detail"])
        except (ValueError, KeyError, TypeError, RecursionError):
            detail = "not an answer of dares"
        return " ".join(detail.split())[:300]

    @property
    def pause(self) -> float:
        """The seconds that it asks for. A date is by the server's clock."""
        after = self.headers.get("Retry-After", "")
        if after.isdecimal():
            return float(after)
        until = _date(after)
        return until - (_date(self.headers.get("Date", "")) or time.time()) if until else 0.0


class Connection:
    def __init__(
        self,
        url: str,
        key: str | None,
        what: str = "the server",
        *,
        allow_http: bool = False,
        http: httpx.Client | None = None,
    ) -> None:
        """`http` replaces the default client, for a private CA, a proxy or a shared pool."""
        try:
            address = httpx.URL(url)
        except (httpx.InvalidURL, TypeError):
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise SettingsError(f"the address of {what} looks like https://host:port, not {url!r}")
        if not (address.scheme == "https" or is_loopback(address.host) or allow_http):
            raise SettingsError(
                f"{url} is plain HTTP to another host: use https, or allow_http (--allow-http) "
                "on a network that you trust"
            )
        if key and not (key.isascii() and key.isprintable()):
            raise SettingsError(f"the key for {what} has characters that a header cannot carry")
        self._url, self._what = url.rstrip("/"), f"{what} at {address.copy_with(userinfo=b'')}"
        self._headers = {"Authorization": f"Bearer {key.strip()}"} if key else {}
        self._given_http = http
        # Only gzip, which is read here within a limit: httpx would inflate anything to any size.
        takes_gzip = http is None or "gzip" in http.headers.get("Accept-Encoding", "")
        self._headers["Accept-Encoding"] = "gzip" if takes_gzip else "identity"
        self._not_before = 0.0
        self.date: float | None = None  # the server's time, if its answer to the last request told

    @cached_property
    def _own_http(self) -> httpx.Client:
        """Made when first needed, so that a device ranks whatever its proxy variables say."""
        return http_for(self._url)

    def request(
        self,
        method: str,
        path: str,
        *,
        accept: Container[int] = (200,),
        limit: int = 2**20,
        wait: float = 0.0,
        headers: Mapping[str, str] | None = None,
        each_try: Callable[[], AbstractContextManager[None]] = nullcontext,
        **content: Any,
    ) -> Reply:
        """Every request of the protocol is idempotent, so any may be repeated.

        `limit` bounds the reply's body, once it is decompressed. `each_try` wraps every attempt.
        """
        options = content | {"headers": {**self._headers, **(headers or {})}}
        failure: ServiceError = BusyError(f"{self._what} asked for a pause")
        self.date = None
        for attempt in range(ATTEMPTS):
            pause = self._not_before - time.monotonic()
            if pause > LONGEST_PAUSE:
                break
            backoff = FIRST_PAUSE * 2**attempt * random.random() if attempt else 0.0
            if max(pause, 0.0) + backoff:
                time.sleep(max(pause, 0.0) + backoff)
            try:
                with each_try():
                    reply = self._once(method, path, limit, timeout=TIMEOUT + wait, **options)
            except httpx.HTTPError as error:
                failure = ServiceError(
                    f"cannot reach {self._what}: {error or type(error).__name__}"
                )
                if isinstance(error, httpx.TimeoutException):
                    break
                continue
            trusted = DOUBT_HEADER not in reply.headers
            self.date = _date(reply.headers.get("Date", "")) if trusted else None
            if reply.status in accept:
                return reply
            kind = BusyError if reply.status == 429 else ServiceError
            failure = kind(f"{self._what} answered {reply.status}: {reply.detail}")
            if reply.status not in RETRIED:
                break
            if (asked := reply.pause) > 0:
                self._not_before = time.monotonic() + min(asked, LONGEST_RETRY_AFTER)
        raise failure

    def fetch(self, kind: type[Parsed], path: str, what: str, **options: Any) -> Parsed:
        return parse(kind, self.request("GET", path, **options).body, what, extra="ignore")

    def close(self) -> None:
        if "_own_http" in vars(self):
            self._own_http.close()

    def _once(self, method: str, path: str, limit: int, **options: Any) -> Reply:
        http = self._given_http or self._own_http
        with http.stream(method, self._url + path, **options) as response:
            if response.is_stream_consumed:  # by the application's own transport or hook
                chunks = response.iter_bytes()
            elif response.headers.get("Content-Encoding") == "gzip" and response.status_code != 304:
                sent = self._within(limit, response.iter_raw())
                chunks = inflated(sent, f"the answer of {self._what}")
            else:
                chunks = response.iter_raw()
            body = b"".join(self._within(limit, chunks))
            return Reply(response.status_code, response.headers, body)

    def _within(self, limit: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
        size = 0
        for chunk in chunks:
            if (size := size + len(chunk)) > limit:
                raise ServiceError(f"{self._what} sent more than the {limit:,} bytes allowed")
            yield chunk


def http_for(url: str) -> httpx.Client:
    """It uses the environment's proxy and certificates, unless the host is this machine."""
    address = httpx.URL(url)
    try:
        # Loading certificates is slow, and plain HTTP has no use for them.
        secure = address.scheme == "https"
        return httpx.Client(verify=secure, trust_env=not is_loopback(address.host))
    except ImportError:
        raise SettingsError(
            "ALL_PROXY, HTTPS_PROXY or HTTP_PROXY names a SOCKS proxy: run "
            "`pip install 'httpx[socks]'`, or unset the variable"
        ) from None
    except (ValueError, httpx.InvalidURL):  # its message may hold the proxy's password
        raise SettingsError(
            "ALL_PROXY, HTTPS_PROXY, HTTP_PROXY or NO_PROXY cannot be used: a proxy's address "
            "looks like http://host:port or socks5://host:port"
        ) from None
    except OSError as error:
        raise SettingsError(f"cannot load certificates: check SSL_CERT_FILE ({error})") from None


def _date(header: str) -> float | None:
    try:
        moment = parsedate_to_datetime(header)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
