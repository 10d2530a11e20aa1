"""The types of MySQL and MariaDB: the column that holds what Debezium sends for each, and the value as text in SQL."""

from __future__ import annotations

from typing import Any

from lakehouse_orchestration.sources.databases.base import Form, SourceColumn, decimal_type, time_unit

_TEXT = "CONVERT({0} USING utf8mb4)"
_TRIMMED = "IF(LOCATE('.', {0}), TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {0})), CAST({0} AS CHAR))"
# Debezium sends a zero date as NULL.
_TIMESTAMP = "IF(MONTH({0}) * DAY({0}), DATE_FORMAT({0}, '%Y-%m-%d %H:%i:%s.%f'), NULL)"
_TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "set", "uuid")
_BYTES = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob")
# Signed, and unsigned.
_INTEGERS = {
    "tinyint": ("smallint", "smallint"),
    "smallint": ("smallint", "int"),
    "mediumint": ("int", "int"),
    "int": ("int", "bigint"),
    "bigint": ("bigint", "decimal(38,0)"),
    "year": ("int", "int"),
}
_TYPES: dict[str, tuple[str, Form, str]] = {
    **dict.fromkeys(_TEXTS, ("string", "text", _TEXT)),
    **dict.fromkeys(_BYTES, ("binary", "binary", "LOWER(HEX({0}))")),
    # The addition drops the zeros of ZEROFILL.
    **dict.fromkeys(_INTEGERS, ("", "number", "CAST({0} + 0 AS CHAR)")),
    "decimal": ("", "number", _TRIMMED.format("({0} + 0)")),
    "json": ("string", "json", _TEXT),
    "float": ("float", "float", "CAST({0} + 0e0 AS CHAR)"),
    "double": ("double", "double", "CAST({0} + 0e0 AS CHAR)"),
    "bit": ("string", "bits", "TRIM(LEADING '0' FROM BIN({0}))"),
    "date": ("date", "date", "IF(MONTH({0}) * DAY({0}), DATE_FORMAT({0}, '%Y-%m-%d'), NULL)"),
    "datetime": ("timestamp_ntz", "timestamp", _TIMESTAMP),
    "timestamp": ("timestamp", "timestamp", _TIMESTAMP),
    "time": ("string", "text", _TRIMMED),
}


def source_column(name: str, native: str, precision: int, scale: int, *, is_unsigned: bool) -> SourceColumn:
    """A time's `scale` is its digits past the second."""
    if native not in _TYPES:
        return SourceColumn(name, native)
    kind, form, as_text = _TYPES[native]
    encoding: dict[str, Any] = {}
    if native in _INTEGERS:
        kind = _INTEGERS[native][is_unsigned]
    elif native == "decimal":
        kind = decimal_type(precision, scale)
    elif native in ("datetime", "time"):
        encoding["unit"] = "micros" if native == "time" else time_unit(scale)
    elif native == "bit" and precision == 1:
        kind, form, as_text = "boolean", "boolean", "BIN({0})"
    elif native == "bit":
        encoding["bits"] = precision
    return SourceColumn(name, native, {"type": kind} | encoding, form, as_text)
