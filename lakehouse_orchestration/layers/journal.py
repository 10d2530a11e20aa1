"""The journal: what became of each bronze record, with its typed values.

It is what silver cannot remember: deletes, truncates, and the past that a late change falls into. The partition
`_lookup = true` holds the few entries that every batch consults. An append-only table journals only the records
that are no row.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import inherit, order, schema
from lakehouse_orchestration.changes.schema import DROPPED, HELD, TRUNCATE, VACATE
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers.bronze import same_record
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def entries(judged: DataFrame, table: Table, *, has_vacated: bool) -> DataFrame:
    columns = schema.change_columns(table)
    rows = judged.selectExpr(*map(sql.name, columns))
    if not has_vacated:
        return rows
    given = schema.kept(["_position", "_declaration", "_time", "_emitted", "_has_key"]) | {"_op": f"'{VACATE}'"}
    given |= {name: f"_old_key.c{index}" for index, name in enumerate(table.key)}
    return rows.unionByName(judged.where("_vacates").selectExpr(*schema.shaped(columns, given)))


def write(store: TableStore, rows: DataFrame, table: Table, **options: str) -> None:
    is_consulted = f"{schema.IS_DELETE} OR _op IN ('{TRUNCATE}', '{HELD}', '{DROPPED}') OR {inherit.IS_MOVE}"
    kept = rows if table.identity else rows.where(f"NOT {schema.IS_UPSERT}")
    store["journal"].write(kept.selectExpr("*", f"{is_consulted} AS _lookup"), None, **options)


def forget(store: TableStore, records: DataFrame) -> None:
    store["journal"].merge(records, f"ON {same_record('s', 't._position')} WHEN MATCHED THEN DELETE")


def read(store: TableStore, *, lookup_only: bool = False, version: int | None = None) -> DataFrame:
    """Entries with their epochs, which are not stored: a snapshot that is seen later can move them."""
    rows = store["journal"].read(store.engine.spark, version)
    return order.with_epochs(
        (rows.where("_lookup") if lookup_only else rows).drop("_lookup"), store.progress.seen.snapshots
    )


def wipes(store: TableStore, table: Table, lookups: DataFrame) -> DataFrame | None:
    """The truncates among `lookups`, and the sweeps."""
    seen = store.progress.seen
    sweeps = order.sweeps(store.engine.spark, table, seen.snapshots or [])
    if not seen.truncates:
        return sweeps
    truncates = lookups.where(f"_op = '{TRUNCATE}'")
    return truncates if sweeps is None else truncates.unionByName(sweeps)
