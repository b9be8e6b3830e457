"""The one reading of a time, for files, feeds, the catalogue's API and imported history."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from time import time as wall_clock
from typing import Literal
from zoneinfo import ZoneInfo

from dares.shared.errors import DataError

# A `moment` is only compared with other times, so none is implausible.
TimeRole = Literal["timestamp", "published", "expires", "moment"]

HOUR, DAY = 3600, 86_400
SMALL = 1e8  # 1973: a number below it is far more often a count or a date than Unix time
NEVER = 1e11  # 5138: no time is stored from here on, so a larger number has a finer unit
UNITS = {NEVER: 1.0, 1e14: 1e3, 1e17: 1e6, math.inf: 1e9}  # below each size, so many to a second
YEARS = (1000, 2200)
SPREADSHEET_DAYS = (25569, 73051)  # 1970 and 2100, counted from the end of 1899

_YEAR = 365.2425 * DAY
_PLAUSIBLE = {
    "timestamp": (SMALL, 10 * _YEAR),  # the last is counted from now
    "published": ((999 - 1970) * _YEAR, (3000 - 1970) * _YEAR),
    "expires": ((2000 - 1970) * _YEAR - DAY, NEVER),
    "moment": (-math.inf, math.inf),
}
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: at for at, name in enumerate(_NAMES.split(), 1) for size in (3, 4, None)}
_FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|at|of|t|utc|[年月日년월일]")
# Hours east. BST, IST, CST, AST and the like each stand for several zones in wide use.
_ZONES = {"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2}
_ZONES |= {"EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
_ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_ZONES |= {"MEZ": 1, "MESZ": 2, "NZST": 12, "NZDT": 13}
_CLOCK = re.compile(
    r"""(?<![\d+])(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)
    (?::(?P<second>(?:[0-5]\d|60)(?:[.,]\d+)?))?(?![\d:])\s*(?:(?P<half>[ap])\.?m\b\.?)?\s*
    (?P<zone>[a-z_]+(?:/[a-z_-]+)*)?\s*
    (?:(?P<sign>[-+])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?(?!\d)
        \s*(?:[a-z]+$|[(\[].*)?)?  # a zone's name after its offset adds nothing""",
    re.IGNORECASE | re.VERBOSE,
)
_ISO = re.compile(r"\d{4}[-W\d]{4,6}([T ]\d\d([-+:\d][-+:.,\d]*)?Z?)?")
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?", re.IGNORECASE)
_YEAR_LAST = re.compile(r"(?<![\d:])(?<!\d[-/.])(\d\d?)[-/. ]+(\d\d?)[-/., ]+\d\d(\d\d)?(?![\d:])")
_NO_END = re.compile(r"never|infinity|9999|25340\d{7}(\d{3}){0,2}", re.IGNORECASE)  # Unix's 9999


def as_time(role: TimeRole, value: object) -> float | None:
    """Unix seconds, or None for an `expires` that never comes. An error names role and value."""
    try:
        return read_time(role, value)
    except DataError as problem:
        raise DataError(f"{role}: {value!r:.60} {problem}; write it as in ISO 8601") from None


def read_time(role: TimeRole, value: object, dayfirst: bool | None = None) -> float | None:
    """As `as_time`, but an error holds only what is wrong, for the caller to say where.

    A time without a zone is in UTC.
    """
    try:
        text = str(value).strip().removesuffix(".0")
        if len(text) > 100:
            raise ValueError
        if role == "expires" and _NO_END.fullmatch(text):
            return None
        is_number = _NUMBER.fullmatch(text)
        seconds = _counted(role, float(text)) if is_number else _written(text, dayfirst)
    except DataError:
        raise
    except (ValueError, OverflowError):
        raise DataError("is not a time") from None
    if role == "expires" and NEVER <= seconds < (10_001 - 1970) * _YEAR:
        return None
    first, last = _PLAUSIBLE[role]
    last += wall_clock() if role == "timestamp" else 0
    if not first <= seconds < last:
        raise DataError(f"would be in the year {1970 + seconds // _YEAR:.6g}, which is implausible")
    return seconds


def unit_of(number: float) -> float:
    """Seconds, milliseconds, microseconds or nanoseconds: each is unmistakable from 1973 on."""
    return next((unit for size, unit in UNITS.items() if abs(number) < size), 1.0)


def is_count(low: float, high: float, role: TimeRole = "timestamp") -> bool:
    """Whether numbers from `low` to `high` count on a clock of their own, as 1, 2, 3 do."""
    spans = () if role == "moment" else ((1900, 2100), SPREADSHEET_DAYS)
    dated = any(first <= low and high <= last for first, last in spans)
    return max(-low, high) < SMALL and not dated and _compact(low) is _compact(high) is None


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """What most dates of a column say by a number over 12, if any has one."""
    found = [match for text in texts if (match := _YEAR_LAST.search(text[:100]))]
    days, months = (sum(int(match[part]) > 12 for match in found) for part in (1, 2))
    return days >= months if days or months else None


def _compact(number: float) -> float | None:
    """20240714, with or without 0930 or 093000 after it."""
    digits = re.fullmatch(r"((?:1[5-9]|2\d|99)\d{6})(\d{4}|\d{6})?(?:\.0)?", str(number))
    if digits is None or (len(digits[2] or "") == 4 and digits[1][:2] not in ("19", "20", "99")):
        return None
    try:
        return datetime.fromisoformat(f"{digits[1]}T{digits[2] or '00'}Z").timestamp()
    except ValueError:
        return None


def _counted(role: TimeRole, number: float) -> float:
    if (date := _compact(number)) is not None:
        return date
    if role == "moment" or (number and number % DAY == 0 and role == "published"):
        return number / unit_of(number)  # a midnight is meant, even one of 1971
    if YEARS[0] <= number <= YEARS[1] and number.is_integer() and role != "expires":
        return datetime(int(number), 1, 1, tzinfo=UTC).timestamp()
    if SPREADSHEET_DAYS[0] <= number <= SPREADSHEET_DAYS[1]:
        raise DataError("could be a spreadsheet's day number")
    seconds = number / unit_of(number)
    if abs(number) < SMALL or (role != "expires" and abs(seconds) >= NEVER / 10):
        raise DataError("is not a date, and is implausible as Unix time")
    return seconds


def _written(text: str, dayfirst: bool | None) -> float:
    # The library would take 09.30 for nine o'clock, and any mark before the hour for a T.
    if _ISO.fullmatch(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    clock = _CLOCK.search(text)
    if clock is None:
        return _date(text, dayfirst).timestamp()
    day = _date(f"{text[: clock.start()]} {text[clock.end() :]}", dayfirst, whole=True)
    hour, second = int(clock["hour"]), float((clock["second"] or "0").replace(",", "."))
    if clock["half"] and hour <= 12:
        hour = hour % 12 + 12 * (clock["half"] in "pP")
    moment = day.replace(tzinfo=_zone(clock)) + timedelta(hours=hour, minutes=int(clock["minute"]))
    return moment.timestamp() + second


@lru_cache(1024)
def _date(text: str, dayfirst: bool | None, *, whole: bool = False) -> datetime:
    """Three numbers, or two and a month's name. Unless it is `whole`, the day may be left out."""
    numbers = re.findall(r"\d+", text)
    words = [word for word in re.findall(r"[^\W\d]+", text.lower()) if not _FILLER.fullmatch(word)]
    if len(words) > 1 or not numbers or not set(words) <= _MONTHS.keys():
        raise ValueError
    year = numbers.pop(0 if (year_first := len(numbers[0]) == 4) else -1)
    parts = [*(_MONTHS[word] for word in words), *map(int, numbers)]
    if len(parts) == 1 and len(year) == 4 and not whole:
        parts.append(1)
    elif not words and not year_first:
        if dayfirst is None and len(set(parts)) == len(parts) == 2 and max(parts) <= 12:
            raise DataError("could be day/month or month/day")
        if parts and (parts[0] > 12 if dayfirst is None else dayfirst):
            parts.reverse()
    month, day = parts
    # Two-digit years turn at 1969, as in POSIX.
    if len(year) not in (2, 4):
        raise ValueError
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    return datetime(century + int(year), month, day, tzinfo=UTC)


def _zone(clock: re.Match[str]) -> tzinfo:
    if not clock["zone"] and not clock["sign"]:
        return UTC
    name = clock["zone"] or "UTC"
    if "/" in name and not clock["sign"]:
        with suppress(LookupError, ValueError, OSError):
            return ZoneInfo(name)
    hours = _ZONES.get(name.upper())
    if hours is None or (hours and clock["sign"]):
        raise DataError(f"has the zone {name!r}, which is ambiguous or unknown, and no offset")
    offset = timedelta(hours=int(clock["hours"] or hours), minutes=int(clock["minutes"] or 0))
    return timezone(-offset if clock["sign"] == "-" else offset)
