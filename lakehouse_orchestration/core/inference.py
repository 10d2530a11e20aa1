"""Column types from sample records, by their schema where they have one. What cannot be known is said."""

from __future__ import annotations

import base64
import binascii
import contextlib
import datetime
import decimal
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lakehouse_orchestration.config.source import Source
from lakehouse_orchestration.config.table import COLUMN_NAME
from lakehouse_orchestration.config.types import MAX_TYPE_DEPTH, DataType, parse_type
from lakehouse_orchestration.core.convert.times import CLOCK_UNITS
from lakehouse_orchestration.core.toast import placeholders
from lakehouse_orchestration.sources.writer_schema import TAG_LENGTHS

STRING = parse_type("string")
_ONLY_NULLS = "only nulls were seen, so its type is not known"
_CONNECT = {"int8": "tinyint", "int16": "smallint", "int32": "int", "int64": "bigint", "bytes": "binary"}
_CONNECT |= {"float": "float", "float32": "float", "double": "double", "float64": "double", "boolean": "boolean"}
_LOGICAL = {"Date": "date", "ZonedTimestamp": "timestamp", "Bits": "string", "VariableScaleDecimal": "decimal(38,18)"}
_LOGICAL |= dict.fromkeys((*CLOCK_UNITS, "NanoTimestamp"), "string") | {"IsoDate": "date"}
_LOGICAL |= dict.fromkeys(("Timestamp", "MicroTimestamp", "IsoTimestamp"), "timestamp_ntz")
_DOUBTS = {
    "VariableScaleDecimal": "the source has no fixed scale; a value past this type's is quarantined",
    "NanoTimestamp": "a timestamp holds no nanoseconds; to drop them, write {type: timestamp_ntz, nanoseconds: cut}",
}
_TEXT_FORMS = {
    "date": r"\d{4}-\d\d-\d\d",
    "timestamp": r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:?\d\d)",
    "timestamp_ntz": r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?",
}
_DAYS_TO_2100 = 47_482
_TIME_NAME = re.compile(r"(?i)(^|_)(at|on|ts|time|timestamp|date|day)$|[a-z](?-i:At|Time|Date)$")


@dataclass
class Sample:
    """One record's row, and the Connect schemas of its fields."""

    row: dict[str, Any]
    fields: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Guess:
    type: DataType
    doubt: str | None = None

    @property
    def is_known(self) -> bool:
        return _ONLY_NULLS not in (self.doubt or "")


def load_json(content: bytes | str) -> Any:
    """None for what is no JSON."""
    if isinstance(content, bytes):
        content = content[TAG_LENGTHS.get(content[:1], 0) :]
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(content, parse_float=decimal.Decimal)
    return None


def unwrap(document: Any) -> tuple[Any, dict[str, Any]]:
    """A record's payload and its embedded schema."""
    if isinstance(document, dict) and document.keys() == {"schema", "payload"}:
        return document["payload"], document["schema"] if isinstance(document["schema"], dict) else {}
    return document, {}


def column_name(field_name: str, taken: Iterable[str]) -> str:
    stem = field_name if COLUMN_NAME.fullmatch(field_name) else re.sub(r"[\W_]+", "_", field_name).strip("_") or "field"
    used, name, count = {name.lower() for name in taken}, stem, 1
    while name.lower() in used:
        count += 1
        name = f"{stem}_{count}"
    return name


def guess_fields(samples: Sequence[Sample], source: Source, depth: int = 1) -> dict[str, Guess]:
    """A guess for each field. The newest schema counts."""
    described = {each.get("field"): each for sample in samples for each in sample.fields if isinstance(each, dict)}
    names = dict.fromkeys(
        [*(name for name in described if isinstance(name, str)), *(name for sample in samples for name in sample.row)]
    )
    guesses = {}
    for name in names:
        values = [sample.row[name] for sample in samples if sample.row.get(name) is not None]
        guesses[name] = (
            _by_schema(described[name], source, depth) if name in described else _by_values(name, values, source, depth)
        )
    return guesses


def _struct(guesses: dict[str, Guess]) -> Guess:
    if (
        not guesses
        or len({name.lower() for name in guesses}) < len(guesses)
        or not all(map(COLUMN_NAME.fullmatch, guesses))
    ):
        return Guess(STRING, "an object whose fields cannot be a struct's; kept as JSON text")
    doubts = [f"{name}: {guess.doubt}" for name, guess in guesses.items() if guess.doubt]
    return Guess(
        DataType("struct", children=tuple((name, guess.type) for name, guess in guesses.items())),
        next(iter(doubts), None),
    )


def _by_schema(described: Any, source: Source, depth: int) -> Guess:
    if not isinstance(described, dict) or depth >= MAX_TYPE_DEPTH:
        return Guess(STRING)
    logical, kind = str(described.get("name")).rpartition(".")[2], str(described.get("type"))
    if logical == "Decimal":
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            parameters = described["parameters"]
            return Guess(
                parse_type(f"decimal({parameters.get('connect.decimal.precision', 38)},{parameters['scale']})")
            )
        return Guess(STRING, "a decimal that is wider than Spark's 38 digits; kept as text")
    with contextlib.suppress(KeyError, ValueError, TypeError):
        # For a type that Connect has no name for.
        return Guess(parse_type(described["column_type"]))
    if logical in _LOGICAL:
        is_zoned = described.get("zoned") and _LOGICAL[logical] == "timestamp_ntz"
        return Guess(parse_type("timestamp" if is_zoned else _LOGICAL[logical]), _DOUBTS.get(logical))
    if kind == "struct":
        return _struct(guess_fields([Sample({}, described.get("fields") or [])], source, depth + 1))
    if kind in ("array", "map"):
        item = _by_schema(described.get("items" if kind == "array" else "values"), source, depth + 1)
        return Guess(parse_type(f"array<{item.type}>" if kind == "array" else f"map<string,{item.type}>"), item.doubt)
    return Guess(parse_type(_CONNECT.get(kind, "string")))


def _by_values(name: str, values: list[Any], source: Source, depth: int) -> Guess:
    unavailable = placeholders(source.unavailable_value)
    values = [value for value in values if value not in unavailable]
    kinds = {type(value) for value in values}
    is_debezium = source.is_debezium
    if not kinds:
        return Guess(STRING, _ONLY_NULLS)
    if depth >= MAX_TYPE_DEPTH:
        return Guess(STRING)
    if kinds == {dict}:
        if is_debezium and all(value.keys() == {"scale", "value"} for value in values):
            return _by_schema({"name": "VariableScaleDecimal"}, source, depth)
        return _struct(guess_fields([Sample(value) for value in values], source, depth + 1))
    if kinds == {list}:
        item = _by_values(name, [each for value in values for each in value if each is not None], source, depth + 1)
        return Guess(DataType("array", children=(("element", item.type),)), item.doubt)
    if kinds == {bool}:
        return Guess(parse_type("boolean"))
    if kinds == {int} and all(-(2**63) <= value < 2**63 for value in values):
        return Guess(parse_type("bigint"), _doubt_of_integers(name, values, is_debezium=is_debezium))
    if kinds <= {int, float, decimal.Decimal}:
        return Guess(parse_type("double"), 'if this is money, write "decimal(12,2)" or the like')
    if kinds != {str}:
        return Guess(STRING, "its values are of several kinds; kept as text")
    for kind, pattern in _TEXT_FORMS.items():
        if all(re.fullmatch(pattern, value) for value in values):
            return Guess(parse_type(kind))
    if is_debezium and all(map(_is_base64, values)) and any(not value.isalpha() for value in values):
        return Guess(STRING, 'base64: if the column is a decimal, write "decimal(12,2)" with its scale; else binary')
    return Guess(STRING)


def _doubt_of_integers(name: str, values: list[int], *, is_debezium: bool) -> str | None:
    """With no schema, Debezium sends a date as days, and a time of day as microseconds."""
    largest = max(map(abs, values))
    if is_debezium and not re.search(r"(?i)(^|_)id$", name):
        if 1000 < largest < _DAYS_TO_2100:
            return f"if this is a date, such as {datetime.date(1970, 1, 1) + datetime.timedelta(values[0])}, write date"
        if 10**9 < largest <= 86400 * 10**6 and not any(value % 10**6 for value in values):
            return "if this is a time of day, write {type: string, unit: micros}"
    if not (_TIME_NAME.search(name) or all(abs(value) > 10**11 for value in values)):
        return None
    unit = next(
        (unit for unit, digits in (("nanos", 17), ("micros", 14), ("millis", 11)) if largest > 10**digits), "seconds"
    )
    return f"if this is a time, write {{type: {'timestamp_ntz' if is_debezium else 'timestamp'}, unit: {unit}}}"


def _is_base64(text: str) -> bool:
    try:
        base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        return False
    return True
