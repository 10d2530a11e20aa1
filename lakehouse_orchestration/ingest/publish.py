"""Writes a validated batch to history and silver, by the cheapest way that equals a fold of the whole journal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import fold, position
from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.columns import DELETES, TRUNCATE, has_op
from lakehouse_orchestration.core.comparison import mask
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.core.late_keys import late_keys
from lakehouse_orchestration.core.position import Snapshot
from lakehouse_orchestration.core.tombstones import is_tombstone, keys_with_lone_tombstones
from lakehouse_orchestration.ingest import refold
from lakehouse_orchestration.ingest.batch import Batch
from lakehouse_orchestration.ingest.cluster import executors_for, or_in_process
from lakehouse_orchestration.ingest.context import ReadContext, WriteContext
from lakehouse_orchestration.ingest.fold_on_cluster import Difference, Inputs, merge_slices
from lakehouse_orchestration.ingest.held_after_fill import HeldAfterFill
from lakehouse_orchestration.spark.executors import Executors
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.delta_protocol import features_in_use
from lakehouse_orchestration.tables import journal
from lakehouse_orchestration.tables.key_search import KeySearch
from lakehouse_orchestration.tables.progress import JournalSummary
from lakehouse_orchestration.writers.base import Transaction, Written

# Some keys' versions, and the rows of silver and history that these take the place of.
Part = list[pa.Table]


def publish(context: WriteContext, batch: Batch, before: JournalSummary, journal_before: DeltaLog) -> Written:
    """The journal and the quarantine already hold the batch. `before` is what the table had seen without it."""
    store, table, seen = context.store, context.table, context.progress.seen
    if not table.identity:
        return store.writer("silver").append(
            [fold.live_rows(context.transform(batch.changes), table)], store.closing_note()
        )
    if batch.outcomes[TRUNCATE] or epochs_moved(before, seen):
        return refold_all(context)
    return _write(context, [_folded(context, seen.with_epochs(batch.entries), journal_before)])


def publish_on_cluster(executors: Executors, context: WriteContext, journal_before: DeltaLog) -> Written:
    """What the journal has gained since `journal_before`, which holds no truncate and moves no epoch."""
    stored, old = context.store["journal"], {file.path for file in journal_before.files}

    def folded(entries: pa.Table) -> Part:
        return _folded(context, journal.as_changes(context.store, entries), journal_before)

    with or_in_process(context.store.engine, context.table.name):
        new = [file for file in stored.log.files if file.path not in old]
        return _write_on_cluster(executors, context, {"journal": (stored, new)}, folded)
    return refold_all(context)


def _folded(context: ReadContext, entries: pa.Table, journal_before: DeltaLog) -> Part:
    """For the keys of some new journal entries."""
    store, table, seen = context.store, context.table, context.progress.seen
    changes = fold.taking_part(entries, table)
    tombstones = entries.filter(is_tombstone(entries))
    keys = pa.concat_tables([each.select(table.identity) for each in (changes, tombstones)])
    # A snapshot row with no log position takes its place from the changes that were sent before it.
    first_sent = pc.min(changes["_emitted"]).as_py() or 0
    if seen.held_after_fill or (seen.last_unpositioned is not None and first_sent <= seen.last_unpositioned):
        return _from_journal(context, refold.with_linked(context, keys, keys))
    earlier = journal.lookups_of(store, Keys(keys), journal_before) if seen.deletes or seen.incomplete else changes[:0]
    if seen.deletes and len(lone := keys_with_lone_tombstones(pa.concat_tables([earlier, entries]), table)):
        # What such a tombstone deletes is known only from its key's whole past.
        past = refold.with_linked(context, lone, keys)
        rest = _carried_on(context, past.leave_out(changes), past.leave_out(earlier))
        return list(map(pa.concat_tables, zip(rest, _from_journal(context, past), strict=True)))
    return _carried_on(context, changes, earlier)


def epochs_moved(before: JournalSummary, now: JournalSummary) -> bool:
    """Whether a snapshot or a new binlog may have begun before a change that has been applied."""
    if (before.snapshots is None) != (now.snapshots is None) or before.restarts != now.restarts:
        return True
    new_starts = set(position.starts_of(now.snapshots)) - set(position.starts_of(before.snapshots))
    return before.last_emitted is not None and any(start <= before.last_emitted for start in new_starts)


def _carried_on(context: ReadContext, changes: pa.Table, earlier: pa.Table) -> Part:
    """Folds each key from its stored row, and only those for which a change came late from the journal."""
    store, table, seen = context.store, context.table, context.progress.seen
    keys, truncates = Keys(changes.select(table.identity)), journal.truncates(store, table)
    earlier = keys.pick(earlier)
    if not (table.history or seen.incomplete or len(truncates)):
        return _newest_changes(context, changes, earlier, keys)
    stored = [store[layer].pick(keys) for layer in refold.folded_layers(table)]
    newest = fold.as_versions(fold.winners(stored[-1], table), table)
    late = refold.with_linked(context, late_keys(changes, newest, earlier, truncates, table), changes)
    versions = fold.fold_changes(late.leave_out(changes), table, context.row_logic, late.leave_out(newest))
    if table.history:
        stored[1] = stored[1].filter(mask(stored[1]["_is_current"]))
    on_time = [versions, *map(late.leave_out, stored)]
    return list(map(pa.concat_tables, zip(on_time, _from_journal(context, late), strict=True))) if late else on_time


def _newest_changes(context: ReadContext, changes: pa.Table, earlier: pa.Table, keys: Keys) -> Part:
    """With whole rows and no history, only a key's newest change counts, even if that is an earlier delete."""
    silver, table = context.store["silver"], context.table
    # A row that is older than the whole batch is replaced unread. Without deletion vectors its file is read anyway.
    is_sparing = bool(table.key and len(changes)) and "deletionVectors" in features_in_use(silver.log.metadata)
    files = KeySearch(silver.log).not_older_than(whole(changes["_position"]), keys) if is_sparing else None
    stored = silver.pick(keys, files)
    carried = [fold.winners(stored, table), earlier.filter(has_op(earlier, *DELETES))]
    carried = [fold.as_versions(rows, table) for rows in carried]
    versions = fold.fold_changes(changes, table, context.row_logic, pa.concat_tables(carried))
    if is_sparing and (is_delete := has_op(changes, *DELETES)).any():
        # Each of the batch's deletes that wins stands in for the row that its key may have.
        last = fold.winners(Keys(changes.select(table.key).filter(is_delete)).pick(versions), table)
        unread = Keys(stored.select(table.key)).leave_out(last.filter(has_op(last, *DELETES)))
        stored = pa.concat_tables([stored, unread.select(stored.column_names)])
    return [versions, stored]


def _from_journal(context: ReadContext, keys: Keys) -> Part:
    return [
        refold.versions_of(context, keys),
        *(context.store[layer].pick(keys) for layer in refold.folded_layers(context.table)),
    ]


def refold_keys(context: WriteContext, keys: pa.Table) -> Written:
    """Make these keys what the journal says."""
    return _write(context, [_from_journal(context, refold.with_linked(context, keys, keys))])


def refold_all(context: WriteContext) -> Written:
    store, layers = context.store, refold.folded_layers(context.table)

    def folded(entries: pa.Table, *stored: pa.Table) -> Part:
        return [refold.versions_in(context, entries), *stored]

    if executors := executors_for(store.engine, context.table, store["journal"].log.rows):
        with or_in_process(store.engine, store.name):
            inputs = {layer: (store[layer], store[layer].log.files) for layer in ("journal", *layers)}
            return _write_on_cluster(executors, context, inputs, folded)
    return _write(context, refold.all_versions(context, *layers))


def _differences(table: Table, held: HeldAfterFill, part: Part) -> Iterator[Difference]:
    """One for each folded layer."""
    versions, rows, *intervals = part
    versions, interval_key = held.sift(versions), [*table.key, "_opened_by"]
    yield *fold.difference(rows, fold.live_rows(versions, table), table.identity), table.identity
    for stored in intervals:
        yield *fold.difference(stored, fold.intervals(versions, table), interval_key), interval_key


def _commit(context: WriteContext, held: HeldAfterFill, silver: Transaction, *history: Transaction) -> Written:
    held.commit()
    for transaction in history:
        transaction.commit()
    return silver.commit(context.store.closing_note())


def _write(context: WriteContext, parts: Iterable[Part]) -> Written:
    held = HeldAfterFill(context)
    transactions = [context.store.writer(layer).begin() for layer in refold.folded_layers(context.table)]
    for part in parts:
        for transaction, difference in zip(transactions, _differences(context.table, held, part), strict=True):
            transaction.merge(*difference)
    return _commit(context, held, *transactions)


def _write_on_cluster(
    executors: Executors, context: WriteContext, inputs: Inputs, folded: Callable[..., Part]
) -> Written:
    def differences(held: HeldAfterFill, *rows: pa.Table) -> Iterator[Difference]:
        return _differences(context.table, held, folded(*rows))

    held, transactions = merge_slices(executors, context, inputs, differences)
    return _commit(context, held, *transactions)


def sweep(context: WriteContext) -> Written | None:
    """Under `resnapshot: sweep`, remove the rows that a complete snapshot no longer holds."""
    return refold_all(context) if mark_sweeps(context) else None


def due_sweeps(context: ReadContext) -> list[Snapshot]:
    seen = context.progress.seen
    snapshots = (seen.snapshots or []) if context.table.source.resnapshot == "sweep" else []
    return [each for each in snapshots if each.swept != each.complete and (seen.first_emitted or 0) < each.started]


def mark_sweeps(context: ReadContext) -> bool:
    due = due_sweeps(context)
    for snapshot in due:
        snapshot.swept = list(snapshot.complete)
    context.progress.revision += bool(due)
    return bool(due)
