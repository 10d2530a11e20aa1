"""SQL's comparisons, logic and arithmetic, with Spark's rules for NULL, NaN, overflow and decimals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.errors import SqlFailure
from lakehouse_orchestration.config.types import INTEGER_DIGITS
from lakehouse_orchestration.core.comparison import is_set, mask, scalar_columns, where
from lakehouse_orchestration.core.sql.expression import (
    BOOLEAN,
    DOUBLE,
    FLOATING,
    NUMERIC,
    VOID,
    Expression,
    NeedsSpark,
    alike,
    as_decimal,
    call,
    cast,
    decimal_type,
)
from lakehouse_orchestration.storage.arrow_schema import arrow_type


def condition(value: Expression) -> Expression:
    if value.kind not in (BOOLEAN, VOID):
        raise NeedsSpark(f"{value.kind} as a condition")
    return cast(value, BOOLEAN)


def _strictly(
    kind: Any, function: Callable[[pa.Array, pa.Array], Any], left: Expression, right: Expression
) -> Expression:
    """Spark does not evaluate the right side where the left is NULL."""

    def run(rows: pa.Table) -> Any:
        own = left(rows)
        return function(own, right.on(is_set(own), rows))

    return Expression(kind, run)


def compare(function: Callable[..., Any], left: Expression, right: Expression) -> Expression:
    left, right = alike([left, right])
    if left.kind.children:
        raise NeedsSpark(f"comparing two of {left.kind}")
    return _strictly(BOOLEAN, lambda one, other: function(*scalar_columns(one), *scalar_columns(other)), left, right)


def connect(left: Expression, right: Expression, *, is_or: bool) -> Expression:
    left, right = condition(left), condition(right)

    def run(rows: pa.Table) -> pa.Array:
        own = left(rows)
        other = right.on(~mask(own if is_or else pc.invert(own)), rows)
        return (pc.or_kleene if is_or else pc.and_kleene)(own, other)

    return Expression(BOOLEAN, run)


def case(tests: Sequence[Expression], results: Sequence[Expression]) -> Expression:
    """There is one more result than tests: that of ELSE."""
    if any(test.kind == VOID for test in tests):
        raise NeedsSpark("NULL as a condition")
    tests, results = list(map(condition, tests)), alike(results)

    def run(rows: pa.Table) -> pa.Array:
        is_open, chosen = np.ones(len(rows), bool), []
        for test in tests:
            chosen.append(is_open & mask(test.on(is_open, rows)))
            is_open = is_open & ~chosen[-1]
        found = results[-1].on(is_open, rows)
        for is_chosen, result in zip(chosen, results, strict=False):
            found = where(is_chosen, result.on(is_chosen, rows), found)
        return found

    return Expression(results[0].kind, run)


def is_null(value: Expression) -> Expression:
    return call(BOOLEAN, lambda values: values.is_null(), value)


def negation(value: Expression) -> Expression:
    return call(BOOLEAN, pc.invert, condition(value))


def coalesce(*values: Expression) -> Expression:
    return case([negation(is_null(value)) for value in values[:-1]], values)


def _numbers(*values: Expression) -> set[str]:
    names = {value.kind.name for value in values}
    if not names <= set(NUMERIC):
        raise NeedsSpark(f"arithmetic on {' and '.join(sorted(names))}")
    return names


def arithmetic(name: str, left: Expression, right: Expression) -> Expression:
    """`name` is add, subtract or multiply."""
    names = _numbers(left, right)
    if "decimal" not in names or not names.isdisjoint(FLOATING):
        left, right = alike([left, right])
        return _strictly(left.kind, getattr(pc, f"{name}_checked"), left, right)
    one, other = as_decimal(left), as_decimal(right)
    scale, whole_digits = max(one.scale, other.scale), max(each.precision - each.scale for each in (one, other))
    is_product = name == "multiply"
    kind = (
        decimal_type(one.precision + other.precision + 1, one.scale + other.scale)
        if is_product
        else decimal_type(whole_digits + scale + 1, scale)
    )
    exactly = getattr(pc, name)
    return _strictly(kind, lambda *sides: exactly(*sides).cast(arrow_type(kind)), cast(left, one), cast(right, other))


def divide(left: Expression, right: Expression, *, is_remainder: bool) -> Expression:
    names = _numbers(left, right)
    if (is_remainder and not names <= set(INTEGER_DIGITS)) or ("decimal" in names and names.isdisjoint(FLOATING)):
        raise NeedsSpark(f"dividing {left.kind} by {right.kind}")
    left, right = alike([left, right]) if is_remainder else (cast(left, DOUBLE), cast(right, DOUBLE))

    def run(divisor: pa.Array, dividend: pa.Array) -> pa.Array:
        is_known = is_set(divisor) & is_set(dividend)
        top, bottom = (each.fill_null(1).to_numpy() for each in (dividend, divisor))
        if (is_known & (bottom == 0)).any():
            raise SqlFailure("Division by zero.")
        with np.errstate(all="ignore"):
            return pa.array(np.fmod(top, bottom) if is_remainder else top / bottom, mask=~is_known)

    return _strictly(left.kind, run, right, left)


def signed(name: str, value: Expression) -> Expression:
    """`name` is negate or abs."""
    _numbers(value)
    return call(value.kind, getattr(pc, f"{name}_checked"), value)
