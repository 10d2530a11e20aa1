"""A column of single values to its declared type: NULL where a value does not fit, and the reason why."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.types import TEMPORAL
from lakehouse_orchestration.core.comparison import is_set
from lakehouse_orchestration.core.convert import numbers, times, variant
from lakehouse_orchestration.core.convert.field import Field
from lakehouse_orchestration.core.json_values import ABSENT, NOTHING, field_of, loses_digits, parse, text_of, written
from lakehouse_orchestration.core.value_columns import ValueColumn, kinds_of
from lakehouse_orchestration.storage.arrow_schema import arrow_type

_BOOLEANS = dict.fromkeys(("t", "true", "y", "yes", "1"), True) | dict.fromkeys(("f", "false", "n", "no", "0"), False)
_HEX, _URL_SAFE = re.compile("(?:[0-9a-fA-F]{2})*+"), str.maketrans("-_", "+/")
_PADDING = "".join(map(chr, (*range(33), 127)))
_LOOKS_NUMERIC = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?[df]?|inf|infinity)|nan", re.ASCII | re.I)


def convert_scalars(values: Sequence[Any], field: Field) -> tuple[pa.Array, dict[int, str]]:
    """The column, and a reason for each value that does not fit."""
    kinds = kinds_of(values)
    if kinds <= NOTHING:
        return pa.nulls(len(values), arrow_type(field.target)), {}
    if type(ABSENT) in kinds and not isinstance(values, ValueColumn):
        values = [None if value is ABSENT else value for value in values]
    with contextlib.suppress(pa.ArrowInvalid, OverflowError):
        if (usual := _usual_values(values, kinds - NOTHING, field)) is not None:
            return usual, {}
    texts = list(map(text_of, values))
    if field.target.name in TEMPORAL:
        column = times.to_temporal(texts, field)
    else:
        convert: Callable[..., Any] = _CONVERTERS.get(field.target.name, numbers.to_number)
        found = [
            None if text is None else convert(value, text, field) for value, text in zip(values, texts, strict=True)
        ]
        column = pa.array(found, arrow_type(field.target))
    nulls = np.flatnonzero(~is_set(column)).tolist()
    return column, {n: _reason(values[n], text, field) for n in nulls if (text := texts[n]) is not None}


def _usual_values(values: Sequence[Any], kinds: set[type], field: Field) -> pa.Array | None:
    name, encoding = field.target.name, field.encoding
    if name in numbers.NUMERIC:
        return numbers.usual_numbers(values, kinds, field)
    if name in TEMPORAL:
        return times.usual_times(values, kinds, field)
    if name == "boolean" and kinds == {bool}:
        return pa.array(values, pa.bool_())
    is_encoded = encoding.unit or encoding.bits or encoding.source_scale is not None or field.logical_type in _ENCODED
    return pa.array(values, pa.string()) if name == "string" and kinds == {str} and not is_encoded else None


def _to_boolean(value: Any, text: str, field: Field) -> bool | None:
    return _BOOLEANS.get(text.strip(_PADDING).lower())


def _to_binary(value: Any, text: str, field: Field) -> bytes | None:
    mode, written_as = field.source.binary, text_of(field_of(field.schema, "type"))
    if type(value) is not str:
        return None
    if mode == "hex" and written_as != "bytes":
        return bytes.fromhex(text) if _HEX.fullmatch(text) else None
    if mode == "bytes" and field.source.format == "canal":
        return text.encode("latin-1") if max(text, default="") <= "\xff" else None
    # A schema that says `string` may mean hex, which is base64 too.
    if written_as not in (None, "bytes") and mode == "bytes":
        return None
    return numbers.base64_bytes(text.translate(_URL_SAFE) if mode == "base64-url-safe" else text)


def _to_variant(value: Any, text: str, field: Field) -> dict[str, bytes] | None:
    """A JSON column of a database, and a cell of a CSV file, hold their document as text."""
    is_text = type(value) is str and (field.logical_type == "Json" or field.is_csv_cell)
    return variant.encoded(value if not is_text or (parsed := parse(text)) is ABSENT else parsed)


def _to_string(value: Any, text: str, field: Field) -> str | None:
    if numbers.is_encoded_decimal(value, text, field):
        decoded = numbers.decoded_decimal(value, text, field)
        return decoded and numbers.plain_decimal(*decoded)
    if numbers.is_bit_string(field):
        return numbers.bit_string(text, field)
    if times.is_counted(text, field):
        return times.spelled_out(text, field)
    if field.source.encoding in ("avro", "protobuf"):
        # Their numbers are binary, and have no spelling to keep.
        return None if loses_digits(value) else text
    return text if type(value) is str else text_of(value, written)


_CONVERTERS: dict[str, Callable[..., Any]] = {"boolean": _to_boolean, "binary": _to_binary, "string": _to_string}
_CONVERTERS["variant"] = _to_variant
_ENCODED = {"Decimal", "VariableScaleDecimal", "Bits", *times.INSTANT_UNITS, *times.CLOCK_UNITS}


def _reason(value: Any, text: str, field: Field) -> str:
    """A reason that groups records, a line break, and the value."""
    unit, advice = field.encoding.unit, _advice(value, text, field)
    reason = f"{field.label} does not fit {field.target}" + (f", counted in {unit}" if unit else "")
    return f"{reason}{f': {advice}' if advice else ''}\n{text[:200]}"


def _advice_for_number(text: str, field: Field) -> str:
    if field.is_csv_cell and re.fullmatch(r"\d{5}(?:[.,]\d+)?", text.strip(_PADDING)):
        return "it looks like a spreadsheet's serial date; format the column as a date there, and save the file again"
    if field.target.name == "date":
        return "a number needs the column's 'unit', such as days since 1970, or a 'format', such as yyyyMMdd"
    return "a number needs the column's 'unit': seconds, millis, micros or nanos"


def _advice(value: Any, text: str, field: Field) -> str | None:
    if field.target.name == "binary" and field.source.binary == "bytes" and field_of(field.schema, "type") == "string":
        return "the schema says string; set source.binary to the connector's binary.handling.mode"
    if field.target.name in TEMPORAL:
        if text in times.infinities(times.instant_unit(field)):
            return "to store infinity as the year 1 or 9999, add 'infinity: clamp'"
        if (
            not field.encoding.format
            and not times.instant_unit(field)
            and _LOOKS_NUMERIC.fullmatch(text.strip(_PADDING))
        ):
            return _advice_for_number(text, field)
        if times.is_finer_than_micros(text, field):
            return "declare a string, or add 'nanoseconds: cut' to drop the digits past the microsecond"
        if not re.match(r"-?[0-9]{4}", text):
            return "give the column's 'format', such as dd/MM/yyyy or MM/dd/yyyy"
    elif field.target.name in numbers.NUMERIC:
        if field.is_csv_cell and re.search("[0-9][, ][0-9]", text):
            return "set source.csv.decimal_mark to ',' or '.'"
        if type(value) is str and numbers.strings_are_ambiguous(field):
            is_declared = field.encoding.source_scale is not None
            fix = "check source.decimals" if is_declared else "set source.decimals, or 'source_scale'"
            return f"the value is a string; {fix}"
    return None
