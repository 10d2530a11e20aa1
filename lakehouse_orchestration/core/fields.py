"""Reads a table's columns out of records' rows and Kafka keys."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.column import Column
from lakehouse_orchestration.config.source import header_name
from lakehouse_orchestration.config.sql_names import undeclared_types
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import toast
from lakehouse_orchestration.core.comparison import Mask
from lakehouse_orchestration.core.convert.field import Field, SparkFunctions, fields_of, schema_of
from lakehouse_orchestration.core.convert.nested import Converted, convert
from lakehouse_orchestration.core.formats.envelope import KafkaKey
from lakehouse_orchestration.core.json_values import ABSENT, encode, parse
from lakehouse_orchestration.core.objects import Objects
from lakehouse_orchestration.core.value_columns import absent_among, kinds_of, only_where


@lru_cache(256)
def _flags(condition: str, declared: tuple[str, ...]) -> dict[str, Column]:
    return {name: Column.model_validate(kind) for name, kind in undeclared_types(condition, declared).items()}


def readable_columns(table: Table) -> dict[str, Column]:
    """The declared columns, and the fields that only `delete_when` uses."""
    return table.columns | (_flags(table.delete_when, tuple(table.columns)) if table.delete_when else {})


def field_names(table: Table, name: str, column: Column) -> list[str]:
    """What records call a column. Those from before a rename use the old name."""
    fields = dict.fromkeys(filter(None, (column.source_field or name, column.renamed_from)))
    return [header_name(each) if table.source.encoding == "csv" else each for each in fields]


def key_fields(key: KafkaKey, table: Table) -> dict[str, Any] | None:
    """A Kafka key's fields. A key that is no object stands for the table's only key column."""
    is_wrapped = isinstance(key.value, dict) and {"schema", "payload"} <= key.value.keys()
    inner = key.value["payload"] if is_wrapped else key.value
    if isinstance(inner, dict) or len(table.identity) > 1:
        return inner if isinstance(inner, dict) else None
    (name,) = table.identity
    # The text 1.10 must stay as it is in a string column.
    if inner is ABSENT or (table.columns[name].type == "string" and not is_wrapped and type(inner) is not str):
        inner = ABSENT if key.text is None or "\0" in key.text else key.text
    return {table.field_of(name): inner}


@dataclass
class ReadColumn(Converted):
    """`unchanged` are the rows that leave the column as it was."""

    unchanged: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class ColumnReader:
    """For records that share the Connect schemas `row_fields`. Where they have none, a record's key may."""

    table: Table
    row_fields: list[Any] | None
    keys: Mapping[int, KafkaKey]
    spark: SparkFunctions | None

    def values_of(self, name: str, rows: Objects) -> Sequence[Any]:
        return rows.first_of(field_names(self.table, name, readable_columns(self.table)[name]))

    def read(self, name: str, values: Sequence[Any], is_partial: Mask | None = None) -> ReadColumn:
        table, column = self.table, readable_columns(self.table)[name]
        unchanged = []
        if table.updates == "partial":
            unchanged = np.flatnonzero(absent_among(values)).tolist()
        elif is_partial is not None and is_partial.any():
            unchanged = np.flatnonzero(absent_among(values) & is_partial).tolist()
        has_default = table.updates != "partial" and column.default is not None and name not in table.identity
        if has_default and type(ABSENT) in kinds_of(values):
            default = parse(json.dumps(column.default))
            values = [default if value is ABSENT else value for value in values]
        if table.source.encoding == "csv":
            nulls = {"", *table.source.csv.null_values}
            values = [None if type(value) is str and value.strip(" ") in nulls else value for value in values]
        if table.is_debezium and toast.can_be_placeholder(column.data_type):
            is_given = np.ones(len(values), bool)
            is_given[placeholders := toast.placeholders_among(values, table.source.unavailable_value)] = False
            values, unchanged = only_where(is_given, values), unchanged + placeholders
        return ReadColumn(**vars(self._converted(name, column, values)), unchanged=unchanged)

    def _converted(self, name: str, column: Column, values: Sequence[Any]) -> Converted:
        names = field_names(self.table, name, column)
        place = Field(name, column.data_type, column, self.table.source, schema_of(self.row_fields, *names), self.spark)
        by_schema: dict[bytes, list[int]] = defaultdict(list)
        for index, key in self.keys.items() if self.row_fields is None and name in self.table.identity else ():
            if schema := schema_of(fields_of(key.schema), *names):
                by_schema[encode(schema)].append(index)
        found = convert(values, place)
        for schema_text, indexes in by_schema.items():
            own = convert([values[index] for index in indexes], replace(place, schema=parse(schema_text)))
            order = np.arange(len(values))
            order[indexes] = len(values) + np.arange(len(indexes))
            found.values = pa.concat_arrays([found.values, own.values]).take(order)
            for number, index in enumerate(indexes):
                found.misfits.pop(index, None)
                found.misfits |= {index: own.misfits[number]} if number in own.misfits else {}
        return found
