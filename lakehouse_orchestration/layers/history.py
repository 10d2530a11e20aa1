"""History: one row for each interval in which a key had the same values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.changes.intervals import history_columns
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers.silver import differs, merge_actions
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def last_intervals(store: TableStore, table: Table, keys: keyed.Keys) -> DataFrame:
    """Each key's newest interval, as the version that new changes carry on from."""
    stored = keyed.winners(keys.pick(store.read("history")), table)
    given = {name: f"if(_is_current, {sql.name(name)}, NULL)" for name in schema.row_columns(table)}
    given |= schema.kept([*table.identity, "_position"])
    given |= {
        "_op": f"if(_is_current, '{schema.UPSERT}', '{schema.DELETE}')",
        "_time": "coalesce(_valid_to, _valid_from)",
    }
    return stored.selectExpr(*schema.shaped(schema.change_columns(table), given), "_opened_by")


def merge(store: TableStore, table: Table, intervals: DataFrame, *, redone: DataFrame | None, within: str) -> None:
    """Write `intervals`. Of the stored ones in `redone`, those that are not among them go."""
    if not store["history"].log.rows:
        store["history"].write(intervals)
        return

    def same_interval(one: str, other: str) -> str:
        return f"{keyed.same_key(table, one, other)} AND {one}._opened_by = {other}._opened_by"

    source = intervals.selectExpr("*", f"'{schema.UPSERT}' AS _op")
    if redone is not None:
        gone = keyed.join(redone, intervals, same_interval("_l", "_r"), "left_anti")
        source = source.unionByName(gone.selectExpr("*", f"'{schema.DELETE}' AS _op"))
    actions = merge_actions(list(history_columns(table)), differs(history_columns(table)))
    store["history"].merge(source.localCheckpoint(eager=False), f"ON {same_interval('t', 's')} AND {within} {actions}")
