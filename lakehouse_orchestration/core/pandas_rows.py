"""Which batch expectations Great Expectations can evaluate on pandas with the result that Spark would give."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.quality import Expectation
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import INTEGER_DIGITS

_NUMBERS = {*INTEGER_DIGITS, "float", "double", "decimal"}
_COMPARABLE = {*_NUMBERS, "string", "boolean"}
_STRINGS = {"string"}
# By an expectation's name, the types of column that it may have; None for any.
_TYPES: dict[str, set[str] | None] = {
    **dict.fromkeys(("table_row_count_to_be_between", "table_row_count_to_equal", "column_to_exist")),
    **dict.fromkeys(("column_values_to_be_null", "column_values_to_not_be_null")),
    **dict.fromkeys(("column_values_to_be_unique", "column_unique_value_count_to_be_between"), _COMPARABLE),
    **dict.fromkeys(("column_values_to_be_in_set", "column_values_to_not_be_in_set"), _COMPARABLE),
    **dict.fromkeys(("column_value_lengths_to_be_between", "column_value_lengths_to_equal"), _STRINGS),
    **{f"column_{part}_to_be_between": _NUMBERS for part in ("values", "mean", "min", "max", "sum", "stdev")},
}
# A double holds every decimal of so many digits.
_MAX_DIGITS = 15


def outside_pandas(table: Table) -> list[Expectation]:
    def suits(expectation: Expectation) -> bool:
        spelled = str(expectation.type).replace("_", "").lower().removeprefix("expect")
        name = next((name for name in _TYPES if name.replace("_", "") == spelled), None)
        if name is None or "row_condition" in expectation.arguments:
            return False
        column, types = str(expectation.arguments.get("column", "")), _TYPES[name]
        if column not in table.columns:
            return "." not in column
        kind = table.columns[column].data_type
        return types is None or (kind.name in types and kind.precision <= _MAX_DIGITS)

    return [each for each in table.expectations if each.scope == "batch" and not suits(each)]


def has_nan(rows: pa.Table) -> bool:
    """pandas takes NaN for a missing value, and Spark does not."""
    return any(pc.any(pc.is_nan(values)).as_py() for values in rows.columns if pa.types.is_floating(values.type))


def as_pandas(rows: pa.Table) -> Any:
    import pandas

    def plain(values: Any) -> Any:
        return values.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(values.type) else values

    def nullable(kind: pa.DataType) -> Any:
        return pandas.Int64Dtype() if pa.types.is_integer(kind) else None

    return pa.table(list(map(plain, rows.columns)), names=rows.column_names).to_pandas(types_mapper=nullable)
