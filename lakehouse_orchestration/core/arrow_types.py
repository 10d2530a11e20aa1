"""Column types in Arrow, and tables that have a given set of columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.storage.arrow_schema import arrow_type, conformed

Columns = Mapping[str, DataType]


def arrow_schema(columns: Columns) -> pa.Schema:
    return pa.schema([(name, arrow_type(kind)) for name, kind in columns.items()])


def whole(column: Any) -> pa.Array:
    """A column as one array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def shaped(columns: Columns, given: Mapping[str, Any], count: int) -> pa.Table:
    """A table of `columns`. One that is not `given` is NULL, and a single value is repeated."""

    def filled(value: Any, kind: pa.DataType) -> pa.Array:
        if isinstance(value, pa.Array | pa.ChunkedArray):
            return conformed(value, kind)
        return pa.nulls(count, kind) if value is None else pa.repeat(pa.scalar(value, kind), count)

    schema = arrow_schema(columns)
    return pa.table([filled(given.get(field.name), field.type) for field in schema], schema=schema)


def columns_of(rows: pa.Table, names: Iterable[str] | None = None) -> dict[str, Any]:
    return {name: rows[name] for name in (rows.column_names if names is None else names)}


def with_columns(rows: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """`rows`, with these columns replaced or added."""
    return pa.table(columns_of(rows) | dict(columns))


def stacked(parts: Iterable[pa.Table], columns: Columns) -> pa.Table:
    """The parts, one below the other. With none, an empty table of `columns`."""
    listed = list(parts)
    return pa.concat_tables(listed) if listed else shaped(columns, {}, 0)
