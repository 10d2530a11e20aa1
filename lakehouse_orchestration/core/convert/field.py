"""Where a value stands, and all that decides how it is read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import pyarrow as pa

from lakehouse_orchestration.config.column import Column, SourceEncoding
from lakehouse_orchestration.config.source import Source
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.core.json_values import field_of, integer_of, text_of

Schema = dict[str, Any]


class SparkFunctions(Protocol):
    """What a table file can ask for that only Spark computes. Each takes and gives whole columns."""

    def evaluate(self, sql: str, rows: pa.Table, kind: DataType) -> pa.Array: ...

    def parse_times(self, texts: pa.Array, pattern: str) -> pa.Array: ...

    def to_utc(self, times: pa.Array, zone: str) -> pa.Array: ...


@dataclass(frozen=True)
class Field:
    """A column, or a place inside one. `schema` is its Kafka Connect schema, where the record has one."""

    label: str
    target: DataType
    column: Column
    source: Source
    schema: Schema | None
    spark: SparkFunctions | None = None
    path: str = ""
    is_nested: bool = False

    @cached_property
    def encoding(self) -> SourceEncoding:
        return self.column.encoding_of(self.path)

    @cached_property
    def logical_type(self) -> str:
        return (text_of(field_of(self.schema, "name")) or "").rpartition(".")[2]

    @property
    def is_csv_cell(self) -> bool:
        return self.source.encoding == "csv" and not self.is_nested

    @property
    def is_debezium(self) -> bool:
        return self.source.is_debezium

    def parameter(self, name: str) -> int | None:
        return integer_of(text_of(field_of(self.schema, "parameters", name)))


def fields_of(schema: Any) -> list[Any] | None:
    """The fields of a Connect struct."""
    fields = field_of(schema, "fields")
    return fields if isinstance(fields, list) else None


def schema_of(fields: list[Any] | None, *names: str) -> Schema | None:
    """That of the first of `names` that is among a Connect struct's fields."""
    return next((each for name in names for each in fields or () if field_of(each, "field") == name), None)
