"""The table file of a mirrored table, from the database's catalog or from the records' own schema."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from lakehouse_orchestration.config.mirror import Mirror
from lakehouse_orchestration.config.source import Source
from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.core.inference import column_name
from lakehouse_orchestration.core.schema_diff import exact_types
from lakehouse_orchestration.ingest.schema_changes import new_column
from lakehouse_orchestration.operations.survey import Survey
from lakehouse_orchestration.sources.databases.base import SourceTable

AS_ROWS = "It has no primary key, so all its columns are its key, and rows that are alike in all of them are one row."
AS_LOG = "It has no primary key, so it is an append-only log of inserts. Updates and deletes are quarantined."

Draft = dict[str, Any]


def from_catalog(table: SourceTable, source: Mapping[str, Any]) -> Draft:
    """A column whose type only the records' schema can tell is added with the first record."""
    is_debezium, is_rows = str(source["format"]).startswith("debezium"), table.logs_old_rows and not table.key
    columns = {}
    for name, column in table.columns.items():
        declared = column.declared or ({"type": "binary"} if name in table.key else None)
        if declared is None:
            continue
        if not is_debezium:
            declared = {"type": declared["type"]}
        if (is_rows or name in table.key) and parse_type(declared["type"]).is_nested:
            # A key holds single values, so this one is kept as JSON.
            declared = {"type": "string"}
        columns[name] = declared | ({"nullable": True} if is_rows else {})
    draft = _draft(source, columns, list(columns) if is_rows else table.key)
    return draft | {"description": AS_ROWS} if is_rows else draft


def from_schema(found: Survey) -> Draft:
    source = Source.model_validate(found.source)
    kinds = exact_types(found.described, source)
    own = {name: new_column(kind) for name, kind in kinds.items() if not (source.is_debezium and name.startswith("__"))}
    key = [] if found.key_doubt else found.key
    # A router puts the shard's name in the Kafka key alone.
    return _draft(
        found.source, own | {name: new_column(found.guesses[name].type) for name in key if name not in own}, key
    )


def _draft(source: Mapping[str, Any], columns: Mapping[str, dict[str, Any]], key: list[str]) -> Draft:
    names: dict[str, str] = {}
    for field in columns:
        names[field] = column_name(field, names.values())
    return {
        "source": {name: value for name, value in source.items() if key or name != "resnapshot"},
        "key": [names[field] for field in key],
        "columns": {
            names[field]: own | ({} if names[field] == field else {"from": field}) for field, own in columns.items()
        },
        "schema_changes": "evolve",
        **({} if key else {"description": AS_LOG}),
    }


def table_name(mirror_name: str, mirror: Mirror, source_name: str, taken: Collection[str]) -> str:
    """By the mirror's pattern. If that name is taken, the schema goes before it, or else a number after it."""
    *_, schema, table = ["", *(re.sub(r"[^a-z0-9]+", "_", part).strip("_") for part in source_name.lower().split("."))]
    own = mirror.name.format(mirror=mirror_name, schema=schema, table=table)[:90]
    choices = (own, f"{schema}_{own}"[:95], *(f"{own}_{number}" for number in range(2, 2 * len(taken) + 3)))
    names = (each if each[:1].isalpha() else f"t_{each}" for each in choices)

    def is_free(name: str) -> bool:
        # `silver.NAME_history` may be needed for the history of NAME.
        return all(each not in taken for each in (name, f"{name}_history", name.removesuffix("_history")))

    return next(filter(is_free, names))
