"""Quarantine: the records that are held, each with its reason."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed
from lakehouse_orchestration.layers.bronze import same_record
from lakehouse_orchestration.layers.store import TableStore

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def write(store: TableStore, records: DataFrame, judged: DataFrame, **options: str) -> None:
    """Hold those of `records` for which `judged` has a `_problem`."""
    held = judged.where("_problem IS NOT NULL").select("_position", "_problem")
    detail = "if(contains(_problem, '\\n'), substr(_problem, instr(_problem, '\\n') + 1), NULL) AS detail"
    paired = keyed.join(records, held.hint("shuffle_hash"), same_record("_l", "_r._position"), "inner")
    rows = paired.selectExpr("_l.*", "substring_index(_problem, '\\n', 1) AS reason", detail)
    store["quarantine"].write(rows, None, **options)


def release(store: TableStore, records: DataFrame) -> None:
    store["quarantine"].merge(records, f"ON {same_record('s', 't')} WHEN MATCHED THEN DELETE")
