"""`encoding: avro`: records in Confluent's wire format, each read with its own writer's schema."""

from __future__ import annotations

import json
import uuid
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import json_text
from lakehouse_orchestration.changes.avro_schemas import AvroLayout, layout
from lakehouse_orchestration.changes.value import let
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.sources.registry import Registry

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_END = b"\xe2\x90\x9e end."


def header(name: str) -> str:
    return f"try_element_at(filter(headers, _header -> _header.key = {sql.literal(name)}), -1).value"


def _leading_tag(column: str) -> str:
    return sql.case(
        (f"substr({column}, 1, 1) = X'00' AND length({column}) >= 5", f"substr({column}, 1, 5)"),
        (f"substr({column}, 1, 1) = X'01' AND length({column}) >= 17", f"substr({column}, 1, 17)"),
    )


def _tag_and_body(column: str, part: str) -> tuple[str, str]:
    """A schema's tag is in a header or, failing that, in front of the bytes."""
    in_header = let("_bytes", header(f"__{part}_schema_id"), _leading_tag)
    tag = f"if({column} IS NULL, NULL, coalesce({in_header}, {_leading_tag(column)}))"
    return tag, f"if({in_header} IS NULL, substr({column}, length({_leading_tag(column)}) + 1), {column})"


def _as_json(body: str, schema: AvroLayout) -> str:
    """NULL unless the bytes are exactly one record: Spark itself ignores what follows one."""
    fields = [
        {"name": "row", "type": schema.physical},
        {"name": "end", "type": {"type": "fixed", "name": "end", "size": len(_END)}},
    ]
    framed = json.dumps({"type": "record", "name": "framed", "fields": fields})
    decoded = f"from_avro(concat({body}, {sql.literal(_END)}), {sql.literal(framed)}, map('mode', 'PERMISSIVE'))"

    def text(record: str) -> str:
        listed = f"to_json(array({record}.row), map('ignoreNullFields', 'false'))"
        return f"if({record}.`end` = {sql.literal(_END)}, {listed}, NULL)"

    def unlisted(listed: str) -> str:
        # to_json writes U+FFFD for bytes that are no text.
        is_sound = f"NOT contains({listed}, '\ufffd') OR contains({body}, X'EFBFBD')"
        return f"if({is_sound}, substr({listed}, 2, length({listed}) - 2), NULL)"

    return let("_listed", let("_record", decoded, text), unlisted)


def _label(tag: bytes) -> str:
    return str(uuid.UUID(bytes=tag[1:]) if tag[0] else int.from_bytes(tag[1:]))


def text_stages(records: DataFrame, registry: Registry) -> list[dict[str, str]]:
    """Bind what every encoding does, and the Connect schemas `_value_schema` and `_key_schema`."""
    value_tag, key_tag = _tag_and_body("value", "value")[0], _tag_and_body("key", "key")[0]
    tags = records.selectExpr(f"explode(array({value_tag}, {key_tag})) AS tag").dropna().distinct().collect()
    layouts: dict[bytes, AvroLayout] = {}
    refusals: list[tuple[str, str]] = []
    for tag in sorted(bytes(row.tag) for row in tags):
        if found := registry.schema(tag):
            try:
                layouts[tag] = layout(found)
            except ValueError as error:
                refusals.append((f"_value_tag = {sql.literal(tag)}", sql.literal(f"{error}\nschema {_label(tag)}")))
    bound, texts = {}, {}
    for part, column in (("value", "_value"), ("key", "key")):
        bound[f"_{part}_tag"], bound[f"_{part}_body"] = _tag_and_body(column, part)
        is_tagged = {f"_{part}_tag = {sql.literal(tag)}": schema for tag, schema in layouts.items()}
        described = (
            (test, f"parse_json({sql.literal(json.dumps(schema.connect))})") for test, schema in is_tagged.items()
        )
        texts[f"_{part}_schema"] = sql.case(*described, otherwise="CAST(NULL AS variant)")
        texts[f"_{part}_json"] = sql.case(
            *((test, _as_json(f"_{part}_body", schema)) for test, schema in is_tagged.items()), otherwise="string(NULL)"
        )
    unreadable = sql.case(
        ("_value IS NULL OR _value_json IS NOT NULL", "NULL"),
        ("_value_tag IS NULL", "'not Avro: the record names no schema'"),
        *refusals,
        ("_value_schema IS NULL", "concat('the registry does not have the schema\\ntag ', hex(_value_tag))"),
        otherwise="'not valid Avro for its schema'",
    )
    key_text = f"if(_key_tag IS NULL, {json_text.key_text()}, _key_json)"
    return [bound, texts, {"_text": "_value_json", "_key_text": key_text, "_unreadable": unreadable}]
