"""PostgreSQL's types: the column that holds what Debezium sends for each, and the same value as text in SQL."""

from __future__ import annotations

from typing import Any

from lakehouse_orchestration.sources.databases.base import Form, SourceColumn, decimal_type, time_unit

# A cast to text would drop the padding of a char(n), and add a mask to an inet.
_OUTPUT, _NUMBER = "format('%s', {0})", "trim_scale({0}::numeric)::text"
_TIMESTAMP = "to_char(least(greatest(%s, '0001-01-01'), '9999-12-31 23:59:59.999999'), 'YYYY-MM-DD HH24:MI:SS.US')"
_INTERVAL = (
    "format('P%sY%sM%sDT%sH%sM%sS', extract(year FROM {0}), extract(month FROM {0}), extract(day FROM {0}), "
    "extract(hour FROM {0}), extract(minute FROM {0}), trim_scale(extract(second FROM {0})::numeric))"
)
_TEXTS = (
    *("text", "varchar", "bpchar", "citext", "name", "uuid", "xml", "ltree", "inet", "cidr", "macaddr", "macaddr8"),
    *("int4range", "int8range", "numrange", "daterange", "tsrange", "tstzrange", "enum"),
)
_TYPES: dict[str, tuple[str, Form, str]] = {
    **dict.fromkeys(_TEXTS, ("string", "text", _OUTPUT)),
    **dict.fromkeys(("json", "jsonb"), ("string", "json", "{0}::text")),
    **dict.fromkeys(("bit", "varbit"), ("string", "bits", "ltrim({0}::text, '0')")),
    "hstore": ("string", "json", "{0}::json::text"),
    "int2": ("smallint", "number", "{0}::text"),
    "int4": ("int", "number", "{0}::text"),
    "int8": ("bigint", "number", "{0}::text"),
    "oid": ("bigint", "number", "{0}::text"),
    "numeric": ("string", "number", _NUMBER),
    "money": ("decimal(38,2)", "number", _NUMBER),
    "float4": ("float", "float", "{0}::float8::text"),
    "float8": ("double", "double", "{0}::text"),
    "bool": ("boolean", "boolean", "{0}::int::text"),
    "bytea": ("binary", "binary", "encode({0}, 'hex')"),
    "date": ("date", "date", "to_char(least(greatest({0}, '0001-01-01'), '9999-12-31')::timestamp, 'YYYY-MM-DD')"),
    "timestamp": ("timestamp_ntz", "timestamp", _TIMESTAMP % "{0}"),
    "timestamptz": ("timestamp", "timestamp", _TIMESTAMP % "{0} AT TIME ZONE 'UTC'"),
    "time": ("string", "text", "{0}::text"),
    "timetz": ("string", "text", "({0} AT TIME ZONE 'UTC')::time::text || 'Z'"),
    "interval": ("string", "text", _INTERVAL),
}
# Debezium sends the arrays of these as their text, in bytes.
_NOT_IN_ARRAYS = ("money", "bit", "varbit", "interval", "xml", "hstore", "citext")


def source_column(name: str, native: str, modifier: int, *, is_array: bool) -> SourceColumn:
    """`native` is the base type of the column, or of its elements, and `modifier` its typmod."""
    if native not in _TYPES or (is_array and native in _NOT_IN_ARRAYS):
        return SourceColumn(name, native, None, "binary", f"encode(convert_to({_OUTPUT}, 'UTF8'), 'hex')")
    kind, form, as_text = _TYPES[native]
    encoding: dict[str, Any] = {"infinity": "clamp"} if form in ("date", "timestamp") else {}
    if native == "numeric" and modifier >= 0:
        kind = decimal_type((modifier - 4) >> 16, (modifier - 4) & 0xFFFF)
    elif native in ("timestamp", "time", "interval"):
        encoding["unit"] = "micros" if native == "interval" or is_array else time_unit(modifier)
    elif form == "bits" and modifier == 1:
        kind, form, as_text = "boolean", "boolean", "{0}::text"
    elif form == "bits" and 0 < modifier <= 4096:
        encoding["bits"] = modifier
    return SourceColumn(
        name, native, {"type": f"array<{kind}>" if is_array else kind} | encoding, form, as_text, is_array
    )
