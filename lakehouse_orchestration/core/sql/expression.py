"""A typed expression over the rows of an Arrow table, and the casts between types, by Spark's ANSI rules."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.errors import SqlFailure
from lakehouse_orchestration.config.types import INTEGER_DIGITS, TEMPORAL, DataType, parse_type
from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.comparison import Mask, taken
from lakehouse_orchestration.storage.arrow_schema import arrow_type, conformed

BOOLEAN, INT, BIGINT, DOUBLE, STRING, DATE, TIMESTAMP = map(
    parse_type, ("boolean", "int", "bigint", "double", "string", "date", "timestamp")
)
# The type of a bare NULL.
VOID = DataType("void")
FLOATING = ("float", "double")
NUMERIC = (*INTEGER_DIGITS, "decimal", *FLOATING)


class NeedsSpark(Exception):
    """The expression is outside the subset. The message names the part."""


@dataclass(frozen=True)
class Expression:
    """`constant` holds the value of a literal."""

    kind: DataType
    run: Callable[[pa.Table], Any]
    constant: tuple[Any] | None = None

    def __call__(self, rows: pa.Table) -> pa.Array:
        try:
            return whole(self.run(rows))
        except pa.ArrowInvalid as error:
            # Without Arrow's own words, which may quote a value.
            is_division = "divide by zero" in str(error)
            raise SqlFailure("Division by zero." if is_division else f"A value overflows {self.kind}.") from None

    def on(self, wanted: Mask, rows: pa.Table) -> pa.Array:
        """Right for the `wanted` rows. As in SQL's AND and CASE, it cannot fail on the others."""
        with contextlib.suppress(SqlFailure):
            return self(rows)
        return taken(self(rows.filter(wanted)), np.where(wanted, np.cumsum(wanted) - 1, -1))


def literal(value: Any, kind: DataType) -> Expression:
    scalar = pa.scalar(value, pa.null() if kind == VOID else arrow_type(kind))
    return Expression(kind, lambda rows: pa.repeat(scalar, len(rows)), (value,))


def call(kind: DataType, function: Callable[..., Any], *arguments: Expression) -> Expression:
    return Expression(kind, lambda rows: function(*(argument(rows) for argument in arguments)))


def by_value(kind: DataType, function: Callable[..., Any], *arguments: Expression) -> Expression:
    """A Python function, which gives NULL if an argument is NULL."""

    def run(*columns: pa.Array) -> pa.Array:
        listed = zip(*(column.to_pylist() for column in columns), strict=True)
        return pa.array([None if None in values else function(*values) for values in listed], arrow_type(kind))

    return call(kind, run, *arguments)


def as_decimal(value: Expression) -> DataType:
    """An integer literal counts with its own digits."""
    if value.kind.name == "decimal":
        return value.kind
    digits = len(str(abs(value.constant[0]))) if value.constant else INTEGER_DIGITS[value.kind.name]
    return DataType("decimal", 20 if digits == 19 and not value.constant else digits, 0)


def decimal_type(precision: int, scale: int) -> DataType:
    if precision > 38:
        raise NeedsSpark("a decimal of over 38 digits")
    return DataType("decimal", precision, scale)


def alike(values: Sequence[Expression]) -> list[Expression]:
    """In the one type that Spark would give them all."""
    typed = [value for value in values if value.kind != VOID]
    if any(value.kind.name in TEMPORAL for value in typed):
        typed = [value for value in typed if not (value.kind == STRING and value.constant)]
    names = {value.kind.name for value in typed}
    if len({value.kind for value in typed}) == 1:
        kind = typed[0].kind
    elif names and names <= set(INTEGER_DIGITS):
        kind = parse_type(max(names, key=INTEGER_DIGITS.__getitem__))
    elif names and names <= {*INTEGER_DIGITS, "decimal"}:
        kinds = [as_decimal(Expression(value.kind, value.run)) for value in typed]
        scale = max(each.scale for each in kinds)
        kind = decimal_type(max(each.precision - each.scale for each in kinds) + scale, scale)
    elif names and names <= set(NUMERIC):
        kind = DOUBLE
    elif names and names <= set(TEMPORAL):
        kind = TIMESTAMP if "timestamp" in names else parse_type("timestamp_ntz")
    else:
        raise NeedsSpark(f"mixing {' and '.join(sorted(names)) or 'NULLs'}")
    return [cast(value, kind) for value in values]


def cast(value: Expression, kind: DataType) -> Expression:
    old, new, target = value.kind.name, kind.name, arrow_type(kind)
    if value.kind == kind:
        return value
    if value.kind == VOID:
        return literal(None, kind)
    if old == "string" and value.constant and new in TEMPORAL:
        return _time_literal(value.constant[0], kind)
    if old in INTEGER_DIGITS and new == "decimal" and value.constant:
        # Once and not for each row; but only a row can make it overflow.
        return call(kind, lambda own: conformed(own[:1], target).take(np.zeros(len(own), np.int32)), value)
    if old in INTEGER_DIGITS and new in (*INTEGER_DIGITS, "decimal", "string"):
        return call(kind, lambda values: conformed(values, target), value)
    if old in (*INTEGER_DIGITS, "float") and new == "double":
        return call(kind, lambda values: values.cast(target, safe=False), value)
    if old == "decimal" and new == "double":
        # Through its text, since Arrow's own cast does not always give the nearest double.
        return call(kind, lambda values: values.cast(pa.string()).cast(target), value)
    if old == new == "decimal" and value.kind.scale == kind.scale and value.kind.precision < kind.precision:
        return call(kind, lambda values: values.view(target), value)
    if old == new == "decimal":
        return call(kind, lambda values: _rounded(values, kind.scale).cast(target), value)
    if old == "decimal" and new == "string":
        return by_value(kind, lambda number: f"{number:f}", value)
    if old == "boolean" and new in (*INTEGER_DIGITS, "string"):
        return call(kind, lambda values: values.cast(target), value)
    if old in TEMPORAL and new in TEMPORAL:
        return call(kind, lambda values: values.cast(pa.timestamp("us")).cast(target, safe=False), value)
    raise NeedsSpark(f"a cast from {value.kind} to {kind}")


def _rounded(values: pa.Array, scale: int) -> pa.Array:
    roomy = values.cast(pa.decimal256(76, values.type.scale))
    return pc.round(roomy, scale, "half_towards_infinity") if scale < values.type.scale else roomy


def _time_literal(text: str | None, kind: DataType) -> Expression:
    clock = "" if kind == DATE else r"(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?)?"
    with contextlib.suppress(ValueError):
        if re.fullmatch(rf"\d{{4}}-\d\d-\d\d{clock}", text or "", re.ASCII):
            time = datetime.datetime.fromisoformat(text or "")
            return literal(time.date() if kind == DATE else time, kind)
    raise NeedsSpark(f"'{text}' as a {kind}")


def number_literal(text: str) -> Expression:
    if re.fullmatch(r"-?\d+", text) and -(2**63) <= int(text) < 2**63:
        return literal(int(text), INT if -(2**31) <= int(text) < 2**31 else BIGINT)
    if "e" in text.lower() and np.isfinite(float(text)):
        return literal(float(text), DOUBLE)
    if not re.fullmatch(r"-?\d*\.\d+", text):
        raise NeedsSpark(f"the number {text}")
    scale = len(text.partition(".")[2])
    return literal(Decimal(text), decimal_type(max(scale, len(Decimal(text).as_tuple().digits)), scale))
