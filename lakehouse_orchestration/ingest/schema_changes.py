"""Follows the schemas that records carry, by the table's `schema_changes`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lakehouse_orchestration.config.table import MAX_COLUMNS, Table
from lakehouse_orchestration.config.types import DataType, parse_type, widest
from lakehouse_orchestration.core.columns import UPSERT, has_op, position_field
from lakehouse_orchestration.core.comparison import is_set, numbers, sorting_order
from lakehouse_orchestration.core.fields import field_names
from lakehouse_orchestration.core.inference import column_name
from lakehouse_orchestration.core.schema_diff import SchemaDiff, can_hold, exact_types
from lakehouse_orchestration.ingest.batch import Batch
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.ingest.samples import Sampler
from lakehouse_orchestration.tables.declaration import fingerprint, in_force, with_fields_of
from lakehouse_orchestration.tables.progress import SilverProgress, SourceSchema

_REMEMBERED = 20
_KEPT = ("added_columns", "widened", "loosened", "source_schemas", "unused_key_fields")
Positions = dict[str, list[int]]


@dataclass
class Plan:
    """What a batch's schemas do to the table. `progress` is a copy, until the plan is taken."""

    progress: SilverProgress
    changes: list[str] = field(default_factory=list)
    # Why the batch has to wait for a person, each with what they can do besides accepting it.
    doubts: list[str] = field(default_factory=list)
    has_more_room: bool = False

    def take(self, progress: SilverProgress) -> None:
        for name in _KEPT:
            setattr(progress, name, getattr(self.progress, name))
        progress.schema_changes = [*progress.schema_changes, *self.changes][-_REMEMBERED:]


def plan_for(context: ReadContext, batch: Batch) -> Plan | None:
    """Elsewhere, writers with old and new schemas work side by side, so a field that is absent is no change."""
    table = context.table
    if not (table.is_debezium or table.schema_changes):
        return None
    own = context.progress.model_copy()
    plan = Plan(own.model_copy(update={name: getattr(own, name).copy() for name in _KEPT}))
    uses, newest = _schemas_in(batch, own.source_schemas)
    for time, topic, text in uses:
        _Step(context, plan, topic, time, json.loads(text)).follow()
    for topic, position in newest.items():
        schemas = plan.progress.source_schemas
        schemas[topic] = schemas[topic].model_copy(update={"position": position})
    _look_at_kafka_key(context, batch, plan)
    if table.schema_changes == "hold" and plan.changes and not plan.doubts:
        plan.doubts.append("Its schema_changes is 'hold'.")
    return plan


def _schemas_in(batch: Batch, saved: Mapping[str, SourceSchema]) -> tuple[list[tuple[int, str, str]], Positions]:
    """The first and the last use of each, by the source's time; and the log position of each topic's newest.

    A record that is further in the log than the newest before it counts as later, whatever the source's clock says.
    """
    described = batch.changes.select(["_schema", "_time", "_position"]).filter(is_set(batch.changes["_schema"]))
    described = described.take(sorting_order(position_field(described, name) for name in ("time", "batch", "offset")))
    times, topics = numbers(described["_time"]).tolist(), position_field(described, "topic").to_pylist()
    newest = {topic: (saved[topic].at, saved[topic].position) for topic in saved.keys() & topics}
    for number, source in enumerate(() if batch.table.order_by else position_field(described, "source").to_pylist()):
        # Its first number only puts a snapshot's rows before what is streamed.
        position = (source or [])[batch.table.source.format == "debezium" :]
        last_time, last_position = newest.get(topics[number], (times[number], []))
        if last_position and position > last_position:
            times[number] = max(times[number], last_time + 1)
        if times[number] >= last_time:
            newest[topics[number]] = times[number], position or last_position
    order = np.argsort(times, kind="stable").tolist()
    uses = [(topics[number], described["_schema"][number].as_py()) for number in order]
    ends = (n for n, use in enumerate(uses) if uses[n - 1 : n] != [use] or uses[n + 1 : n + 2] != [use])
    return [(times[order[n]], *uses[n]) for n in ends], {topic: position for topic, (_, position) in newest.items()}


class _Step:
    """From the newest schema of a topic so far to that of one more record."""

    def __init__(self, context: ReadContext, plan: Plan, topic: str, time: int, fields: list[Any]) -> None:
        self.context, self.plan, self.topic, self.time = context, plan, topic, time
        source, is_flat = context.table.source, context.table.source.format == "debezium-flat"
        self.types = {
            name: kind for name, kind in exact_types(fields, source).items() if not (is_flat and name.startswith("__"))
        }
        self.optional = sorted(each["field"] for each in fields if _is_optional(each) and each["field"] in self.types)
        self.saved = plan.progress.source_schemas.get(topic)

    def follow(self) -> None:
        saved, progress = self.saved, self.plan.progress
        now = SourceSchema(
            fields={name: str(kind) for name, kind in self.types.items()}, optional=self.optional, at=self.time
        )
        if saved and _label(saved) == _label(now):
            progress.source_schemas[self.topic] = saved.model_copy(update={"at": max(saved.at, self.time)})
            return
        table = in_force(self.context.declared, progress, dict(self.context.scales))
        is_known = saved is not None and _label(now) in saved.earlier
        if saved and (self.time < saved.at or (is_known and (self.time == saved.at or not table.is_debezium))):
            # It was sent again, or comes late from another partition.
            if not is_known:
                progress.source_schemas[self.topic] = _remembering(saved, saved, now)
                self._make_room(table, [])
            return
        diff = SchemaDiff.between(saved.fields if saved else self._filled_so_far(table) | now.fields, self.types)
        loosened = [name for name in self.optional if saved and name in saved.fields and name not in saved.optional]
        self.plan.changes += [*diff.described(), *(f"{name} can now be NULL" for name in loosened)]
        self.plan.doubts += self._doubts(table, diff)
        progress.source_schemas[self.topic] = _remembering(now, saved, saved) if saved else now
        self._make_room(table, loosened)

    def _filled_so_far(self, table: Table) -> dict[str, str]:
        """For rows from before any schema was noted: the fields that gave them values and that this one lacks."""
        store, progress = self.context.store, self.context.progress
        if progress.source_schemas or not progress.seen.published or table.transform.function or not table.is_debezium:
            return {}
        absent = [
            name
            for name, column in table.columns.items()
            if self.types.keys().isdisjoint(field_names(table, name, column)) and column.default is None
            if name in store["silver"].log.columns and name not in (*table.transform.sql, *table.identity)
        ]
        parts = store["silver"].scan(absent) if absent else ()
        filled = {name for rows in parts for name in absent if rows[name].null_count < len(rows)}
        return {table.field_of(name): table.columns[name].type for name in sorted(filled)}

    def _doubts(self, table: Table, diff: SchemaDiff) -> list[str]:
        columns, file, doubts = _columns_by_field(table), f"tables/{table.name}.yaml", []
        lost = [each for each in diff.lost if each in columns]
        lost = [each for each in lost if self.types.keys().isdisjoint(_fields_of(table, columns[each]))]
        for gone in lost if table.is_debezium else ():
            name, written = columns[gone], json.dumps(table.columns[columns[gone]].type)
            if diff.added:
                new = next((each for each, own in diff.added.items() if own == table.columns[name].data_type), None)
                renamed = f"`{new or 'NEW_NAME'}: {{type: {written}, renamed_from: {name}}}`"
                doubts.append(f"If {gone} was renamed, put {renamed} in its place under 'columns' in {file}.")
            elif name in table.identity:
                doubts.append(f"{name} is part of the key, so later changes cannot find their rows.")
            elif table.schema_changes is None:
                doubts.append(f"{name} would be NULL in every row that changes from now on.")
        returned = {each: kind for each, kind in diff.added.items() if each in columns}
        retyped = {each: kind for each, (_, kind) in diff.retyped.items() if each in columns}
        for each, kind in (returned | retyped).items() if table.schema_changes else ():
            own = table.columns[columns[each]].data_type
            if widest(own, kind) is None and not can_hold(own, kind):
                rebuild = f"`lakehouse backfill {table.name} --full`"
                doubts.append(f"To store every {kind}, give {columns[each]} that type in {file} and run {rebuild}.")
            elif each in retyped and own != kind:
                doubts.append(f"The database may have changed values of {each} without sending them.")
        return doubts

    def _make_room(self, table: Table, loosened: list[str]) -> None:
        """Adds and widens columns, so that the table holds every value of this schema."""
        progress, columns = self.plan.progress, _columns_by_field(table)
        self.plan.has_more_room = True
        for each, kind in self.types.items() if table.schema_changes else ():
            if each in columns:
                name, own = columns[each], table.columns[columns[each]]
                is_enough = can_hold(own.data_type, kind, has_unit=bool(own.unit))
                wider = with_fields_of(own.data_type, kind) if is_enough else widest(own.data_type, kind)
                if wider and wider != own.data_type:
                    progress.widened[name] = str(wider)
                if each in loosened and own.nullable is False and name not in table.identity:
                    progress.loosened.append(name)
            elif table.new_columns != "ignore" and len(table.columns) < MAX_COLUMNS:
                name = column_name(each, [*table.columns, *progress.added_columns])
                progress.added_columns[name] = new_column(kind) | ({} if name == each else {"from": each})


def new_column(kind: DataType | str) -> dict[str, Any]:
    """A column that follows its source must take PostgreSQL's infinite times too."""
    is_temporal = any(map(parse_type(str(kind)).contains, ("date", "timestamp", "timestamp_ntz")))
    return {"type": str(kind)} | ({"infinity": "clamp"} if is_temporal else {})


def _is_optional(described: Any) -> bool:
    return isinstance(described, dict) and described.get("optional") is True and isinstance(described.get("field"), str)


def _label(schema: SourceSchema) -> str:
    return fingerprint([schema.fields, schema.optional])


def _remembering(newest: SourceSchema, saved: SourceSchema, older: SourceSchema) -> SourceSchema:
    return newest.model_copy(update={"earlier": [*saved.earlier, _label(older)][-_REMEMBERED:]})


def _fields_of(table: Table, name: str) -> list[str]:
    return field_names(table, name, table.columns[name])


def _columns_by_field(table: Table) -> dict[str, str]:
    return {each: name for name in table.columns for each in _fields_of(table, name)}


def _look_at_kafka_key(context: ReadContext, batch: Batch, plan: Plan) -> None:
    """A Debezium key is the source's primary key, so a table whose key lacks part of it would merge rows."""
    table, keyed = context.table, np.flatnonzero(is_set(batch.records["key"]) & has_op(batch.changes, UPSERT))
    if not (table.is_debezium and table.key and len(keyed)):
        return
    record = batch.records.select(["key", "headers"]).slice(keyed[-1], 1).to_pylist()[0]
    used = {each for name in table.key for each in _fields_of(table, name)}
    sent = Sampler(context.registry).open(record["key"], record["headers"], "key").field_names
    unused = [each for each in sent if each not in used]
    if table.schema_changes and (new := [each for each in unused if each not in plan.progress.unused_key_fields]):
        plan.changes.append(f"the primary key has {', '.join(new)}")
        rebuild = f"`lakehouse backfill {table.name} --full`"
        plan.doubts.append(f"To keep such rows apart, change 'key' in tables/{table.name}.yaml and run {rebuild}.")
    plan.progress.unused_key_fields = unused


def held_message(table: Table, plan: Plan) -> str:
    return (
        f"{table.name} is held by a change in its source: {'; '.join(plan.changes)}. {' '.join(plan.doubts)} "
        f"To continue with the table as it is, run `lakehouse accept {table.name}`. Records still land in "
        "bronze meanwhile."
    )
