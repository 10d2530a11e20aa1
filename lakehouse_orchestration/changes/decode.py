"""Bronze records to changes. One row comes out for each that goes in, and no record can make it fail."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import avro, debezium, debezium_flat, inherit, json_text, plain, schema
from lakehouse_orchestration.changes.envelope import Body, Envelope
from lakehouse_orchestration.changes.fields import FieldReader, field_names, readable_columns
from lakehouse_orchestration.changes.nested import NO_FIELDS
from lakehouse_orchestration.changes.value import OBJECT, is_whole, let, parse, pick
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.sql_names import mentioned
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.project.types import TEMPORAL
from lakehouse_orchestration.sources.file_records import MAX_RECORD_BYTES
from lakehouse_orchestration.sources.registry import Registry

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MAX_FIELDS = 10_000
FORMATS: dict[str, Callable[[Table, Body], Envelope]] = {
    "debezium": debezium.envelope,
    "debezium-flat": debezium_flat.envelope,
    "plain": plain.envelope,
}
Stages = list[dict[str, str]]
# A file's records have no `order_time`: they are ordered by path and line.
TIMES = {"_kafka_order": "order_time", "_order_time": "coalesce(order_time, timestamp)"}


def decode(
    records: DataFrame, table: Table, *, declaration: str, with_schemas: bool, registry: Registry | None
) -> DataFrame:
    """The columns of `schema.change_columns`, and three more.

    `_problem` says why a record cannot be applied, and `_undeclared` lists its fields that the table lacks.
    Reading embedded schemas makes a far larger plan, so it is done only `with_schemas`; `_has_schema` marks the
    records that need it.
    """
    is_avro = table.source.encoding == "avro"
    stages: Stages = [{"_value": f"if(length(value) > {MAX_RECORD_BYTES}, NULL, value)"} | TIMES]
    stages += avro.text_stages(records, registry) if is_avro and registry else json_text.text_stages(table)
    body = _parse(stages, table, with_schemas=with_schemas or is_avro)
    envelope = FORMATS[table.source.format](table, body)
    stages += envelope.stages
    readers, old_key = _read_fields(stages, table, envelope)
    if table.delete_when:
        # Bronze's columns make way for the table's, whose names the condition uses.
        flags = mentioned(table.delete_when, readers)
        stages.append({sql.name(name): readers[name].value for name in flags})
        stages.append(
            {"_op_final": f"if({schema.IS_UPSERT} AND {sql.enclosed(table.delete_when)}, '{schema.DELETE}', _op)"}
        )
    else:
        stages.append({"_op_final": "_op"})
    stages.append({"_problem": _problem(table, envelope, readers)})
    frame = bound(records, stages)
    return frame.selectExpr(*_output(table, envelope, readers, old_key, declaration))


def bound(records: DataFrame, stages: Stages) -> DataFrame:
    """`records`, with the names of each stage added in turn."""
    frame = records.selectExpr("*", *(f"`{name}` AS _{name}" for name in schema.RECORD_ID), "length(value) AS _size")
    for stage in filter(None, stages):
        if any(not name.startswith("_") for name in stage):
            frame = frame.drop(
                "key", "value", "headers", "timestamp", "topic_id", "order_time", "size", *schema.RECORD_ID
            )
        frame = frame.selectExpr("*", *(f"{expression} AS {name}" for name, expression in stage.items()))
    return frame


def _parse(stages: Stages, table: Table, *, with_schemas: bool) -> Body:
    is_avro = table.source.encoding == "avro"
    has_schema = f"{pick('_parsed', '$[0].schema.type')} <=> 'struct'"
    if table.source.format == "debezium":
        has_schema = (
            f"{pick('_parsed', '$[0].op')} IS NULL AND {pick('_parsed', '$[0].payload', 'variant')} IS NOT NULL"
        )
    elif "payload" in map(table.field_of, table.columns):
        has_schema += f" AND {pick('_parsed', '$[0].schema.fields[0].field')} IS NOT NULL"
    stages += [{"_parsed": parse("_text")}, {"_is_wrapped": "false" if is_avro else has_schema}]
    if not with_schemas:
        stages.append({"_is_tombstone": "_size IS NULL"})
        return Body("_parsed", "$[0]", "NULL")
    body = f"if(_is_wrapped, {pick('_parsed', '$[0].payload', 'variant')}, {pick('_parsed', '$[0]', 'variant')})"
    described = "_value_schema" if is_avro else f"if(_is_wrapped, {pick('_parsed', '$[0].schema', 'variant')}, NULL)"
    stages.append({"_body": body, "_schema": described})
    # Old converters wrap a tombstone too.
    stages.append({"_is_tombstone": "_size IS NULL OR (_is_wrapped AND is_variant_null(_body))"})
    return Body("_body", "$", "_schema")


def _key_fields(parsed: str, text: str, table: Table) -> str:
    """A Kafka key's fields. A key that is no object stands for the table's only key column."""
    is_wrapped = " AND ".join(
        f"{pick(parsed, f'$[0].{part}', 'variant')} IS NOT NULL" for part in ("schema", "payload")
    )
    inner = f"if({is_wrapped}, {pick(parsed, '$[0].payload', 'variant')}, {pick(parsed, '$[0]', 'variant')})"

    def fields(key: str) -> str:
        whole = f"if({is_whole(parsed)}, try_cast({key} AS {OBJECT}), NULL)"
        if len(table.identity) > 1:
            return whole
        (name,) = table.identity
        # The text 1.10 must stay as it is in a string column.
        is_text = "true" if table.columns[name].type == "string" else "false"
        is_json = f"{is_whole(parsed)} AND (NOT {is_text} OR {is_wrapped} OR try_cast({key} AS binary) IS NOT NULL)"
        scalar = f"if({is_json}, {key}, CAST(if(contains({text}, char(0)), NULL, {text}) AS variant))"
        return f"coalesce({whole}, map({sql.literal(table.field_of(name))}, {scalar}))"

    return let("_inner", inner, fields)


def _read_fields(stages: Stages, table: Table, envelope: Envelope) -> tuple[dict[str, FieldReader], list[FieldReader]]:
    columns = readable_columns(table)
    fields = {name: field_names(table, name, column) for name, column in columns.items()}

    def found_in(fields_map: str, name: str) -> str:
        return sql.first_of(f"try_element_at({fields_map}, {sql.literal(field)})" for field in fields[name])

    described = envelope.row_fields
    if table.identity:
        lacks_key = " OR ".join(f"{found_in('_row', name)} IS NULL" for name in table.identity)
        needs_key = f"_op = '{schema.DELETE}' OR ({schema.IS_UPSERT} AND ({lacks_key}))"
        stages.append({"_key_parsed": f"if({needs_key}, {parse('_key_text')}, NULL)"})
        stages.append({"_key": f"if({needs_key}, {_key_fields('_key_parsed', '_key_text', table)}, NULL)"})
        key_schema = "_key_schema" if table.source.encoding == "avro" else pick("_key_parsed", "$[0].schema", "variant")
        if described != "NULL":
            described = f"coalesce({described}, {pick(key_schema, '$.fields', 'array<variant>')})"
    if described != "NULL":
        stages.append({"_fields": described})
        stages.append({"_field_names": f"transform(_fields, _field -> {pick('_field', '$.field')})"})

    def reader(name: str, slot: str, variant: str) -> FieldReader:
        own_schema = sql.first_of(
            f"get(_fields, int(array_position(_field_names, {sql.literal(field)})) - 1)" for field in fields[name]
        )
        return FieldReader(table, name, columns[name], slot, variant, "NULL" if described == "NULL" else own_schema)

    readers = {}
    for index, name in enumerate(columns):
        variant = found_in("_row", name)
        if name in table.identity:
            # In a delete, `before` may be absent, or hold made-up values.
            from_key = found_in("_key", name)
            is_trusted = f"_op = '{schema.DELETE}' AND startswith(ltrim(_key_text), '{{')"
            variant = f"if({is_trusted}, coalesce({from_key}, {variant}), coalesce({variant}, {from_key}))"
        readers[name] = reader(name, str(index), variant)
    old_key = []
    if table.key and table.is_debezium:
        moved = let(
            "_moved",
            f"try_validate_utf8(string({avro.header('__debezium.oldkey')}))",
            lambda text: (
                f"if({text} IS NULL, NULL, {let('_old', parse(text), lambda old: _key_fields(old, text, table))})"
            ),
        )
        stages.append({"_before": envelope.before})
        stages.append({"_old_fields": f"if(headers IS NULL, _before, coalesce(_before, {moved}))"})
        old_key = [reader(name, f"old{index}", found_in("_old_fields", name)) for index, name in enumerate(table.key)]
    for steps in zip(*(each.stages() for each in [*readers.values(), *old_key]), strict=True):
        stages.append({name: expression for step in steps for name, expression in step.items()})
    own = f"array_except(map_keys(_row), {sql.literal([field for names in fields.values() for field in names])})"
    if envelope.own_fields != "false":
        own = f"filter({own}, _name -> NOT {envelope.own_fields})"
    inner = [each.undeclared for each in readers.values() if each.undeclared != NO_FIELDS]
    stages.append({"_undeclared": f"concat({', '.join([own, *inner])})"})
    return readers, old_key


def _problem(table: Table, envelope: Envelope, readers: dict[str, FieldReader]) -> str:
    def is_null(name: str) -> str:
        return f"if({readers[name].value} IS NULL, {sql.literal(f'{name} is missing or null')}, NULL)"

    placing = list(dict.fromkeys([*table.identity, *table.order_by, *mentioned(table.delete_when or "", readers)]))
    required = [*(name for name in table.identity if not table.is_nullable(name)), *table.order_by]
    unplaced = [readers[name].misfit for name in placing] + [is_null(name) for name in required]
    # A record that names no key at all is not one whose nullable key is null.
    if table.identity and not required:
        unplaced.append("if(_row IS NULL AND _key_text IS NULL, 'the record has no key', NULL)")
    by_case = [table.field_of(name).lower() for name, column in table.columns.items() if not column.source_field]
    other_case = (
        f"get(filter(_undeclared, _name -> lower(_name) IN ({sql.literals(by_case)})), 0)" if by_case else "NULL"
    )
    case_reason = sql.literal("a field differs from a column only by case; name the right one with 'from'\n")
    of_values = [reader.misfit for name, reader in readers.items() if name not in placing]
    if table.new_columns == "quarantine":
        of_values.append(
            "if(size(_undeclared) > 0, concat('undeclared fields\\n', "
            "array_join(slice(_undeclared, 1, 20), ', ')), NULL)"
        )
    return sql.first_of(
        [
            f"if(_size > {MAX_RECORD_BYTES}, 'larger than the limit of 16 MiB', NULL)",
            "if(_size = 0, 'an empty value', NULL)",
            "_unreadable",
            f"if(_size IS NOT NULL AND NOT {is_whole('_parsed')}, 'not valid JSON', NULL)",
            envelope.problem,
            f"if(size(_row) > {MAX_FIELDS}, 'more fields than the limit of {MAX_FIELDS:,}', NULL)",
            f"if(size(_undeclared) > 0 AND _op_final = '{schema.UPSERT}', concat({case_reason}, {other_case}), NULL)",
            f"if(_op IN ('{schema.UPSERT}', '{schema.DELETE}'), {sql.first_of(unplaced)}, NULL)",
            f"if(_op_final = '{schema.UPSERT}', {sql.first_of(of_values)}, NULL)",
        ]
    )


def placement(table: Table, envelope: Envelope, order_values: list[str], declaration: str) -> dict[str, str]:
    """The columns that say where and when a change belongs."""
    source, time = envelope.source_position, envelope.time
    if table.order_by:
        source = schema.numbered(order_values)
        if table.columns[table.order_by[0]].type in TEMPORAL:
            time = order_values[0]
    record = {name: f"_{name}" for name in ("topic", "partition", "offset", "batch")}
    return {
        "_position": sql.struct({"epoch": "0L", "source": source, "time": "_kafka_order"} | record),
        "_declaration": sql.literal(declaration),
        "_time": time,
        "_emitted": envelope.emitted,
        "_snapshot": envelope.snapshot,
    }


def _output(
    table: Table, envelope: Envelope, readers: dict[str, FieldReader], old_key: list[FieldReader], declaration: str
) -> list[str]:
    is_upsert = f"_op_final = '{schema.UPSERT}'"
    given = {
        name: readers[name].value if name in table.identity else f"if({is_upsert}, {readers[name].value}, NULL)"
        for name in table.columns
    }
    missing = [
        f"if({readers[name].is_missing}, {sql.literal(name)}, NULL)"
        for name in table.columns
        if name not in table.identity and readers[name].is_missing != "false"
    ]
    if table.key and table.is_debezium:
        missing += [
            f"if({readers[name].misfit} IS NULL, NULL, {sql.literal(inherit.unreadable(name))})"
            for name in inherit.inheritable(table)
            if table.columns[name].type != "string"
        ]
    if missing:
        listed = f"array_compact(array({', '.join(missing)}))"
        given["_missing"] = f"if({is_upsert} AND coalesce({', '.join(missing)}) IS NOT NULL, {listed}, NULL)"
    has_key = [
        f"{readers[name].misfit} IS NULL" if table.is_nullable(name) else f"{readers[name].value} IS NOT NULL"
        for name in table.identity
    ]
    if old_key:
        old, new = (schema.numbered([each.value for each in key]) for key in (old_key, [readers[n] for n in table.key]))
        is_known = sql.all_of(f"{each.value} IS NOT NULL" for each in old_key if not table.is_nullable(each.name))
        given["_old_key"] = (
            f"if({is_upsert} AND _old_fields IS NOT NULL AND {is_known} AND {old} <> {new}, {old}, NULL)"
        )
    given |= placement(table, envelope, [readers[name].value for name in table.order_by], declaration) | {
        "_op": "_op_final",
        "_has_key": f"coalesce(_op IN ('{schema.UPSERT}', '{schema.DELETE}') AND {sql.all_of(has_key)}, false)",
    }
    key_is_wrapped = f" OR {pick('_key_parsed', '$[0].schema.type')} IS NOT NULL" if table.identity else ""
    return [
        *schema.shaped(schema.change_columns(table), given),
        "_problem",
        f"{envelope.problem} IS NULL AND {is_whole('_parsed')} AS _is_placed",
        f"if({is_upsert} AND size(_undeclared) BETWEEN 1 AND {MAX_FIELDS}, _undeclared, NULL) AS _undeclared",
        f"(_is_wrapped{key_is_wrapped}) AS _has_schema",
        f"{'_before IS NOT NULL' if old_key else 'false'} AS _vacates",
    ]
