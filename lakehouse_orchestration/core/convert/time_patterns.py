"""A column's `format` and `timezone`, for the patterns and zones that need no Spark. Each gives None for the others."""

from __future__ import annotations

import datetime
import itertools
import re
import zoneinfo
from collections.abc import Callable
from functools import cache

DAY = 86_400_000_000
EPOCH = datetime.datetime(1970, 1, 1)
MICROSECOND = datetime.timedelta(microseconds=1)

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NUMBERS = {"M": "month", "d": "day", "H": "hour", "h": "clock_hour", "m": "minute", "s": "second"}
_LETTERS = {
    "yyyy": r"(?P<year>\d{4})",
    "yy": r"(?P<short_year>\d\d)",
    "MMM": f"(?P<month_name>{'|'.join(name[:3] for name in _MONTHS)})",
    "MMMM": f"(?P<month_name>{'|'.join(_MONTHS)})",
    "a": "(?P<half>am|pm)",
    "XXX": r"(?P<zone>z|[+-]\d\d:\d\d)",
    "XX": r"(?P<zone>z|[+-]\d{4})",
    "Z": r"(?P<zone>[+-]\d{4})",
    **{letter * 2: rf"(?P<{name}>\d\d)" for letter, name in _NUMBERS.items()},
    **{letter: rf"(?P<{name}>\d{{1,19}})(?!\d)" for letter, name in _NUMBERS.items()},
    **{"S" * width: rf"(?P<fraction>\d{{1,{width}}})(?!\d)" for width in range(1, 7)},
}


def micros_of(*parts: int, fraction: str | None = None, zone: str | None = None) -> int | None:
    """From the year down to the second. None for a time or an offset that does not exist."""
    digits = re.sub(r"\D", "", zone or "").ljust(4, "0")
    offset = int(digits[:2]) * 60 + int(digits[2:])
    try:
        local = (datetime.datetime(*parts) - EPOCH) // MICROSECOND  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        return None
    if offset > 18 * 60 or int(digits[2:]) > 59:
        return None
    return local + int((fraction or "").ljust(6, "0")[:6]) + offset * 60_000_000 * (1 if "-" in (zone or "") else -1)


@cache
def parser_of(pattern: str) -> Callable[[str], int | None] | None:
    tokens = [found[0] for found in re.finditer(r"'[^']+'|([A-Za-z])\1*|.", pattern, re.DOTALL)]
    if any(token not in _LETTERS and not re.fullmatch(r"'[^']+'|[ /.,:_-]", token) for token in tokens):
        return None
    letters = [token[0] for token in tokens if token in _LETTERS]
    # A field of variable width is read by other rules where digits follow it directly.
    is_crowded = any(
        "(?!" in _LETTERS.get(token, "") and following[0] in "yMdHhmsS"
        for token, following in itertools.pairwise(tokens)
    )
    kinds = "".join(sorted(set(letters) - {"X", "Z"}))
    is_whole = re.fullmatch(r"Mdy|HMdy|HMdmy|HMS?dmsy|Madhy|Madhmy|MS?adhmsy", kinds)
    if is_crowded or not is_whole or len(set(letters)) < len(letters) or {"X", "Z"} <= set(letters):
        return None
    text = "".join(_LETTERS.get(token) or re.escape(token.strip("'")) for token in tokens)
    expression = re.compile(text, re.ASCII | re.IGNORECASE)
    return lambda given: _from_parts(found.groupdict()) if (found := expression.fullmatch(given)) else None


def _from_parts(found: dict[str, str]) -> int | None:
    year = int(found["year"]) if "year" in found else 2000 + int(found["short_year"])
    names = [name[:3] for name in _MONTHS]
    month = int(found["month"]) if "month" in found else names.index(found["month_name"][:3].lower()) + 1
    hour = int(found.get("hour", 0))
    if "half" in found:
        if not 1 <= int(found["clock_hour"]) <= 12:
            return None
        hour = int(found["clock_hour"]) % 12 + 12 * (found["half"].lower() == "pm")
    clock = (hour, int(found.get("minute", 0)), int(found.get("second", 0)))
    return micros_of(year, month, int(found["day"]), *clock, fraction=found.get("fraction"), zone=found.get("zone"))


@cache
def converter_of(zone: str) -> Callable[[int], int] | None:
    """From a time on that zone's clocks to UTC, both in microseconds."""
    if re.fullmatch(r"[+-]\d\d:\d\d", zone, re.ASCII) and (shift := micros_of(1970, 1, 1, zone=zone)) is not None:
        return lambda micros: micros + shift
    if zone != "UTC" and not ("/" in zone and zone in zoneinfo.available_timezones()):
        return None
    rules = zoneinfo.ZoneInfo(zone)
    return lambda micros: micros - (rules.utcoffset(EPOCH + micros * MICROSECOND) or 0 * MICROSECOND) // MICROSECOND
