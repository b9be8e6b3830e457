"""Every rule of sending: what to cut now, whether to send now, and whether a device is asked.

These are plain functions of their arguments, so that a simulation can drive them by a log's clock.
An episode is *live* if it is of a visit on this device, and has not been sent before. Imported
history and repeated passes are not.
"""

import hmac
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dares.shared.arrays import Flags
from dares.shared.episodes import EpisodeRules, count_steps
from dares.shared.times import DAY

MAX_OUTSTANDING = 4
Upload = tuple[float, int]  # its time and its bytes


class DailyLimit(NamedTuple):
    updates: int | None
    bytes: int | None


class Draw(NamedTuple):
    number: int  # of a visit, or of an hour
    asked: bool


def ready_events(
    clicked: Flags,
    earlier_clicks: int,
    rules: EpisodeRules,
    *,
    ended: bool,
    budgeted: bool,
    reading: bool = False,
) -> int:
    """How many of a visit's events that no episode has yet, oldest first, can be cut now.

    An open visit is cut up to its latest click: what was shown since may still be clicked. With
    `reading`, that click waits too. A privacy budget has too few contributions to spend on single
    clicks, so it takes whole episodes.
    """
    if ended:
        return len(clicked)
    clicks = np.flatnonzero(clicked)[: -1 if reading else None]
    if not len(clicks) or earlier_clicks + len(clicks) <= rules.warmup:
        return 0
    ends = np.cumsum(count_steps(clicked[: clicks[-1] + 1], rules))
    return int((ends <= ends[-1] - budgeted * (ends[-1] % rules.episode_length)).sum())


def has_room(outstanding: int, *, uploading: bool, live: bool, budgeted: bool) -> bool:
    """Whether one more update may join so many, of which one may not have been accepted yet.

    A reader may be gone before a batch fills, so live episodes do not wait for each other. The
    others lose nothing by waiting, and their gradients are then taken at a newer model.
    """
    return not uploading and outstanding < (MAX_OUTSTANDING if live and not budgeted else 1)


def recent_uploads(uploads: Iterable[Upload], now: float) -> list[Upload]:
    """Those of the past day. A clock that was once far ahead must not stop a device for good."""
    return [upload for upload in uploads if abs(now - upload[0]) < DAY]


def within_limit(
    uploads: Iterable[Upload], now: float, size: int, limit: DailyLimit, *, live: bool
) -> bool:
    """Whether `size` more bytes may be uploaded. A day's first update always may.

    The last third of a day's allowance is for live episodes, so that an import cannot use it up.
    """
    sizes, thirds = [each for _, each in recent_uploads(uploads, now)], 3 if live else 2
    used = len(sizes) + 1, sum(sizes) + size
    return not sizes or all(
        most is None or 3 * own <= thirds * most for own, most in zip(used, limit, strict=True)
    )


def asked_share(header: str | None) -> float:
    """The share of devices that a server asks for. Anything but a number from 0 to 1 means all."""
    try:
        share = float(header or "")
    except ValueError:
        return 1.0
    return share if 0 <= share <= 1 else 1.0


def draw(secret: bytes, kind: str, number: int, share: float, last: Draw | None) -> Draw:
    """Whether the device is asked in this "visit" or, for what is not live, in this "hour".

    `last` is its latest draw of that kind, and stands whatever the share has become. Otherwise a
    server could vary the share until it had read the drawn number, and know the device by that.
    As it is, the server learns one bit, which says nothing about any other draw.
    """
    if last is not None and last.number == number:
        return last
    drawn = hmac.digest(secret, f"asked {kind} {number}".encode(), "sha256")
    return Draw(number, int.from_bytes(drawn[:4], "little") < share * 2**32)


def waits_for_read(secret: bytes, click: int, share: float) -> bool:
    """Whether the event with this id is sent only once its reading time is known.

    Most clicks go at once, for the sake of fresh counts, and their times are never sent. The draw
    is secret, or the pattern of those that wait would mark the device.
    """
    return draw(secret, "click", click, share, None).asked
