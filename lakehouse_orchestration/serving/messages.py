"""A table's rows as messages for Flink's `upsert-kafka` and `debezium-json`, and the SQL that reads them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from lakehouse_orchestration.config.serving import Publish
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.core.columns import record_labels

# The key of a table that has none: the record that the row comes from.
RECORD = "_record"

_encode = msgspec.json.Encoder().encode
_FLINK_TYPES = {"binary": "BYTES", "timestamp": "TIMESTAMP_LTZ(6)", "timestamp_ntz": "TIMESTAMP(6)"}


def with_record(rows: pa.Table) -> pa.Table:
    return rows.drop_columns("_position").append_column(RECORD, record_labels(rows))


def as_json(rows: pa.Table, kinds: Mapping[str, DataType]) -> list[bytes]:
    """Decimals are strings, times are in ISO 8601, and bytes in base64."""
    listed = rows.to_pylist(maps_as_pydicts="lossy")
    for name in (name for name in rows.column_names if any(map(kinds[name].contains, ("float", "double")))):
        for row in listed:
            row[name] = _with_infinities(row[name])
    return list(map(_encode, listed))


def _with_infinities(value: Any) -> Any:
    """As Java spells them. JSON has no number for these."""
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, dict):
        return {name: _with_infinities(inner) for name, inner in value.items()}
    return list(map(_with_infinities, value)) if isinstance(value, list) else value


def values_for(publish: Publish, before: bytes | None, after: bytes | None) -> Iterator[bytes | None]:
    """What is sent under a key whose row has changed. None is a tombstone."""
    if publish.format == "debezium":
        operation = b"c" if before is None else b"d" if after is None else b"u"
        yield b'{"before":%b,"after":%b,"op":"%b"}' % (before or b"null", after or b"null", operation)
    if publish.format == "upsert" or after is None:
        yield after


class _Envelope(msgspec.Struct):
    after: msgspec.Raw


def row_in(publish: Publish, value: bytes | None) -> bytes | None:
    """The row that a published message leaves its key with."""
    if publish.format == "upsert" or value is None:
        return value
    row = bytes(msgspec.json.decode(value, type=_Envelope).after)
    return None if row == b"null" else row


def _name(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _flink_type(kind: DataType) -> str:
    if kind.name == "struct":
        return f"ROW<{', '.join(f'{_name(name)} {_flink_type(child)}' for name, child in kind.children)}>"
    if kind.children:
        return f"{kind.name.upper()}<{'STRING, ' * (kind.name == 'map')}{_flink_type(kind.item)}>"
    return _FLINK_TYPES.get(kind.name, str(kind).upper())


def flink_statements(
    name: str, publish: Publish, columns: Mapping[str, DataType], key: Sequence[str], kafka: Mapping[str, str]
) -> str:
    options = {"topic": publish.topic} | {f"properties.{setting}": value for setting, value in kafka.items()}
    options["properties.isolation.level"] = "read_committed"
    if publish.format == "upsert":
        options = {"connector": "upsert-kafka", **options}
        for part in ("key", "value"):
            options |= {f"{part}.format": "json", f"{part}.json.timestamp-format.standard": "ISO-8601"}
    else:
        options = {"connector": "kafka", **options, "scan.startup.mode": "earliest-offset", "format": "debezium-json"}
        options["debezium-json.timestamp-format.standard"] = "ISO-8601"
    lines = [f"{_name(column)} {_flink_type(kind)}" for column, kind in columns.items()]
    lines.append(f"PRIMARY KEY ({', '.join(map(_name, key))}) NOT ENFORCED")
    listed = [
        ",\n  ".join(each) for each in (lines, [f"{_text(option)} = {_text(own)}" for option, own in options.items()])
    ]
    # Compaction leaves a key's last envelope without those before it, so Flink must keep each key's row itself.
    setting = "SET 'table.exec.source.cdc-events-duplicate' = 'true';\n" * (publish.format == "debezium")
    return f"{setting}CREATE TABLE {_name(name)} (\n  {listed[0]}\n) WITH (\n  {listed[1]}\n);"
