"""Bronze retention: takes out the old records that no row of now, or of any time since, rests on."""

from __future__ import annotations

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import columns, position
from lakehouse_orchestration.core.columns import DELETES, RECORD_ID, UPSERT, has_op, record_ids
from lakehouse_orchestration.core.comparison import is_among, is_set, mask, numbers
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.core.tombstones import is_tombstone, keys_with_lone_tombstones
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import bronze, journal
from lakehouse_orchestration.tables.key_slices import slices_of
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.tasks import Task
from lakehouse_orchestration.writers.store import WritableStore


def expiry(project: Project, stats: FileStats) -> Task | None:
    table = stats.target.table
    if table is None or table.bronze_retention is None or stats.target.layer != "bronze":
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
    files = sum((file.bounds("timestamp")[0] or "") < before.isoformat() for file in stats.files)
    size = sum(part.size or 0 for part in parts)
    return Task(stats.target.name, "expire", reason, files, size, lambda e: _expire(e, table, before, last_batch))


def _superseded(store: TableStore, table: Table, old: Keys) -> Keys:
    """Each key keeps its newest old change, so that the table as it was at the cut-off can still be made."""
    stored, found = store["journal"], []
    moved_from = (columns.old_keys(rows.filter(is_set(rows["_old_key"])), table) for rows in stored.scan(["_old_key"]))
    vacated = Keys(stored.stacked(moved_from, table.key))
    for rows in slices_of(stored, table.key):
        entries = journal.as_changes(store, rows.filter(~has_op(rows, columns.VACATE)))
        # These take a key's whole past to read.
        is_tangled = is_set(entries["_missing"]) | is_set(entries["_old_key"])
        tangled = Keys(
            entries.select(table.key).filter(is_tangled | is_among(entries["_snapshot"], [columns.UNPOSITIONED]))
        )
        own = Keys(keys_with_lone_tombstones(entries, table)).leave_out(entries.filter(old.holds(record_ids(entries))))
        changes = vacated.leave_out(tangled.leave_out(own.filter(has_op(own, UPSERT, *DELETES))))
        order, starts = position.in_order(changes, table)
        older = changes.take(order[~np.roll(starts, -1)])
        # A rebuild finds a snapshot's epoch from its first row and its last.
        is_first = is_set(older["_snapshot"]) & is_among(
            older["_emitted"], position.starts_of(store.progress.seen.snapshots)
        )
        older = older.filter(~(is_first | is_among(older["_snapshot"], [columns.SNAPSHOT_END])))
        # A delete that stays keeps its tombstone, or a later lone one would be taken for it.
        deleted = Keys(
            own.select(table.key).filter(has_op(own, columns.DELETE) & ~Keys(record_ids(older)).holds(record_ids(own)))
        )
        markers = own.filter(has_op(own, columns.MARKER) & ~(is_tombstone(own) & deleted.holds(own)))
        found += [record_ids(older), record_ids(markers)]
    return Keys(pa.concat_tables(found))


def _expire(engine: Engine, table: Table, before: datetime.datetime, last_batch: int) -> None:
    """Bronze first: a journal entry with no record is harmless, and the next run removes it."""
    store = WritableStore(engine, table.name)
    expired, stored = store.landed.expired, store["bronze"]
    parts = bronze.scan(store, 1, last_batch, [*RECORD_ID, "timestamp"])
    old = (rows.filter(mask(pc.less(rows["timestamp"], before))).select(RECORD_ID) for rows in parts)
    doomed = _superseded(store, table, Keys(stored.stacked(old, RECORD_ID)))
    expired.records += len(doomed)
    expired.before, expired.last_batch = max(before, expired.before or before), max(last_batch, expired.last_batch)
    transaction = store.writer("bronze").begin()
    for rows in bronze.in_batches(map(doomed.pick, bronze.scan(store, 1, last_batch)), table.source.batch_records):
        transaction.merge(rows[:0], rows, RECORD_ID)
    transaction.commit(store.landed_note())
    if store.progress.expired == expired.records:
        return
    # History is a fold of every change, so there the journal keeps them.
    if not store.progress.shape.get("history"):
        kept = Keys(stored.stacked(bronze.scan(store, 1, expired.last_batch, RECORD_ID), RECORD_ID))
        transaction = store.writer("journal").begin()
        for rows in store["journal"].scan():
            ids = record_ids(rows)
            left = rows.filter((numbers(ids["batch"]) <= expired.last_batch) & ~kept.holds(ids))
            transaction.merge(left[:0], left, [*table.key, "_position"])
        transaction.commit()
    store.progress.expired = expired.records
    store.save_progress()
