"""Rows as text and as hashes, exactly as the SQL in `sources/databases` makes them in a database.

A text need only be the same for usual values. Where two differ, `are_alike` has the last word.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from decimal import Decimal
from hashlib import md5
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.types import INTEGER_DIGITS, DataType
from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.comparison import Indexes

HASH_BITS = 60
_BETWEEN_ELEMENTS, _NULL, _BETWEEN_COLUMNS = "\x1d", "\x1e", "\x1f"
# The column types that can be written in each form.
_TYPES = {
    "number": (*INTEGER_DIGITS, "decimal", "string"),
    "boolean": (*INTEGER_DIGITS, "boolean"),
    "timestamp": ("timestamp", "timestamp_ntz"),
    **dict.fromkeys(("float", "double"), ("float", "double")),
    **dict.fromkeys(("text", "json", "bits"), ("string",)),
    "binary": ("binary",),
    "date": ("date",),
}


def has_form(kind: DataType, form: str, *, is_array: bool) -> bool:
    return (kind.name == "array") == is_array and (kind.item if is_array else kind).name in _TYPES[form]


def texts(column: Any, form: str) -> pa.Array:
    values = whole(column)
    if pa.types.is_list(values.type):
        elements = texts(values.flatten(), form).fill_null("NULL")
        offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(values).fill_null(0))]).astype(np.int32)
        joined = pc.binary_join(pa.ListArray.from_arrays(offsets, elements, mask=values.is_null()), _BETWEEN_ELEMENTS)
        return pc.binary_join_element_wise("[", joined, "]", "")
    if form == "number" and not pa.types.is_integer(values.type):
        return _without_trailing_zeros(values.cast(pa.string()))
    if form == "binary":
        return pa.array([None if value is None else value.hex() for value in values.to_pylist()], pa.string())
    if form == "bits":
        return pc.ascii_ltrim(values, "0")
    steps = {"boolean": [pa.int64()], "float": [pa.float32(), pa.float64()], "timestamp": [pa.timestamp("us")]}
    for kind in (*steps.get(form, ()), pa.string()):
        values = values.cast(kind)
    return values


def _without_trailing_zeros(numbers: pa.Array) -> pa.Array:
    if pc.any(pc.match_substring_regex(numbers, r"^-?[\d.]+E[+-]?\d{1,2}$")).as_py():
        # Arrow writes a small decimal with an exponent.
        numbers = pa.array([each and format(Decimal(each), "f") for each in numbers.to_pylist()], pa.string())
    trimmed = pc.ascii_rtrim(pc.ascii_rtrim(numbers, "0"), ".")
    return pc.if_else(pc.match_substring(numbers, "."), trimmed, numbers)


def hashes(columns: Sequence[pa.Array]) -> Indexes:
    """For each row of the texts, the first bits of an MD5, which every database can compute."""
    joined = pc.binary_join_element_wise(*columns, _BETWEEN_COLUMNS, null_handling="replace", null_replacement=_NULL)
    digests = b"".join([md5(row, usedforsecurity=False).digest() for row in joined.cast(pa.binary()).to_pylist()])
    return (np.frombuffer(digests, ">u8")[::2] >> np.uint64(64 - HASH_BITS)).astype(np.int64)


def are_alike(one: str | None, other: str | None, form: str, *, is_array: bool = False) -> bool:
    if one == other or one is None or other is None:
        return one == other
    if is_array:
        own, others = (text[1:-1].split(_BETWEEN_ELEMENTS) for text in (one, other))
        return len(own) == len(others) and all(are_alike(*pair, form) for pair in zip(own, others, strict=True))
    with contextlib.suppress(ValueError):
        if form in ("float", "double"):
            rounded = np.float32 if form == "float" else float
            return bool(np.array_equal(rounded(float(one)), rounded(float(other)), equal_nan=True))
        if form == "json":
            return _parsed(one) == _parsed(other)
    return False


def _parsed(text: str) -> str:
    """Whatever its spacing and the order of its fields."""
    return json.dumps(
        json.loads(text, parse_float=Decimal), sort_keys=True, default=lambda n: [None, str(n.normalize())]
    )


def readable(text: str | None) -> str | None:
    return text and text.replace(_BETWEEN_ELEMENTS, ", ")[:200]
