"""Brings the stored tables to the declaration in force, without reading bronze again."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes.fields import field_names
from lakehouse_orchestration.changes.intervals import intervals
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.commits import GuardedTable
from lakehouse_orchestration.layers.store import layer_columns
from lakehouse_orchestration.pipeline import arranging, compatibility, versions
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.types import DataType
from lakehouse_orchestration.quality import constraints

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger(__name__)
_FEATURES = {
    "type_widening": "'delta.enableTypeWidening' = 'true'",
    # Trino reads a mapped table only at these protocol versions.
    "column_mapping": (
        "'delta.columnMapping.mode' = 'name', 'delta.minReaderVersion' = '2', 'delta.minWriterVersion' = '5'"
    ),
    "deletion_vectors": "'delta.enableDeletionVectors' = 'true'",
}


def evolve(work: Work) -> None:
    """Each layer is compared by its real schema, so that a run which was killed halfway can be repeated."""
    store, table, progress, spark = work.store, work.table, work.progress, work.store.engine.spark
    old, renamed = progress.shape, compatibility.renames(progress.shape, work.shape)
    wanted = layer_columns(table)
    constraints.drop_outdated(store, table, everything=_changes_columns(store["silver"], wanted["silver"]))
    # A stream does not go on past a change of columns.
    progress.rewrites += store["silver"].log.columns != wanted["silver"]
    if _changes_columns(store["silver"], wanted["silver"]):
        arranging.loosen(work)
    enable_features(work)
    _note_what_changed(work, renamed)
    for layer in wanted:
        features = table.delta_features if layer in ("silver", "history") else []
        select = _reshape(spark, store[layer], wanted[layer], renamed, features)
        if layer == "history" and (not old.get("history") or old.get("untracked") != work.shape.get("untracked")):
            log.info("%s: making the history again from the journal", table.name)
            rows = intervals(versions.published(versions.from_journal(work)), table)
            store[layer].write(rows, mode="overwrite", overwriteSchema="true")
        elif select:
            log.info("%s: rewriting %s for the changed columns", table.name, layer)
            note = store.closing_note() if layer == "silver" else None
            folders = [renamed.get(name, name) for name in store[layer].log.partitioned_by]
            rows = store.read(layer).selectExpr(*select)
            store[layer].write(rows, note, mode="overwrite", partition_by=folders, overwriteSchema="true")
    store.save_progress()
    if old.get("history") and not table.history:
        log.warning(
            "%s: silver.%s_history is no longer kept up; `lakehouse drop` removes it with the table", *[table.name] * 2
        )


def enable_features(work: Work) -> None:
    for layer in ("history", "silver") if work.table.history else ("silver",):
        for feature in work.table.delta_features:
            if _FEATURES[feature].split("'")[1] not in work.store[layer].log.properties:
                work.store[layer].alter(work.store.engine.spark, f"SET TBLPROPERTIES ({_FEATURES[feature]})")


def _note_what_changed(work: Work, renamed: dict[str, str]) -> None:
    progress, table = work.progress, work.table
    changed = compatibility.read_differently(progress.shape, work.shape)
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
    progress.shape, progress.declaration = work.shape, work.declaration
    progress.revision += 1


def root_of(path: str) -> str:
    return path.split(".")[0].split("[")[0]


def _changes_columns(stored: GuardedTable, wanted: dict[str, DataType]) -> bool:
    return any(wanted.get(name) != kind for name, kind in stored.log.columns.items())


def _reshape(
    spark: SparkSession,
    stored: GuardedTable,
    wanted: dict[str, DataType],
    renamed: dict[str, str],
    features: Sequence[str],
) -> list[str] | None:
    """Alter what Delta can alter in place. For the rest, return the select that rewrites the table."""
    if "column_mapping" in features:
        for old, new in renamed.items():
            if old in stored.log.columns:
                stored.alter(spark, f"RENAME COLUMN {sql.name(old)} TO {sql.name(new)}")
    if "type_widening" in features:
        for name, kind in stored.log.columns.items():
            if _widens_in_place(kind, wanted.get(name, kind)):
                stored.alter(spark, f"ALTER COLUMN {sql.name(name)} TYPE {wanted[name]}")
    columns = stored.log.columns
    added = {name: kind for name, kind in wanted.items() if name not in columns}
    allow_types(spark, stored, wanted)
    if _changes_columns(stored, wanted):
        sources = {renamed.get(name, name): (sql.name(name), kind) for name, kind in columns.items()}
        if renamed and "_missing" in sources:
            pairs = sql.literals(name for pair in renamed.items() for name in pair)
            missing = f"transform(_missing, _name -> coalesce(try_element_at(map({pairs}), _name), _name))"
            sources["_missing"] = (missing, columns["_missing"])
        return [
            f"{_converted(*sources.get(name, ('NULL', kind)), kind)} AS {sql.name(name)}"
            for name, kind in wanted.items()
        ]
    if added:
        names = list(wanted)
        places = {name: f"AFTER {sql.name(names[index - 1])}" if index else "FIRST" for index, name in enumerate(names)}
        stored.alter(
            spark, f"ADD COLUMNS ({', '.join(f'{sql.name(n)} {kind} {places[n]}' for n, kind in added.items())})"
        )
    return None


def allow_types(spark: SparkSession, stored: GuardedTable, wanted: dict[str, DataType]) -> None:
    """Delta turns this feature on by itself only for a new table."""
    has_feature = "timestampNtz" in (stored.log.table.protocol().reader_features or ())
    if not has_feature and any(kind.contains("timestamp_ntz") for kind in wanted.values()):
        stored.alter(spark, "SET TBLPROPERTIES ('delta.feature.timestampNtz' = 'supported')")


def _widens_in_place(old: DataType, new: DataType) -> bool:
    # Delta asks for ten whole digits of any integer, and twenty of a bigint.
    to_decimal = new.name == "decimal" and old.name != "decimal"
    return old != new and not old.children and not (to_decimal and new.precision - new.scale < 20)


def _converted(value: str, old: DataType, new: DataType, depth: int = 0) -> str:
    """Spark casts structs by position; this goes by name."""
    if old == new or not old.children:
        return f"CAST({value} AS {new})"
    if old.name == "struct":
        had = dict(old.children)
        fields = {
            name: _converted(
                f"{value}.{sql.name(name)}" if name in had else "NULL", had.get(name, kind), kind, depth + 1
            )
            for name, kind in new.children
        }
        return f"if({value} IS NULL, NULL, {sql.struct(fields)})"
    item = _converted(f"_item{depth}", old.item, new.item, depth + 1)
    if old.name == "array":
        return f"transform({value}, _item{depth} -> {item})"
    return f"CAST(transform_values({value}, (_key{depth}, _item{depth}) -> {item}) AS {new})"
