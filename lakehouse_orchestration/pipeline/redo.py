"""Judges records that silver has met once more, under today's declaration, and mends the keys they touch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.changes.keyed import Keys
from lakehouse_orchestration.layers import bronze, journal, quarantine, silver
from lakehouse_orchestration.layers.silver import Written
from lakehouse_orchestration.pipeline import gate, publishing
from lakehouse_orchestration.pipeline.judging import Batch, judge_batch, remember
from lakehouse_orchestration.pipeline.opening import judge_and_learn
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.quality import constraints
from lakehouse_orchestration.quality.rules import covered_by

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def redo(work: Work, records: DataFrame, *, may_refuse: bool = True) -> tuple[Batch, Written]:
    """A record keeps its position, so it can neither overwrite a newer row nor revive a deleted one."""
    store = work.store
    batch = judge_and_learn(work, records.localCheckpoint())
    if not batch.size:
        return batch, Written()
    if may_refuse:
        gate.refuse_blocked_rows(work, batch)
    table, before = work.table, work.progress.seen.model_copy(deep=True)
    ids = batch.records.select(*schema.RECORD_ID).distinct().localCheckpoint()
    old = keyed.join(journal.read(store), ids, bronze.same_record("_r", "_l._position"), "left_semi").localCheckpoint()
    remember(work, batch)
    work.progress.revision += 1
    work.progress.rewrites += 1
    journal.forget(store, ids)
    journal.write(store, batch.entries, table)
    if store["quarantine"].log.rows:
        quarantine.release(store, ids)
    if batch.outcomes[schema.HELD]:
        quarantine.write(store, batch.records, batch.judged)
    if not table.identity:
        return batch, silver.replace_records(store, table, work.transform(batch.judged))
    had_truncate = before.truncates and not old.where(f"_op = '{schema.TRUNCATE}'").isEmpty()
    if had_truncate or batch.outcomes[schema.TRUNCATE] or publishing.epochs_moved(before, work.progress.seen):
        # Rows that come back may be older than a constraint.
        constraints.drop_outdated(store, table, everything=True)
        return batch, publishing.recompute(work, None)
    touched = keyed.keys_of(old.unionByName(batch.entries).where("_has_key"), table)
    if before.moves:
        # A move that is now left out no longer links its keys, and its old key may have lent it values.
        touched = touched.union(old.where("_old_key IS NOT NULL").select("_old_key.*"))
    return batch, publishing.recompute(work, Keys(table, touched.distinct().localCheckpoint()))


def with_their_keys(work: Work, records: DataFrame) -> DataFrame:
    """`records`, and every other record of the keys that they had or now have."""
    store, table = work.store, work.table
    if not table.identity:
        return records
    entries = store.read("journal").where("_has_key")
    had = keyed.join(entries, records, bronze.same_record("_r", "_l._position"), "left_semi")
    have = judge_batch(work, records).entries.where("_has_key")
    keys = keyed.keys_of(had, table).union(keyed.keys_of(have, table))
    ids = keyed.having_keys(entries, keys, table).select(*schema.ID_OF_CHANGE)
    ids = ids.union(records.select(*schema.RECORD_ID))
    return keyed.join(bronze.read(store, 1, work.progress.batch), ids, bronze.same_record("_l", "_r"), "left_semi")


def replay(work: Work) -> tuple[Batch, Written]:
    return redo(work, work.store.read("quarantine").drop("reason", "detail"))


def apply_skips(work: Work) -> Written | None:
    """Take out what was skipped after silver had applied it."""
    progress, skips = work.progress, work.store.landed.skips
    overdue = [skip for skip in skips[progress.skips_applied :] if skip.first_batch <= progress.batch]
    progress.skips_applied = len(skips)
    if not overdue:
        return None
    skipped = bronze.read(work.store, 1, progress.batch).where(covered_by(overdue, ""))
    # An older change takes a skipped one's place, and must meet today's rules.
    batch, written = redo(work, with_their_keys(work, skipped), may_refuse=False)
    if not batch.size:
        work.store.save_progress()
    return written
