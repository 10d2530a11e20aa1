"""Bronze retention: takes out the old records that no row of now, or of any time since, rests on."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, order, schema
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.layers import bronze, journal
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.loading import Project
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.upkeep.health import Survey
from lakehouse_orchestration.upkeep.tasks import Task

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def expiry(project: Project, survey: Survey) -> Task | None:
    table = survey.target.table
    if table is None or table.bronze_retention is None or survey.target.layer != "bronze":
        return None
    store = TableStore(Engine(project), table.name)
    expired, before = (
        store.landed.expired,
        datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=table.bronze_retention),
    )
    # The newest batch stays, since the next one's order carries on from it.
    last_batch = min(store.progress.batch, store.landed.batch - 1)
    parts = [part for part in bronze.extents(store, 1, last_batch) if part.oldest and part.oldest < before]

    def is_new(part: bronze.Extent) -> bool:
        return part.batch > expired.last_batch or not expired.before or (part.order_time or before) >= expired.before

    if not any(map(is_new, parts)) and store.progress.expired == expired.records:
        return None
    reason = f"superseded records from before {before:%Y-%m-%d %H:%M} UTC may be in them"
    files = sum(time < before for time in survey.log.file_statistic("min.timestamp") if time)
    size = sum(part.size or 0 for part in parts)
    return Task(survey.target.name, "expire", reason, files, size, lambda e: _expire(e, table, before, last_batch))


def _superseded(store: TableStore, table: Table, old: DataFrame) -> DataFrame:
    """Each key keeps its newest old change, so that the table as it was at the cut-off can still be made."""
    entries = journal.read(store).where(f"_op <> '{schema.VACATE}'")
    # These take a key's whole past to read.
    is_tangled = f"_missing IS NOT NULL OR _old_key IS NOT NULL OR _snapshot <=> '{schema.FLOATS}'"
    tangled = keyed.keys_of(entries.where(is_tangled), table)
    tangled = tangled.union(entries.where("_old_key IS NOT NULL").select("_old_key.*"))
    own = keyed.join(entries, old, bronze.same_record("_r", "_l._position"), "left_semi")
    changes = keyed.lacking_keys(own.where(f"{schema.IS_UPSERT} OR {schema.IS_DELETE}"), tangled, table)
    ranked = changes.selectExpr("*", f"row_number() {keyed.in_order(table, '_position DESC')} AS _rank")
    # A rebuild finds a snapshot's epoch from its first row and its last.
    starts = sql.literals(order.starts(store.progress.seen.snapshots)) or "-1"
    bounds_snapshot = f"_snapshot <=> '{schema.SNAPSHOT_END}' OR (_snapshot IS NOT NULL AND _emitted IN ({starts}))"
    older = ranked.where(f"_rank > 1 AND NOT coalesce({bounds_snapshot}, false)").select("_position")
    markers = own.where(f"_op = '{schema.MARKER}'").select("_position")
    return older.union(markers).select(*schema.ID_OF_CHANGE)


def _expire(engine: Engine, table: Table, before: datetime.datetime, last_batch: int) -> None:
    """Bronze first: a journal entry with no record is harmless, and the next run removes it."""
    store = TableStore(engine, table.name)
    expired = store.landed.expired
    old = bronze.read(store, 1, last_batch).where(f"timestamp < {sql.literal(before)}").select(*schema.RECORD_ID)
    doomed = _superseded(store, table, old).localCheckpoint()
    count = doomed.count()
    expired.records += count
    expired.before, expired.last_batch = max(before, expired.before or before), max(last_batch, expired.last_batch)
    if count:
        bronze.remove(store, doomed)
    else:
        store.save_landed()
    if store.progress.expired == expired.records:
        return
    # History is a fold of every change, so there the journal keeps them.
    if not store.progress.shape.get("history"):
        ids = store.read("journal").select(*schema.ID_OF_CHANGE)
        ids = ids.where(f"batch <= {expired.last_batch}")
        left = keyed.join(ids, bronze.read(store, 1, expired.last_batch), bronze.same_record("_l", "_r"), "left_anti")
        journal.forget(store, left.localCheckpoint())
    store.progress.expired = expired.records
    store.save_progress()
