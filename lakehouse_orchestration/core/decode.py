"""Records to changes. Each record gives one, or one for each row that it holds. No record can make it fail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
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
from lakehouse_orchestration.core.formats.envelope import Documents, Encoding, KafkaKey, labelled, note
from lakehouse_orchestration.core.formats.json_encoding import JsonEncoding, json_key
from lakehouse_orchestration.core.formats.known import FORMATS
from lakehouse_orchestration.core.formats.registry_encoding import RegistryEncoding
from lakehouse_orchestration.core.headers import has_header, header
from lakehouse_orchestration.core.json_values import ABSENT, encode
from lakehouse_orchestration.core.objects import Objects
from lakehouse_orchestration.core.position import just_after
from lakehouse_orchestration.core.record_problems import MAX_FIELDS, Reading, first_problems
from lakehouse_orchestration.core.value_columns import absent_among, nothing
from lakehouse_orchestration.sources.writer_schema import WriterSchema

# The columns of bronze that decoding reads.
RAW = ["key", "value", "headers"]
# The header of a record that `compare --repair` has put in bronze.
REMOVED = "lakehouse.removed"
_OLD_KEY = "__debezium.oldkey"
_TEXTS = parse_type("array<string>")


def decoded_columns(table: Table) -> dict[str, DataType]:
    """Those of a change that rest on the record's bytes alone; `position.placed` gives the others.

    `_problem` says why a record cannot be applied, and `_undeclared` lists its fields that the table lacks.
    `_part` counts the changes of one record from 0. `_schema` is the JSON of the row's Connect fields, in the first and
    the last of the changes that share it.
    """
    own = {
        name: kind for name, kind in columns.change_columns(table).items() if name not in ("_position", "_declaration")
    }
    flag = parse_type("boolean")
    more = {"_problem": parse_type("string"), "_undeclared": _TEXTS, "_is_placed": flag, "_vacates": flag}
    return (
        own
        | more
        | {
            "_source": parse_type("array<bigint>"),
            "_binlog": parse_type("struct<place:bigint,server:bigint>"),
            "_part": parse_type("int"),
            "_schema": parse_type("string"),
        }
    )


def decode(
    records: pa.Table,
    table: Table,
    schemas: Mapping[bytes, WriterSchema] | None = None,
    spark: SparkFunctions | None = None,
) -> pa.Table:
    """`schemas` are the registry's, by their tags. `spark` is for SQL or a time pattern outside our subset."""
    encoding = (
        RegistryEncoding(table.source.encoding, schemas or {}) if table.source.uses_registry else JsonEncoding(table)
    )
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
        decoder = _Decoder(table, documents, records.select(["key", "headers"]), encoding, spark)
        parts.append(decoder.changes())
        places.append(decoder.documents.places)
    found = stacked(parts, decoded_columns(table))
    order = np.argsort(np.concatenate(places), kind="stable") if places else None
    return found if order is None or (np.diff(order) == 1).all() else found.take(order)


def _sparse(values: Mapping[int, Any], count: int, kind: pa.DataType) -> pa.Array:
    if not values:
        return pa.nulls(count, kind)
    indexes = np.full(count, -1)
    indexes[list(values)] = np.arange(len(values))
    return taken(pa.array(list(values.values()), kind), indexes)


class _Decoder:
    """Decodes records that share a schema."""

    def __init__(
        self, table: Table, documents: Documents, beside: pa.Table, encoding: Encoding, spark: SparkFunctions | None
    ) -> None:
        self.table, self.spark, self.format = table, spark, FORMATS[table.source.format]
        self.envelope = self.format.envelope(table, documents)
        if self.envelope.records is not None:
            documents = documents.repeated(self.envelope.records)
        self.documents, self.beside = documents, beside.take(documents.places)
        self.count, self.readable = len(documents), readable_columns(table)
        self.is_delete = is_among(self.envelope.operations, [DELETE])
        self.is_change = self.is_delete | is_among(self.envelope.operations, [UPSERT])
        # The fold needs a tombstone's key, since on a compacted topic it may be all that is left of a delete.
        self.is_tombstone = documents.is_tombstone & (table.source.has_debezium_envelopes and bool(table.key))
        self.keys: dict[int, KafkaKey] = {}
        self.reader = ColumnReader(table, self.envelope.row_fields, self.keys, spark)
        values = {name: self.reader.values_of(name, self.envelope.rows) for name in self.readable}
        if table.identity:
            self._take_keys(values, encoding)
        self.read = {name: self.reader.read(name, own, self.envelope.is_partial) for name, own in values.items()}

    def _take_keys(self, values: dict[str, Sequence[Any]], encoding: Encoding) -> None:
        """The Kafka key gives what the row lacks. In a delete it comes first, as `before` may hold made-up values."""
        needs_key = self.is_delete | self.is_tombstone
        for name in self.table.identity:
            needs_key |= self.is_change & absent_among(values[name])
        if not len(indexes := np.flatnonzero(needs_key)):
            return
        contents, headers = (column.take(indexes).to_pylist() for column in self.beside.columns)
        self.keys.update(zip(indexes.tolist(), map(self.format.key, map(encoding.key, contents, headers)), strict=True))
        fields = Objects([key_fields(key, self.table) for key in self.keys.values()])
        for name in self.table.identity:
            values[name] = own = list(values[name])
            for (index, key), value in zip(self.keys.items(), self.reader.values_of(name, fields), strict=True):
                is_trusted = self.is_delete[index] and (key.text or "").lstrip(" ").startswith("{")
                if value is not ABSENT and (is_trusted or own[index] is ABSENT):
                    own[index] = value

    def changes(self) -> pa.Table:
        table, envelope, read = self.table, self.envelope, self.read
        operations = envelope.operations
        if table.delete_when:
            operations = where(~self._meets_delete_when(), operations, labelled(self.count, otherwise=DELETE))
        is_upsert, undeclared = is_among(operations, [UPSERT]), self._undeclared()
        has_key, is_placed = self.is_change.copy(), ~self.documents.is_tombstone
        has_key[
            [index for index in np.flatnonzero(self.is_tombstone).tolist() if self.keys[index].text is not None]
        ] = True
        for name in table.identity:
            has_key[list(read[name].misfits)] = False
            has_key &= table.is_nullable(name) | is_set(read[name].values)
        is_placed[[*envelope.problems, *self.documents.unreadable]] = False
        needed = {*table.identity, *table.order_by}
        given = {
            name: read[name].values if name in needed else where(is_upsert, read[name].values) for name in table.columns
        }
        reading = Reading(table, self.documents, envelope, self.keys, read, undeclared)
        problems = first_problems(reading, self.is_change, is_upsert)
        listed = {n: names for n, names in undeclared.items() if is_upsert[n] and 0 < len(names) <= MAX_FIELDS}
        given |= self._old_keys(is_upsert) | {
            "_missing": _sparse(self._missing(is_upsert), self.count, pa.list_(pa.string())),
            "_op": operations,
            "_time": envelope.times,
            "_emitted": envelope.emitted,
            "_snapshot": envelope.snapshots,
            "_has_key": pa.array(has_key),
            "_source": envelope.source_positions or [],
            "_binlog": envelope.binlog,
            "_part": pa.array(np.arange(self.count) - envelope.records.searchsorted(envelope.records))
            if envelope.records is not None
            else 0,
            "_schema": self._schema(is_upsert),
            "_problem": _sparse(problems, self.count, pa.string()),
            "_undeclared": _sparse(listed, self.count, pa.list_(pa.string())),
            "_is_placed": pa.array(is_placed),
        }
        return self._with_repairs(shaped(decoded_columns(table), given, self.count))

    def _schema(self, is_upsert: Mask) -> pa.Array | None:
        upserts = np.flatnonzero(is_upsert).tolist() if self.envelope.row_fields else []
        text = encode(self.envelope.row_fields).decode() if upserts else None
        return _sparse(dict.fromkeys([upserts[0], upserts[-1]], text), self.count, pa.string()) if text else None

    def _with_repairs(self, changes: pa.Table) -> pa.Table:
        """A copy of a row's record with the header `REMOVED` deletes the row, just after that record in the order."""
        is_removal = has_header(self.beside["headers"], REMOVED)
        if not is_removal.any():
            return changes
        kept = {*self.table.identity, *self.table.order_by, "_emitted", "_has_key", "_is_placed", "_part"}
        given = {
            name: changes[name] if name in kept else where(~is_removal, changes[name]) for name in changes.column_names
        }
        given |= {"_op": pc.if_else(is_removal, DELETE, changes["_op"]), "_vacates": given["_vacates"].fill_null(False)}
        given["_snapshot"] = where(
            ~is_removal | is_among(changes["_snapshot"], [columns.UNPOSITIONED]), changes["_snapshot"]
        )
        return pa.table(given | {"_source": just_after(changes["_source"], is_removal)})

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
        for name in inherit.inheritable(table) if table.lends_held_values else ():
            for index in self.read[name].misfits if table.columns[name].type != "string" else ():
                missing[index].append(inherit.unreadable(name))
        return {index: names for index, names in missing.items() if is_upsert[index]}

    def _old_keys(self, is_upsert: Mask) -> dict[str, Any]:
        """The key that an update took its row from: by `before`, or by a header of the create after a delete."""
        table, before = self.table, self.envelope.old_rows or Objects(nothing(self.count))
        with_headers = np.flatnonzero(has_header(self.beside["headers"], _OLD_KEY) & ~before.is_object)
        if not (table.key and table.source.format != "plain" and (len(with_headers) or before.is_object.any())):
            return {"_vacates": False}
        named = [header(each, _OLD_KEY) for each in self.beside["headers"].take(with_headers).to_pylist()]
        keys = (json_key(content) for content in named)
        in_headers = Objects([None if key.text is None else key_fields(key, table) for key in keys])
        has_moved, is_known, old = np.zeros(self.count, bool), before.is_object & is_upsert, list[ReadColumn]()
        is_known[with_headers] = in_headers.is_object & is_upsert[with_headers]
        for name in table.key:
            values = self.reader.values_of(name, before)
            if len(with_headers):
                values = list(values)
                for index, value in zip(with_headers, self.reader.values_of(name, in_headers), strict=True):
                    values[index] = value
            old.append(self.reader.read(name, values))
            is_known &= table.is_nullable(name) | is_set(old[-1].values)
            has_moved |= ~same_values(old[-1].values, self.read[name].values)
        old_key = columns.numbered([column.values for column in old], ~(is_known & has_moved))
        # From 2.5 to 2.50, the delete and the create share a key and a position, but maybe not a partition.
        is_respelled = is_known & ~has_moved & ~before.is_object
        if is_respelled.any() and self.envelope.source_positions:
            self.envelope.source_positions = just_after(self.envelope.source_positions, is_respelled)
        return {"_old_key": old_key, "_vacates": pa.array(before.is_object)}
