"""Column types as Arrow has them, and the conversion of stored values to a table's present types."""

from __future__ import annotations

from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.types import DataType

_SCALARS = {
    "tinyint": pa.int8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "variant": pa.struct([pa.field(name, pa.binary(), nullable=False) for name in ("value", "metadata")]),
}


@cache
def arrow_type(kind: DataType) -> pa.DataType:
    match kind.name:
        case "struct":
            return pa.struct([(name, arrow_type(child)) for name, child in kind.children])
        case "array":
            return pa.list_(pa.field("element", arrow_type(kind.item)))
        case "map":
            return pa.map_(arrow_type(kind.children[0][1]), arrow_type(kind.item))
        case "decimal":
            return pa.decimal128(kind.precision, kind.scale)
    return _SCALARS[kind.name]


def conformed(values: Any, kind: pa.DataType) -> Any:
    """`values` in a type that may be wider. Struct fields are matched by name, and one that they lack is NULL."""
    if values.type == kind:
        return values
    if pa.types.is_null(values.type):
        return pa.nulls(len(values), kind)
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array([conformed(chunk, kind) for chunk in values.chunks], kind)
    if not pa.types.is_nested(kind):
        return _widened(values, kind)
    nulls = values.is_null() if values.null_count else None
    if pa.types.is_struct(kind):
        had = dict(zip(values.type.names, values.flatten(), strict=True))
        children = [conformed(had.get(field.name, pa.nulls(len(values))), field.type) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=nulls)
    # A copy, since Arrow takes no mask beside the offsets of a slice.
    offsets = pc.add(values.offsets, pa.scalar(0, values.offsets.type)).cast(pa.int32())
    if pa.types.is_map(kind):
        keys, items = values.values.flatten()
        keys, items = conformed(keys, kind.key_type), conformed(items, kind.item_type)
        return pa.MapArray.from_arrays(offsets, keys, items, type=kind, mask=nulls)
    return pa.ListArray.from_arrays(offsets, conformed(values.values, kind.value_type), type=kind, mask=nulls)


def _widened(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_integer(values.type) and pa.types.is_decimal(kind):
        # Arrow asks for room for every value of the integer type, and not only for these values.
        values = values.cast(pa.decimal128(19, 0))
    return values.cast(kind)
