"""JSON values in the binary encoding of Parquet's and Delta's variant type."""

from __future__ import annotations

import itertools
import math
import struct
from decimal import Decimal
from typing import Any

from lakehouse_orchestration.core.json_values import Fraction, written

_MAX_DEPTH = 100
# The ids of primitive types. A value's first byte has the id above two bits of zeros.
_NULL, _TRUE, _FALSE, _DOUBLE, _LONG_STRING = 0, 1, 2, 7, 16
_INTEGERS, _DECIMALS = {3: 1, 4: 2, 5: 4, 6: 8}, {8: (9, 4), 9: (18, 8), 10: (38, 16)}
_SHORT_STRING, _OBJECT, _ARRAY = 1, 2, 3


def encoded(document: Any) -> dict[str, bytes] | None:
    """None if it nests too deeply, or has a number that neither a decimal nor a double holds exactly."""
    names: dict[str, int] = {}
    try:
        value = _value(document, names, 0)
    except (ValueError, ArithmeticError):
        return None
    texts = [name.encode() for name in names]
    width = _width(max(len(texts), sum(map(len, texts))))
    return {
        "value": value,
        "metadata": bytes([1 | width - 1 << 6]) + _packed([len(texts)], width) + _joined(texts, width),
    }


def _width(largest: int) -> int:
    return max(1, (largest.bit_length() + 7) // 8)


def _packed(numbers: Any, width: int) -> bytes:
    return b"".join(number.to_bytes(width, "little") for number in numbers)


def _joined(parts: list[bytes], width: int) -> bytes:
    return _packed(itertools.accumulate(map(len, parts), initial=0), width) + b"".join(parts)


def _value(value: Any, names: dict[str, int], depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise ValueError("too deep")
    if type(value) is str:
        text = value.encode()
        head = (
            bytes([_SHORT_STRING | len(text) << 2])
            if len(text) < 64
            else struct.pack("<BI", _LONG_STRING << 2, len(text))
        )
        return head + text
    if type(value) in (int, Fraction):
        return _number(value)
    if not isinstance(value, dict | list):
        return bytes([(_NULL if value is None else _TRUE if value else _FALSE) << 2])
    # Readers search an object's fields by their names' order.
    keys = sorted(value, key=lambda name: name.encode("utf-16-be")) if isinstance(value, dict) else range(len(value))
    items = [_value(value[key], names, depth + 1) for key in keys]
    width, is_large = _width(sum(map(len, items))), len(items) > 255
    count = _packed([len(items)], 4 if is_large else 1)
    if isinstance(value, list):
        return bytes([_ARRAY | (width - 1 | is_large << 2) << 2]) + count + _joined(items, width)
    ids = [names.setdefault(str(key), len(names)) for key in keys]
    id_width = _width(max(ids, default=0))
    head = bytes([_OBJECT | (width - 1 | id_width - 1 << 2 | is_large << 4) << 2])
    return head + count + _packed(ids, id_width) + _joined(items, width)


def _number(value: Any) -> bytes:
    for kind, size in _INTEGERS.items() if type(value) is int else ():
        if -(1 << 8 * size - 1) <= value < 1 << 8 * size - 1:
            return bytes([kind << 2]) + int(value).to_bytes(size, "little", signed=True)
    number = Decimal(written(value))
    sign, digits, exponent = number.as_tuple()
    scale, zeros = max(0, -int(exponent)), max(0, int(exponent))
    for kind, (precision, size) in _DECIMALS.items():
        if max(len(digits) + zeros, scale) <= precision:
            unscaled: int = (-1) ** sign * int("".join(map(str, digits))) * 10**zeros
            return bytes([kind << 2, scale]) + unscaled.to_bytes(size, "little", signed=True)
    if math.isinf(double := float(number)) or Decimal(repr(double)) != number:
        raise ValueError("not exact")
    return struct.pack("<Bd", _DOUBLE << 2, double)
