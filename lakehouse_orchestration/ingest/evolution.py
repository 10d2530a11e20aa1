"""Brings the stored tables to the declaration in force, without reading bronze again."""

from __future__ import annotations

import logging
from collections.abc import Mapping

import pyarrow as pa

from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.core import fold
from lakehouse_orchestration.core.arrow_types import shaped, whole
from lakehouse_orchestration.core.fields import field_names
from lakehouse_orchestration.ingest import compatibility, refold, table_layout
from lakehouse_orchestration.ingest.context import ReadContext, WriteContext
from lakehouse_orchestration.quality import constraints
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.storage.delta_protocol import COLUMN_MAPPING, DELETION_VECTORS, TYPE_WIDENING
from lakehouse_orchestration.tables.store import layer_columns
from lakehouse_orchestration.tables.stored import StoredTable
from lakehouse_orchestration.writers.base import Replacement

log = logging.getLogger(__name__)

_FEATURES = {
    "type_widening": (TYPE_WIDENING, "true"),
    "column_mapping": (COLUMN_MAPPING, "name"),
    "deletion_vectors": (DELETION_VECTORS, "true"),
}


def evolve(context: WriteContext) -> None:
    """Each layer is compared by its real schema, so that a run which was killed halfway can be repeated."""
    store, table, progress = context.store, context.table, context.progress
    old, renamed = progress.shape, compatibility.renames(progress.shape, context.shape)
    wanted = layer_columns(table)
    constraints.drop_outdated(store, table, everything=_changes_columns(store["silver"], wanted["silver"]))
    # A stream does not go on past a change of columns.
    progress.rewrites += store["silver"].log.columns != wanted["silver"]
    if _changes_columns(store["silver"], wanted["silver"]):
        table_layout.loosen(context)
    enable_features(context)
    _note_what_changed(context, renamed)
    for layer, columns in wanted.items():
        stored = store[layer]
        if layer in ("silver", "history"):
            _alter_in_place(context, layer, columns, renamed)
        replacement = Replacement(columns, [renamed.get(name, name) for name in stored.log.partitioned_by])
        if layer == "history" and (not old.get("history") or old.get("untracked") != context.shape.get("untracked")):
            log.info("%s: rebuilding the history from the journal", table.name)
            rows = (fold.intervals(fold.published(versions), table) for (versions,) in refold.all_versions(context))
            store.writer(layer).append(rows, None, replacement)
        elif _changes_columns(stored, columns):
            log.info("%s: rewriting %s for the changed columns", table.name, layer)
            rows = (_reshaped(own, columns, renamed) for own in stored.scan())
            store.writer(layer).rewrite(rows, store.closing_note() if layer == "silver" else None, replacement)
        elif stored.log.columns != columns:
            store.writer(layer).add_columns(columns)
    store.save_progress()
    if old.get("history") and not table.history:
        log.warning(
            "%s: silver.%s_history is no longer updated. It stays until `lakehouse drop` removes the whole table.",
            *[table.name] * 2,
        )


def enable_features(context: WriteContext) -> None:
    for layer in ("history", "silver") if context.table.history else ("silver",):
        for key, value in map(_FEATURES.__getitem__, context.table.delta_features):
            if key not in context.store[layer].log.properties:
                context.store.writer(layer).set_properties({key: value})


def _note_what_changed(context: ReadContext, renamed: dict[str, str]) -> None:
    progress, table = context.progress, context.table
    changed = compatibility.read_differently(progress.shape, context.shape)
    earlier = progress.earlier_declarations | {str(progress.declaration): []}
    progress.earlier_declarations = {
        declaration: sorted({*(renamed.get(name, name) for name in columns), *changed})
        for declaration, columns in earlier.items()
    }
    now_declared = {
        field: name
        for name, column in table.columns.items()
        for field in field_names(table, name, column)
        if field in progress.undeclared
    }
    progress.undeclared = [
        field for field in progress.undeclared if field not in now_declared and root_of(field) not in changed
    ]
    progress.unfilled = sorted({*progress.unfilled, *now_declared.values()})
    progress.shape, progress.declaration = context.shape, context.declaration
    progress.revision += 1


def root_of(path: str) -> str:
    return path.split(".")[0].split("[")[0]


def _changes_columns(stored: StoredTable, wanted: Mapping[str, DataType]) -> bool:
    return any(wanted.get(name) != kind for name, kind in stored.log.columns.items())


def _alter_in_place(context: WriteContext, layer: str, wanted: Mapping[str, DataType], renamed: dict[str, str]) -> None:
    """The renames and wider types for which the table's features spare a rewrite. Spark makes them."""
    stored, features = context.store[layer], context.table.delta_features
    for old, new in renamed.items() if "column_mapping" in features else ():
        if old in stored.log.columns:
            context.store.on_spark(layer).alter(f"RENAME COLUMN {sql.name(old)} TO {sql.name(new)}")
    for name, kind in stored.log.columns.items() if "type_widening" in features else ():
        if _widens_in_place(kind, wanted.get(name, kind)):
            context.store.on_spark(layer).alter(f"ALTER COLUMN {sql.name(name)} TYPE {wanted[name]}")


def _widens_in_place(old: DataType, new: DataType) -> bool:
    # Delta asks for ten whole digits of any integer, and twenty of a bigint.
    to_decimal = new.name == "decimal" and old.name != "decimal"
    return old != new and not old.children and not (to_decimal and new.precision - new.scale < 20)


def _reshaped(rows: pa.Table, wanted: Mapping[str, DataType], renamed: dict[str, str]) -> pa.Table:
    given = {renamed.get(name, name): rows[name] for name in rows.column_names}
    if renamed and "_missing" in given:
        missing = whole(given["_missing"]).to_pylist()
        given["_missing"] = pa.array([names and [renamed.get(name, name) for name in names] for names in missing])
    return shaped(wanted, given, len(rows))
