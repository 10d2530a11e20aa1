"""History: one row for each interval in which a key had the same values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.changes.intervals import history_columns
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers.silver import merge_actions
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def last_intervals(store: TableStore, table: Table, keys: DataFrame) -> DataFrame:
    """Each key's newest interval, as the version that new changes carry on from."""
    stored = keyed.winners(keyed.having_keys(store["history"].read(store.engine.spark), keys, table), table)
    given = {name: f"if(_is_current, {sql.name(name)}, NULL)" for name in schema.row_columns(table)}
    given |= schema.kept([*table.identity, "_position"])
    given |= {
        "_op": f"if(_is_current, '{schema.UPSERT}', '{schema.DELETE}')",
        "_time": "coalesce(_valid_to, _valid_from)",
    }
    return stored.selectExpr(*schema.shaped(schema.change_columns(table), given), "_opened_by")


def merge(store: TableStore, table: Table, intervals: DataFrame, redone_keys: DataFrame | None) -> None:
    """Write `intervals`. For `redone_keys` they are the whole history, so any other interval goes."""
    same_interval = f"{keyed.same_key(table, '{0}', '{1}')} AND {{0}}._opened_by = {{1}}._opened_by"
    source = intervals.selectExpr("*", f"'{schema.UPSERT}' AS _op")
    if redone_keys is not None:
        stored = keyed.having_keys(store["history"].read(store.engine.spark), redone_keys, table)
        gone = keyed.join(stored, intervals, same_interval.format("_l", "_r"), "left_anti")
        source = source.unionByName(gone.selectExpr("*", f"'{schema.DELETE}' AS _op"))
    actions = merge_actions(list(history_columns(table)), "true")
    store["history"].merge(source.localCheckpoint(), f"ON {same_interval.format('t', 's')} {actions}")
