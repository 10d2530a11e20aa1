"""The declaration in force: the table file, together with what the table has learnt and pinned."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from lakehouse_orchestration.config.column import Column, SourceEncoding, leaf_types
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import DataType, parse_type, widest
from lakehouse_orchestration.tables.progress import SilverProgress

_READING = ("format", "encoding", "decimals", "order", "unavailable_value", "csv", "table", "binary")
_MEANING = ("key", "unique_by", "order_by", "delete_when", "updates", "history", "untracked", "delta_features")


def in_force(declared: Table, progress: SilverProgress, scales: dict[str, int]) -> Table:
    """Pins, in `scales`, the scale of each decimal that is new."""
    columns = dict(declared.columns)
    known = {name.lower() for name in columns} | {column.renamed_from for column in columns.values()}
    fields = {declared.field_of(name) for name in columns}
    for name, stored in progress.added_columns.items():
        added = Column.model_validate(stored)
        if name in columns:
            wider = with_fields_of(columns[name].data_type, added.data_type)
            columns[name] = columns[name].model_copy(update={"type": str(wider)})
        elif known.isdisjoint((name, name.lower())) and (added.source_field or name) not in fields:
            columns[name] = added
    for name, column in columns.items():
        widened = progress.widened.get(name) or progress.widened.get(column.renamed_from or "")
        if widened and (kind := widest(column.data_type, parse_type(widened))):
            columns[name] = column = column.model_copy(update={"type": str(kind)})
        if name in progress.loosened:
            columns[name] = column = column.model_copy(update={"nullable": None})
        default = progress.registry_defaults.get(column.source_field or name)
        if column.default is None and default is not None:
            columns[name] = column.model_copy(update={"default": default})
        if declared.is_debezium and declared.source.decimals == "precise":
            columns[name] = _with_scales(name, columns[name], scales)
    return declared.model_copy(update={"columns": columns})


def with_fields_of(own: DataType, other: DataType) -> DataType:
    """`own`, with the struct fields that only `other` has."""
    if own.name != other.name or not own.children:
        return own
    others, taken = dict(other.children), {name.lower() for name, _ in own.children}
    kept = [(name, with_fields_of(child, others.get(name, child))) for name, child in own.children]
    return DataType(own.name, children=(*kept, *(each for each in other.children if each[0].lower() not in taken)))


def _with_scales(name: str, column: Column, pinned: dict[str, int]) -> Column:
    """Widening a decimal must not shift the values in records that carry no schema."""
    for path, leaf in leaf_types(column.data_type):
        encoding = column.encoding_of(path)
        if leaf.name != "decimal" or encoding.source_scale is not None:
            continue
        first = pinned.get(f"{column.renamed_from}.{path}", leaf.scale)
        scale = {"source_scale": pinned.setdefault(f"{name}.{path}", first)}
        if path:
            own = SourceEncoding.model_validate(encoding.model_dump(include=set(SourceEncoding.model_fields)) | scale)
            column = column.model_copy(update={"fields": column.fields | {path: own}})
        else:
            column = column.model_copy(update=scale)
    return column


def shape_of(table: Table, function_label: str | None) -> dict[str, Any]:
    """All that decides what a record becomes. Defaults are left out, so that a new key changes no shape."""
    columns = {
        name: column.model_dump(mode="json", exclude_defaults=True, exclude={"description", "references"})
        for name, column in table.columns.items()
    }
    function = {"python" if table.transform.python else "arrow": function_label} if function_label else {}
    return {
        **table.source.model_dump(mode="json", include=set(_READING), exclude_defaults=True),
        **table.model_dump(mode="json", include=set(_MEANING), exclude_defaults=True),
        "columns": columns,
        "transform": {"sql": table.transform.sql, **function} if table.has_transform else None,
        "rules": [[rule.name, rule.sql, rule.on_fail] for rule in table.rules],
        "refuses_new_columns": table.new_columns == "quarantine",
    }


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:10]
