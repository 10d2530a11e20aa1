"""Dates, timestamps and times of day. A unit is declared or in the schema, never guessed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.core.comparison import is_among
from lakehouse_orchestration.core.convert.field import Field
from lakehouse_orchestration.core.convert.numbers import all_match, exact_decimal
from lakehouse_orchestration.core.convert.time_patterns import (
    DAY,
    EPOCH,
    MICROSECOND,
    converter_of,
    micros_of,
    parser_of,
)
from lakehouse_orchestration.core.json_values import integer_of
from lakehouse_orchestration.storage.arrow_schema import arrow_type

INSTANT_UNITS = {"Date": "days", "Timestamp": "millis", "MicroTimestamp": "micros", "NanoTimestamp": "nanos"}
CLOCK_UNITS = {
    "Time": "millis",
    "MicroTime": "micros",
    "NanoTime": "nanos",
    "MicroDuration": "micros",
    "NanoDuration": "nanos",
}
# The years 1 to 9999, in microseconds.
FIRST_MICROS, LAST_MICROS = -62_135_596_800_000_000, 253_402_300_799_999_999
UTC_TIME = pa.timestamp("us", "UTC")

_MICROS = {"days": DAY, "seconds": 1_000_000, "millis": 1000, "micros": 1}
# PostgreSQL's infinities as Debezium writes them, each with whether it is the positive one.
_INFINITE_TEXTS = {"infinity": True, "-infinity": False}
_INFINITE_TIMES = dict.fromkeys(("9223372036825200", "9223372036825200000", str(2**63 - 1)), True)
_INFINITE_TIMES |= dict.fromkeys(("-9223372036832400", "-9223372036832400000", str(-(2**63))), False)
# From the log; and from a snapshot, where the driver's day, which depends on the zone, overflows 32 bits.
_INFINITE_DAYS = dict.fromkeys(("-2147472692", "2146033979", "-622191234", "-622191233"), True)
_INFINITE_DAYS |= dict.fromkeys(("-2147472691", "-625821272", "-625821271"), False)
_WRITTEN = re.compile(
    r"(\d{4})([-/])(\d\d?)\2(\d\d?)"
    r"(?:Z|[Tt :](\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,6})0{0,3})?( ?(?:[Zz]|UTC|[+-]\d\d(?::?\d\d)?))?)?)?",
    re.ASCII,
)
_USUAL_DATE, _USUAL_CLOCK = r"^[1-9]\d{3}-\d\d-\d\d", r"[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?"


@cache
def infinities(unit: str | None) -> dict[str, bool]:
    """In any other unit, the numbers that stand for infinite days are ordinary times."""
    return _INFINITE_TEXTS | (_INFINITE_TIMES if unit else {}) | (_INFINITE_DAYS if unit == "days" else {})


def _unit(field: Field, by_logical_type: dict[str, str]) -> str | None:
    if field.logical_type in INSTANT_UNITS | CLOCK_UNITS:
        return by_logical_type.get(field.logical_type)
    return field.encoding.unit


def instant_unit(field: Field) -> str | None:
    is_days = field.target.name == "date" and field.is_debezium and field.schema is None
    return _unit(field, INSTANT_UNITS) or ("days" if is_days else None)


def _counted(text: str, unit: str | None) -> int | None:
    if unit == "seconds":
        seconds = exact_decimal(text, 24, 6)
        micros = None if seconds is None else int(seconds.scaleb(6))
    elif unit is None or (count := integer_of(text)) is None:
        return None
    else:
        micros = count * _MICROS[unit] if unit != "nanos" else None if count % 1000 else count // 1000
    return micros if micros is not None and -(2**63) <= micros < 2**63 else None


def _written(text: str, field: Field) -> tuple[int | None, bool]:
    """The time, and whether it names its own zone."""
    found = _WRITTEN.fullmatch(text)
    # An offset would be dropped on the way into a type that has no zone.
    if not found or (field.target.name != "timestamp" and re.search("[1-9-]", found[9] or "")):
        return None, False
    parts = (int(found[index] or 0) for index in (1, 3, 4, 5, 6, 7))
    return micros_of(*parts, fraction=found[8], zone=found[9]), bool(found[9])


def _by_pattern(texts: list[str | None], field: Field) -> list[int | None]:
    if not (pattern := field.encoding.format):
        return [None] * len(texts)
    if parser := parser_of(pattern):
        return [None if text is None else parser(text) for text in texts]
    assert field.spark
    return list(field.spark.parse_times(pa.array(texts, pa.string()), pattern).cast(pa.int64()).to_pylist())


def _in_utc(times: list[int | None], zone: str, field: Field) -> list[int | None]:
    times = [None if micros is None or not FIRST_MICROS <= micros <= LAST_MICROS else micros for micros in times]
    if converter := converter_of(zone):
        return [None if micros is None else converter(micros) for micros in times]
    assert field.spark
    return list(field.spark.to_utc(pa.array(times, UTC_TIME), zone).cast(pa.int64()).to_pylist())


def _cut(text: str, unit: str | None) -> str:
    """Without the digits past the microsecond."""
    if unit == "nanos" and (count := integer_of(text)) is not None:
        return text if text in infinities(unit) else str(count - count % 1000)
    return re.sub(r"(:\d\d\.\d{6})\d{1,3}", r"\1", text)


def is_finer_than_micros(text: str, field: Field) -> bool:
    return field.encoding.nanoseconds != "cut" and _cut(text, instant_unit(field)) != text


def to_temporal(texts: Sequence[str | None], field: Field) -> pa.Array:
    """NULL where a value does not fit."""
    trimmed, unit = [text and text.strip(" ") for text in texts], instant_unit(field)
    if field.encoding.nanoseconds == "cut":
        trimmed = [text and _cut(text, unit) for text in trimmed]
    times = _by_pattern(trimmed, field)
    are_zoned = [micros is not None and bool(re.search("[XxZzVO]", field.encoding.format or "")) for micros in times]
    for index, text in enumerate(trimmed):
        if text and times[index] is None:
            counted = _counted(text, unit)
            times[index], are_zoned[index] = _written(text, field) if counted is None else (counted, False)
    if field.encoding.timezone and field.target.name == "timestamp":
        shifted = _in_utc(times, field.encoding.timezone, field)
        times = [own if is_zoned else other for own, other, is_zoned in zip(times, shifted, are_zoned, strict=True)]
    step = DAY if field.target.name == "date" else 1
    if field.encoding.infinity == "clamp":
        last, infinite = LAST_MICROS - LAST_MICROS % step, infinities(unit) | _INFINITE_TIMES
        clamped = {text: last if is_positive else FIRST_MICROS for text, is_positive in infinite.items()}
        times = [clamped.get(text or "", micros) for text, micros in zip(texts, times, strict=True)]
    fitting = [at if at is not None and FIRST_MICROS <= at <= LAST_MICROS and not at % step else None for at in times]
    return _as_target(pa.array(fitting, pa.int64()), field)


def _as_target(micros: pa.Array, field: Field) -> pa.Array:
    if field.target.name == "date":
        return pc.divide(micros, DAY).cast(pa.int32()).cast(pa.date32())
    return micros.cast(arrow_type(field.target))


def usual_times(values: Sequence[Any], kinds: set[type], field: Field) -> pa.Array | None:
    """The whole column at once, if its values have their usual spelling. It raises if one of them does not fit."""
    unit, name = instant_unit(field), field.target.name
    if field.encoding.format or field.encoding.timezone:
        return None
    if kinds == {int} and unit in _MICROS and (name != "date" or unit == "days"):
        counts = pa.array(values, pa.int64())
        if is_among(counts, [int(text) for text in infinities(unit) if text[-1].isdecimal()]).any():
            return None
        micros = pc.multiply_checked(counts, _MICROS[unit])
    elif kinds == {str}:
        texts = pa.array(values, pa.string())
        if name == "timestamp" and all_match(texts, rf"{_USUAL_DATE}{_USUAL_CLOCK}(?:Z|[+-](?:0\d|1[0-7]):[0-5]\d)$"):
            micros = texts.cast(UTC_TIME).cast(pa.int64())
        elif all_match(texts, rf"{_USUAL_DATE}$" if name == "date" else rf"{_USUAL_DATE}(?:{_USUAL_CLOCK})?$"):
            micros = texts.cast(pa.timestamp("us")).cast(pa.int64())
        else:
            return None
    else:
        return None
    first, last = pc.min_max(micros).as_py().values()
    return _as_target(micros, field) if first >= FIRST_MICROS and last <= LAST_MICROS else None


def is_counted(text: str, field: Field) -> bool:
    """Whether a string column is given a time as a number."""
    if field.logical_type in INSTANT_UNITS or field.logical_type in CLOCK_UNITS:
        return True
    return bool(field.encoding.unit) and integer_of(text) is not None


def spelled_out(text: str, field: Field) -> str | None:
    """A counted time, for a string column, which keeps nanoseconds too."""
    is_instant = field.logical_type in INSTANT_UNITS
    unit = _unit(field, INSTANT_UNITS if is_instant else CLOCK_UNITS)
    if is_instant and text in infinities(unit):
        return "infinity" if infinities(unit)[text] else "-infinity"
    micros = None if unit == "nanos" else _counted(text, unit)
    nanos = integer_of(text) if unit == "nanos" else None if micros is None else micros * 1000
    if nanos is None or nanos // 1000 <= -(2**63) + 1:
        return None
    if not is_instant:
        return _clock(nanos)
    if not FIRST_MICROS <= nanos // 1000 <= LAST_MICROS:
        return None
    day = (EPOCH + nanos // 1000 * MICROSECOND).date().isoformat()
    return day if field.logical_type == "Date" else f"{day}T{_clock(nanos % (1000 * DAY))}"


def _clock(nanos: int) -> str:
    """Hours may pass 24 and be negative, as in MySQL's TIME and in an interval."""
    seconds, fraction = divmod(abs(nanos), 10**9)
    shown = f"{'-' * (nanos < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{shown}.{fraction:09}".rstrip("0") if fraction else shown
