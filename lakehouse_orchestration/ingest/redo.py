"""Validates records that silver has met once more, under today's declaration, and mends the keys they touch."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa

from lakehouse_orchestration.core import fold
from lakehouse_orchestration.core.columns import BRONZE_COLUMNS, RECORD_ID, TRUNCATE, has_op, old_keys, record_ids
from lakehouse_orchestration.core.comparison import is_set, mask
from lakehouse_orchestration.core.keys import Keys, distinct, index_in
from lakehouse_orchestration.ingest import batch_checks, publish
from lakehouse_orchestration.ingest.batch import place_snapshots, summarize, validated
from lakehouse_orchestration.ingest.context import WriteContext
from lakehouse_orchestration.ingest.open_table import with_new_columns
from lakehouse_orchestration.quality import constraints
from lakehouse_orchestration.tables import bronze, journal
from lakehouse_orchestration.tables.progress import covered_by
from lakehouse_orchestration.writers.base import Written


def redo(
    context: WriteContext, parts: Iterable[pa.Table], *, whole_keys: bool = False, may_refuse: bool = True
) -> Written:
    """A batch of records at a time, each as a step of its own. With `whole_keys`, their keys' other records too."""
    written = Written()
    for records in bronze.in_batches(parts, context.table.source.batch_records):
        written += _redo(context, _with_their_keys(context, records) if whole_keys else records, may_refuse)
    return written


def _redo(context: WriteContext, records: pa.Table, may_refuse: bool) -> Written:
    """A record keeps its position, so it can neither overwrite a newer row nor revive a deleted one."""
    ids = Keys(distinct(records.select(RECORD_ID)))
    records = records.take(index_in(ids.rows, records.select(RECORD_ID)))
    batch = with_new_columns(context, records, validated(context, records))
    if may_refuse:
        batch_checks.refuse_blocked_rows(context, batch)
    store, table, before = context.store, context.table, context.progress.seen.model_copy(deep=True)
    old = store["journal"].made_from(ids)
    summarize(context, batch)
    context.progress.revision += 1
    context.progress.rewrites += 1
    store.writer("journal").delete(old, ["_position"])
    store.writer("journal").append([journal.as_stored(batch.entries, table)])
    store.writer("quarantine").delete(store["quarantine"].pick(ids), RECORD_ID)
    store.writer("quarantine").append([batch.held])
    if not table.identity:
        rows = fold.live_rows(context.transform(batch.changes), table)
        changed = fold.difference(store["silver"].made_from(ids), rows, ["_position"])
        return store.writer("silver").merge(*changed, ["_position"], store.closing_note())
    has_moved = place_snapshots(context, before, context.progress.batch)
    has_truncates = has_op(old, TRUNCATE).any() or batch.outcomes[TRUNCATE]
    if has_moved or has_truncates or publish.epochs_moved(before, context.progress.seen):
        # Rows that come back may be older than a constraint.
        constraints.drop_outdated(store, table, everything=True)
        return publish.refold_all(context)
    touched = [each.filter(mask(each["_has_key"])).select(table.identity) for each in (old, batch.entries)]
    if before.moves:
        # A move that is now left out no longer links its keys, and its old key may have lent it values.
        touched.append(old_keys(old.filter(is_set(old["_old_key"])), table))
    return publish.refold_keys(context, pa.concat_tables(touched))


def _with_their_keys(context: WriteContext, records: pa.Table) -> pa.Table:
    """`records`, and every other record of the keys that they had or now have."""
    store, table, own = context.store, context.table, Keys(records.select(RECORD_ID))
    if not table.identity:
        return records
    had, have = store["journal"].made_from(own), validated(context, records).entries
    keys = pa.concat_tables(each.filter(mask(each["_has_key"])).select(table.identity) for each in (had, have))
    entries = store["journal"].pick(Keys(keys))
    others = own.leave_out(record_ids(entries.filter(mask(entries["_has_key"]))))
    return pa.concat_tables([records, bronze.named(store, Keys(others))])


def replay(context: WriteContext) -> Written:
    return redo(context, context.store["quarantine"].scan(list(BRONZE_COLUMNS)))


def apply_skips(context: WriteContext) -> Written | None:
    """Take out what was skipped after silver had applied it."""
    store, progress, skips = context.store, context.progress, context.store.landed.skips
    overdue = [skip for skip in skips[progress.skips_applied :] if skip.first_batch <= progress.batch]
    written = None
    if overdue:
        parts = bronze.scan(store, min(skip.first_batch for skip in overdue), progress.batch)
        # An older change takes a skipped one's place, and must meet today's rules.
        skipped = (rows.filter(covered_by(overdue, rows)) for rows in parts)
        written = redo(context, skipped, whole_keys=True, may_refuse=False)
    progress.skips_applied = len(skips)
    if overdue:
        store.save_progress()
    return written
