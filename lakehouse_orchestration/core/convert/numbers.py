"""Numbers, bytes and bit strings. Each function gives None where the value does not fit exactly."""

from __future__ import annotations

import binascii
import math
import re
from collections.abc import Sequence
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.types import INTEGER_DIGITS
from lakehouse_orchestration.core.comparison import is_set
from lakehouse_orchestration.core.convert.field import Field
from lakehouse_orchestration.core.json_values import (
    Fraction,
    encode,
    field_of,
    integer_of,
    loses_digits,
    text_of,
    written,
)
from lakehouse_orchestration.core.value_columns import Scalars
from lakehouse_orchestration.storage.arrow_schema import arrow_type, conformed

NUMERIC = (*INTEGER_DIGITS, "decimal", "float", "double")
_BITS = {"tinyint": 7, "smallint": 15, "int": 31, "bigint": 63}
_NUMBER = re.compile(r"[+-]?(?:\d{1,1500}+(?:\.\d{0,1500}+)?|\.\d{1,1500}+)(?:[eE][+-]?\d{1,4})?", re.ASCII)
_NOT_FINITE = re.compile(r"nan|[+-]?inf(?:inity)?", re.ASCII | re.IGNORECASE)
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}(?:==)?|[A-Za-z0-9+/]{3}=?)?")
_MAX_ENCODED_BYTES = 512


def base64_bytes(text: str) -> bytes | None:
    packed = text if "=" in text.rstrip("=") else "".join(text.split())
    return binascii.a2b_base64(f"{packed}==") if len(text) % 4 == 0 and _BASE64.fullmatch(packed) else None


def _is_fixed_scale(field: Field) -> bool:
    return field.logical_type == "Decimal" or (field.schema is None and field.encoding.source_scale is not None)


def _scale(field: Field) -> int | None:
    return field.encoding.source_scale if (scale := field.parameter("scale")) is None else scale


def is_encoded_decimal(value: Any, text: str, field: Field) -> bool:
    """Connect's Decimal, or Debezium's VariableScaleDecimal."""
    if field.logical_type == "VariableScaleDecimal":
        return True
    if type(value) is str:
        return _is_fixed_scale(field)
    return field.is_debezium and field.schema is None and text.startswith('{"scale":')


def decoded_decimal(value: Any, text: str, field: Field) -> tuple[int, int] | None:
    """The unscaled value and the scale."""
    own_scale, own_digits = text_of(field_of(value, "scale")), text_of(field_of(value, "value"))
    scale = _scale(field) if own_scale is None else integer_of(own_scale)
    content = base64_bytes(text if own_digits is None else own_digits)
    if scale is None or not content or len(content) > _MAX_ENCODED_BYTES or abs(scale) >= 2**15:
        return None
    return int.from_bytes(content, signed=True), scale


def plain_decimal(unscaled: int, scale: int) -> str:
    digits = str(abs(unscaled)).zfill(scale + 1)
    return "-" * (unscaled < 0) + (f"{digits[:-scale]}.{digits[-scale:]}" if scale > 0 else digits + "0" * -scale)


def is_bit_string(field: Field) -> bool:
    return field.logical_type == "Bits" or (field.schema is None and bool(field.encoding.bits))


def bit_string(text: str, field: Field) -> str | None:
    """Debezium's little-endian bytes as `1000000011`."""
    content, width = base64_bytes(text), field.parameter("length") or field.encoding.bits
    if content is None or len(content) > _MAX_ENCODED_BYTES:
        return None
    number = int.from_bytes(content, "little")
    # A bit string of unbounded width has the largest integer as its length.
    if width is None or width > 4096:
        return f"{number:b}".zfill(8 * len(content))
    return f"{number:b}".zfill(width) if number.bit_length() <= width else None


def strings_are_ambiguous(field: Field) -> bool:
    """Digits are base64 too, so a string could be either."""
    return field.is_debezium and field.source.decimals == "precise" and field.schema is None


def _number_text(value: Any, text: str, field: Field) -> str | None:
    """The number in a value as decimal text, however it was encoded."""
    if field.is_csv_cell:
        return _local_number(text.strip(" \u00a0\t"), field.source.csv.decimal_mark)
    if is_encoded_decimal(value, text, field):
        decoded = decoded_decimal(value, text, field)
        return decoded and f"{decoded[0]}E{-decoded[1]}"
    if is_bit_string(field):
        bits = bit_string(text, field)
        return str(int(bits, 2)) if bits and len(bits.lstrip("0")) <= 64 else None
    if type(value) is bool and field.is_debezium and field_of(field.schema, "type") == "boolean":
        # MySQL's BOOLEAN is an integer, and is sent as one in a snapshot.
        return str(int(value))
    if type(value) is str:
        return None if strings_are_ambiguous(field) and not _NOT_FINITE.fullmatch(text) else text
    return written(value) if type(value) is Fraction and field.target.name not in ("float", "double") else text


def _local_number(text: str, decimal_mark: str | None) -> str | None:
    """Thousands separators are read only once the decimal mark is declared: `1,234` could be either."""
    if decimal_mark is None:
        return text
    grouping = f"[{'.' if decimal_mark == ',' else ','} '\u00a0\u202f]"
    sound = rf"[+-]?(?:\d*|\d{{1,3}}(?:{grouping}\d{{3}})+)(?:[{decimal_mark}]\d*)?(?:[eE].*)?"
    return re.sub(grouping, "", text).replace(",", ".") if re.fullmatch(sound, text, re.ASCII) else None


def exact_decimal(text: str, precision: int, scale: int) -> Decimal | None:
    try:
        context = Context(precision, traps=[Inexact, InvalidOperation])
        return Decimal(text).quantize(Decimal(1).scaleb(-scale), context=context) if _NUMBER.fullmatch(text) else None
    except (Inexact, InvalidOperation):
        return None


def to_number(value: Any, text: str, field: Field) -> Any:
    number, target = _number_text(value, text, field), field.target
    if number is None:
        return None
    if target.name in ("float", "double"):
        double = _to_double(number, value)
        return double if double is None or target.name == "double" else _to_float(double, number)
    if loses_digits(value):
        return None
    if target.name == "decimal":
        return exact_decimal(number, target.precision, target.scale)
    whole = exact_decimal(number, 19, 0) if (integer := integer_of(number)) is None else integer
    limit = 1 << _BITS[target.name]
    return int(whole) if whole is not None and -limit <= whole < limit else None


def _to_double(text: str, value: Any) -> float | None:
    """The nearest double stands for a fraction; an integer must come back as it went in."""
    if _NOT_FINITE.fullmatch(text):
        return float(text) if type(value) is str else None
    if not _NUMBER.fullmatch(text) or math.isinf(double := float(text)):
        return None
    if double == 0:
        return None if loses_digits(value) or Decimal(text) else double
    if not text.lstrip("+-").isdecimal() or abs(integer := int(text)) >= 10**38:
        return double
    return double if integer == (int(double) if abs(integer) < 2**63 else Decimal(repr(double))) else None


def _to_float(double: float, text: str) -> float | None:
    """It must be the float itself or, unless it is an integer, a way in which Java writes that float."""
    with np.errstate(over="ignore"):
        single = np.float32(double)
    spellings = [float(single)] + ([] if text.lstrip("+-").isdecimal() else [float(str(single))])
    # Before version 19, Java gives these a digit or two more than they need.
    if len(spellings) > 1 and (abs(single) >= 2**24 or abs(math.frexp(single)[0]) == 0.5):
        spellings += [float(f"{float(single):.{digits}g}") for digits in (8, 9)]
    return float(single) if math.isnan(double) or double in spellings else None


def all_match(texts: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(texts, pattern)).as_py() is not False


def usual_numbers(values: Sequence[Any], kinds: set[type], field: Field) -> pa.Array | None:
    """The whole column at once, if its values have their usual spelling. It raises if one of them does not fit."""
    target, kind = field.target, arrow_type(field.target)
    if is_bit_string(field) or field.logical_type == "VariableScaleDecimal" or target.name == "float":
        return None
    if kinds == {int} and target.name in INTEGER_DIGITS:
        return pa.array(values, kind)
    if isinstance(values, Scalars) and kinds <= {int, Fraction}:
        texts = values.array.cast(pa.string())
    elif kinds <= {int, Fraction}:
        texts = pc.split_pattern(pa.array([encode(list(values))[1:-1]], pa.string()), ",").flatten()
        texts = pc.if_else(pc.equal(texts, "null"), None, texts)
    elif kinds != {str}:
        return None
    elif _is_fixed_scale(field) and not field.is_csv_cell:
        return _usual_encoded_decimals(values, field)
    elif strings_are_ambiguous(field):
        return None
    else:
        texts = pa.array(values, pa.string())
    point = "," if field.is_csv_cell and field.source.csv.decimal_mark == "," else r"\."
    fraction = "" if target.name in INTEGER_DIGITS else rf"(?:{point}\d{{1,18}})?"
    if not all_match(texts, rf"^-?\d{{1,15}}{fraction}$"):
        return None
    found = (pc.replace_substring(texts, ",", ".") if point == "," else texts).cast(kind)
    # JSON's -0.0 is stored as 0.0.
    return pc.add(found, 0.0) if target.name == "double" and kinds != {str} else found


def _usual_encoded_decimals(values: Sequence[Any], field: Field) -> pa.Array | None:
    scale = _scale(field)
    if field.target.name != "decimal" or scale is None or not 0 <= scale <= field.target.scale:
        return None
    texts = pa.array(values, pa.string())
    digits = pc.ascii_rtrim(padded := texts.fill_null("AA=="), "=")
    sizes = pc.binary_length(digits).to_numpy() * 6 // 8
    if sizes.min() < 1 or sizes.max() > 8 or (pc.binary_length(padded).to_numpy() != (sizes + 2) // 3 * 4).any():
        return None
    try:
        # Filled up with zeros to nine bytes each, they are one text of base64.
        decoded = binascii.a2b_base64(pc.ascii_rpad(digits, 12, "A").buffers()[2][: 12 * len(texts)], strict_mode=True)
    except binascii.Error:
        return None
    leading = np.frombuffer(decoded, np.dtype([("first", ">i8"), ("last", "u1")]))["first"].astype(np.int64)
    unscaled = pa.array(leading >> (64 - 8 * sizes), mask=~is_set(texts))
    return conformed(unscaled, pa.decimal128(38, 0)).view(pa.decimal128(38, scale)).cast(arrow_type(field.target))
