"""Records to changes. One row comes out for each that goes in, and no record can make it fail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.source import MAX_RECORD_BYTES
from lakehouse_orchestration.config.sql_names import mentioned
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import DataType, parse_type
from lakehouse_orchestration.core import columns, inherit
from lakehouse_orchestration.core.arrow_types import shaped, stacked, whole
from lakehouse_orchestration.core.columns import DELETE, UPSERT
from lakehouse_orchestration.core.comparison import Mask, is_among, is_set, mask, numbers, same_values, taken, where
from lakehouse_orchestration.core.convert.field import SparkFunctions
from lakehouse_orchestration.core.fields import ColumnReader, ReadColumn, field_names, key_fields, readable_columns
from lakehouse_orchestration.core.formats import debezium, debezium_flat, plain
from lakehouse_orchestration.core.formats.envelope import (
    Documents,
    Encoding,
    Envelope,
    KafkaKey,
    header,
    labelled,
    note,
)
from lakehouse_orchestration.core.formats.json_encoding import JsonEncoding, json_key
from lakehouse_orchestration.core.json_values import ABSENT
from lakehouse_orchestration.core.objects import Objects
from lakehouse_orchestration.sources.writer_schema import WriterSchema

MAX_FIELDS = 10_000
FORMATS: dict[str, Callable[[Table, Documents], Envelope]] = {
    "debezium": debezium.envelope,
    "debezium-flat": debezium_flat.envelope,
    "plain": plain.envelope,
}
# The columns of bronze that decoding reads.
RAW = ["key", "value", "headers"]
_TEXTS = parse_type("array<string>")


def decoded_columns(table: Table) -> dict[str, DataType]:
    """Those of a change that rest on the record's bytes alone; `position.placed` gives the others.

    `_problem` says why a record cannot be applied, and `_undeclared` lists its fields that the table lacks.
    """
    own = {
        name: kind for name, kind in columns.change_columns(table).items() if name not in ("_position", "_declaration")
    }
    flag = parse_type("boolean")
    more = {"_problem": parse_type("string"), "_undeclared": _TEXTS, "_is_placed": flag, "_vacates": flag}
    return own | more | {"_source": parse_type("array<bigint>")}


def decode(
    records: pa.Table,
    table: Table,
    schemas: Mapping[bytes, WriterSchema] | None = None,
    spark: SparkFunctions | None = None,
) -> pa.Table:
    """`schemas` are the registry's, by their tags. `spark` is for SQL or a time pattern outside our subset."""
    encoding: Encoding = JsonEncoding(table)
    if table.source.encoding == "avro":
        # Importing fastavro is left to the tables that need it.
        from lakehouse_orchestration.core.formats.avro import AvroEncoding

        encoding = AvroEncoding(schemas or {})
    values = whole(records["value"])
    sizes = numbers(pc.binary_length(values), -1)
    if (sizes > MAX_RECORD_BYTES).any():
        values = pc.if_else(sizes > MAX_RECORD_BYTES, b"", values)
    parts, places = [], []
    for documents in encoding.documents(values, whole(records["headers"])):
        own_sizes, unreadable = sizes[documents.places], dict[int, str]()
        note(unreadable, own_sizes > MAX_RECORD_BYTES, "larger than the limit of 16 MiB")
        note(unreadable, own_sizes == 0, "an empty value")
        documents.unreadable |= unreadable
        beside = records.select(["key", "headers"]).take(documents.places)
        parts.append(_Decoder(table, documents, beside, encoding, spark).changes())
        places.append(documents.places)
    found = stacked(parts, decoded_columns(table))
    order = np.argsort(np.concatenate(places)) if places else None
    return found if order is None or (np.diff(order) == 1).all() else found.take(order)


def _sparse(values: Mapping[int, Any], count: int, kind: pa.DataType) -> pa.Array:
    indexes = np.full(count, -1)
    indexes[list(values)] = np.arange(len(values))
    return taken(pa.array(list(values.values()), kind), indexes)


class _Decoder:
    """Decodes records that share a schema."""

    def __init__(
        self, table: Table, documents: Documents, beside: pa.Table, encoding: Encoding, spark: SparkFunctions | None
    ) -> None:
        self.table, self.documents, self.beside, self.spark = table, documents, beside, spark
        self.envelope = FORMATS[table.source.format](table, documents)
        self.count, self.readable = len(documents), readable_columns(table)
        self.is_delete = is_among(self.envelope.operations, [DELETE])
        self.is_change = self.is_delete | is_among(self.envelope.operations, [UPSERT])
        self.keys: dict[int, KafkaKey] = {}
        self.reader = ColumnReader(table, self.envelope.row_fields, self.keys, spark)
        values = {name: self.reader.values_of(name, self.envelope.rows) for name in self.readable}
        if table.identity:
            self._take_keys(values, encoding)
        self.read = {name: self.reader.read(name, own) for name, own in values.items()}

    def _take_keys(self, values: dict[str, list[Any]], encoding: Encoding) -> None:
        """The Kafka key gives what the row lacks. In a delete it comes first, as `before` may hold made-up values."""
        needs_key = self.is_delete.copy()
        for name in (name for name in self.table.identity if type(ABSENT) in set(map(type, values[name]))):
            needs_key |= self.is_change & np.array([value is ABSENT for value in values[name]])
        indexes = np.flatnonzero(needs_key)
        contents, headers = (column.take(indexes).to_pylist() for column in self.beside.columns)
        self.keys.update(zip(indexes.tolist(), map(encoding.key, contents, headers), strict=True))
        fields = Objects([key_fields(key, self.table) for key in self.keys.values()])
        for name in self.table.identity:
            for (index, key), value in zip(self.keys.items(), self.reader.values_of(name, fields), strict=True):
                is_trusted = self.is_delete[index] and (key.text or "").lstrip(" ").startswith("{")
                if value is not ABSENT and (is_trusted or values[name][index] is ABSENT):
                    values[name][index] = value

    def changes(self) -> pa.Table:
        table, envelope, read = self.table, self.envelope, self.read
        operations = envelope.operations
        if table.delete_when:
            operations = where(~self._meets_delete_when(), operations, labelled(self.count, otherwise=DELETE))
        is_upsert, undeclared = is_among(operations, [UPSERT]), self._undeclared()
        has_key, is_placed = self.is_change.copy(), ~self.documents.is_tombstone
        for name in table.identity:
            has_key[list(read[name].misfits)] = False
            has_key &= table.is_nullable(name) | is_set(read[name].values)
        is_placed[[*envelope.problems, *self.documents.unreadable]] = False
        needed = {*table.identity, *table.order_by}
        given = {
            name: read[name].values if name in needed else where(is_upsert, read[name].values) for name in table.columns
        }
        listed = {n: names for n, names in undeclared.items() if is_upsert[n] and 0 < len(names) <= MAX_FIELDS}
        given |= self._old_keys(is_upsert) | {
            "_missing": _sparse(self._missing(is_upsert), self.count, pa.list_(pa.string())),
            "_op": operations,
            "_time": envelope.times,
            "_emitted": envelope.emitted,
            "_snapshot": envelope.snapshots,
            "_has_key": pa.array(has_key),
            "_source": envelope.source_positions or [],
            "_problem": _sparse(self._problems(is_upsert, undeclared), self.count, pa.string()),
            "_undeclared": _sparse(listed, self.count, pa.list_(pa.string())),
            "_is_placed": pa.array(is_placed),
        }
        return shaped(decoded_columns(table), given, self.count)

    def _meets_delete_when(self) -> Mask:
        # Importing sqlglot is left to the tables that need it.
        from lakehouse_orchestration.core.sql.evaluate import holds

        names = mentioned(self.table.delete_when or "", self.readable)
        rows = pa.table({"": pa.nulls(self.count)} | {name: self.read[name].values for name in names})
        kinds = {name: column.data_type for name, column in self.readable.items()}
        found = self.is_change & ~self.is_delete
        found[found] = mask(holds(self.table.delete_when or "", rows.filter(found), kinds, self.spark))
        return found

    def _undeclared(self) -> dict[int, list[str]]:
        known = [field for name, column in self.readable.items() for field in field_names(self.table, name, column)]
        found = self.envelope.rows.other_names(known)
        if is_metadata := self.envelope.is_metadata:
            found = {index: [name for name in names if not is_metadata(name)] for index, names in found.items()}
        for column in self.read.values():
            for index, paths in column.undeclared.items():
                found[index] = [*found.get(index, ()), *paths]
        return {index: names for index, names in found.items() if names}

    def _missing(self, is_upsert: Mask) -> dict[int, list[str]]:
        table, missing = self.table, defaultdict(list)
        for name in (name for name in table.columns if name not in table.identity):
            for index in self.read[name].unchanged:
                missing[index].append(name)
        for name in inherit.inheritable(table) if table.key and table.is_debezium else ():
            for index in self.read[name].misfits if table.columns[name].type != "string" else ():
                missing[index].append(inherit.unreadable(name))
        return {index: names for index, names in missing.items() if is_upsert[index]}

    def _old_keys(self, is_upsert: Mask) -> dict[str, Any]:
        """The key that an update took its row from: by `before`, or by a header of the create after a delete."""
        table, before = self.table, self.envelope.old_rows or Objects([None] * self.count)
        with_headers = np.flatnonzero(is_set(self.beside["headers"]) & ~before.is_object)
        if not (table.key and table.is_debezium and (len(with_headers) or before.is_object.any())):
            return {"_vacates": False}
        named = [header(each, "__debezium.oldkey") for each in self.beside["headers"].take(with_headers).to_pylist()]
        keys = (json_key(content) for content in named)
        in_headers = Objects([None if key.text is None else key_fields(key, table) for key in keys])
        has_moved, is_known, old = np.zeros(self.count, bool), before.is_object & is_upsert, list[ReadColumn]()
        is_known[with_headers] = in_headers.is_object & is_upsert[with_headers]
        for name in table.key:
            values = self.reader.values_of(name, before)
            for index, value in zip(with_headers, self.reader.values_of(name, in_headers), strict=True):
                values[index] = value
            old.append(self.reader.read(name, values))
            is_known &= table.is_nullable(name) | is_set(old[-1].values)
            has_moved |= ~same_values(old[-1].values, self.read[name].values)
        old_key = columns.numbered([column.values for column in old], ~(is_known & has_moved))
        return {"_old_key": old_key, "_vacates": pa.array(before.is_object)}

    def _problems(self, is_upsert: Mask, undeclared: dict[int, list[str]]) -> dict[int, str]:
        """Each record's first."""
        table, read, rows = self.table, self.read, self.envelope.rows
        problems = self.envelope.problems | self.documents.unreadable
        by_case = {table.field_of(name).lower() for name, column in table.columns.items() if not column.source_field}
        for index, names in undeclared.items():
            if rows.field_count(index) > MAX_FIELDS:
                problems.setdefault(index, f"more fields than the limit of {MAX_FIELDS:,}")
            elif is_upsert[index] and (clash := next((name for name in names if name.lower() in by_case), None)):
                reason = "a field differs from a column only by case; name the right one with 'from'"
                problems.setdefault(index, f"{reason}\n{clash}")

        def note_misfits(names: list[str], among: Mask) -> None:
            for name in names:
                for index, reason in read[name].misfits.items():
                    if among[index]:
                        problems.setdefault(index, reason)

        placing = [*table.identity, *table.order_by, *mentioned(table.delete_when or "", read)]
        note_misfits(placing, self.is_change)
        required = [*(name for name in table.identity if not table.is_nullable(name)), *table.order_by]
        for name in required:
            note(problems, self.is_change & ~is_set(read[name].values), f"{name} is missing or null")
        # A record that names no key at all is not one whose nullable key is null.
        for index, key in self.keys.items() if not required else ():
            if key.text is None and not rows.is_object[index]:
                problems.setdefault(index, "the record has no key")
        note_misfits([name for name in read if name not in placing], is_upsert)
        for index, names in undeclared.items() if table.new_columns == "quarantine" else ():
            if is_upsert[index]:
                problems.setdefault(index, f"undeclared fields\n{', '.join(names[:20])}")
        return problems
