"""Silver: the live rows. Its commit ends a step, and carries the progress."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.changes.intervals import comparable
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers.bronze import same_record
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.project.types import DataType

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass
class Written:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    def __iadd__(self, other: Written) -> Self:
        self.inserted += other.inserted
        self.updated += other.updated
        self.deleted += other.deleted
        return self


def _written(metrics: dict[str, int]) -> Written:
    return Written(*(metrics.get(f"numTargetRows{kind}", 0) for kind in ("Inserted", "Updated", "Deleted")))


def rows_of(changes: DataFrame, table: Table) -> DataFrame:
    return changes.where(schema.IS_UPSERT).selectExpr(*map(sql.name, schema.row_columns(table)))


def stored_rows(store: TableStore, table: Table, keys: keyed.Keys) -> DataFrame:
    """The keys' rows, as the versions that new changes carry on from."""
    given = schema.kept(list(schema.row_columns(table))) | {"_op": f"'{schema.UPSERT}'"}
    rows = keys.pick(store.read("silver"))
    return rows.selectExpr(*schema.shaped(schema.change_columns(table), given), "_position AS _opened_by")


def write(store: TableStore, table: Table, changes: DataFrame, **options: Any) -> Written:
    metrics = store["silver"].write(rows_of(changes, table), store.closing_note(), **options)
    return Written(inserted=metrics.get("numOutputRows", 0))


def merge_actions(columns: list[str], wins: str) -> str:
    is_upsert = f"s.{schema.IS_UPSERT}"
    assignments = ", ".join(f"{sql.name(name)} = s.{sql.name(name)}" for name in columns)
    return (
        f"WHEN MATCHED AND {wins} AND NOT {is_upsert} THEN DELETE "
        f"WHEN MATCHED AND {wins} THEN UPDATE SET {assignments} "
        f"WHEN NOT MATCHED AND {is_upsert} THEN INSERT ({sql.names(columns)}) VALUES ({sql.names(columns, 's.')})"
    )


def cannot_match(store: TableStore, keys: keyed.Keys) -> bool:
    """Whether the files' statistics show that no stored row has one of the keys."""
    log, column = store["silver"].log, keys.table.identity[0]
    if not log.rows:
        return True
    ranges = list(zip(log.file_statistic(f"min.{column}"), log.file_statistic(f"max.{column}"), strict=True))
    # The statistics of strings are cut short.
    if keys.bounds is None or not ranges or not isinstance(keys.bounds[0], int):
        return False
    first, last = keys.bounds
    return all(low is not None and high is not None and (high < first or low > last) for low, high in ranges)


def is_newer(table: Table) -> str:
    return f"s._position {'>' if table.key else '<'} t._position"


def differs(columns: dict[str, DataType]) -> str:
    same = (f"{comparable(name, kind, 's.')} <=> {comparable(name, kind, 't.')}" for name, kind in columns.items())
    return f"(NOT s.{schema.IS_UPSERT} OR NOT {sql.all_of(same)})"


def merge(store: TableStore, table: Table, winners: DataFrame, *, wins: str, within: str = "true") -> Written:
    """`winners` has one change a key. It replaces a stored row where `wins` holds."""
    # Delta skips files only by conditions on the target alone, such as `within`.
    condition = f"{keyed.same_key(table, 't', 's')} AND {within}"
    actions = merge_actions(list(schema.row_columns(table)), wins)
    source = winners.selectExpr(*map(sql.name, schema.row_columns(table)), "_op").localCheckpoint(eager=False)
    return _written(store["silver"].merge(source, f"ON {condition} {actions}", store.closing_note()))


def replace_records(store: TableStore, table: Table, changes: DataFrame) -> Written:
    """For an append-only table: each record's row is put in, or taken out."""
    actions = merge_actions(list(schema.row_columns(table)), "true")
    condition = same_record("t._position", "s._position")
    return _written(store["silver"].merge(changes.localCheckpoint(), f"ON {condition} {actions}", store.closing_note()))
