"""Makes a table again from bronze. Readers see the old silver until its one overwriting commit."""

from __future__ import annotations

import contextlib
import copy
import logging
from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import fold
from lakehouse_orchestration.ingest import add_columns, batch_checks, evolution, publish, refold, table_layout
from lakehouse_orchestration.ingest.batch import Batch, count, place_snapshots, summarize, validated
from lakehouse_orchestration.ingest.cluster import TASKS_A_JOB, executors_for, or_in_process
from lakehouse_orchestration.ingest.compatibility import Shape
from lakehouse_orchestration.ingest.context import WriteContext
from lakehouse_orchestration.ingest.decode_on_cluster import decoded
from lakehouse_orchestration.ingest.fold_on_cluster import fold_slices
from lakehouse_orchestration.ingest.held_after_fill import HeldAfterFill
from lakehouse_orchestration.quality import constraints
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.tables import bronze, journal
from lakehouse_orchestration.tables.progress import JournalSummary
from lakehouse_orchestration.tables.store import TableStore, layer_columns
from lakehouse_orchestration.writers.base import Replacement, Transaction, Written

log = logging.getLogger(__name__)


def rebuild(context: WriteContext) -> Written:
    """Covers the batches that silver had applied, so a blocked range stays out."""
    store, progress = context.store, context.progress
    refuse_losses(store, context.table, context.shape)
    while not _rewrite_journal(context):
        log.info("%s: starting again with the columns that were added", store.name)
    table = context.table
    place_snapshots(context)
    publish.mark_sweeps(context)
    constraints.drop_outdated(store, table, everything=True)
    table_layout.loosen(context)
    silver = _rewrite_rows(context) if table.identity else _rewrite_appended_rows(context)
    progress.shape, progress.declaration, progress.earlier_declarations = context.shape, context.declaration, {}
    progress.drop_rules = context.drop_rules
    progress.skips_applied = len(store.landed.skips)
    progress.revision += 1
    progress.rewrites += 1
    written = silver.commit(store.closing_note())
    evolution.enable_features(context)
    return written


def _rewrite_rows(context: WriteContext) -> Transaction:
    """Silver's transaction is left to commit."""
    store, table = context.store, context.table
    silver, *history = transactions = [_replacing(context, layer) for layer in refold.folded_layers(table)]

    def write(own: HeldAfterFill, versions: pa.Table) -> None:
        versions = own.sift(versions)
        silver.append(fold.live_rows(versions, table))
        for transaction in history:
            transaction.append(fold.intervals(versions, table))

    def write_slice(own: HeldAfterFill, entries: pa.Table) -> None:
        write(own, refold.versions_in(context, entries))

    held = None
    if executors := executors_for(store.engine, table, store["journal"].log.rows):
        with or_in_process(store.engine, store.name):
            inputs = {"journal": (store["journal"], store["journal"].log.files)}
            held = fold_slices(executors, context, inputs, transactions, write_slice)
    if held is None:
        held = HeldAfterFill(context)
        for (versions,) in refold.all_versions(context):
            write(held, versions)
    held.commit()
    for transaction in history:
        transaction.commit()
    return silver


def _rewrite_appended_rows(context: WriteContext) -> Transaction:
    with or_in_process(context.store.engine, context.store.name):
        if _take_on_cluster(context, {"silver": (silver := _replacing(context, "silver"))}, lambda _: None):
            return silver
    silver = _replacing(context, "silver")
    for batch in _batches(context):
        silver.append(fold.live_rows(context.transform(batch.changes), context.table))
    return silver


def _take_on_cluster(
    context: WriteContext, transactions: Mapping[str, Transaction], note: Callable[[Batch], None]
) -> bool:
    """False if there is no cluster for it, or a batch needs more than being decoded. Then some may have been taken."""
    store, table, last = context.store, context.table, context.progress.batch
    if not (executors := executors_for(store.engine, table, bronze.records_between(store, 1, last))):
        return False

    def examine(batch: Batch) -> list[CheckResult] | None:
        with contextlib.suppress(NeedsDecision):
            batch_checks.refuse_blocked_rows(context, batch)
            return []
        return None

    runs = bronze.groups(bronze.extents(store, 1, last), 1, last, table.source.batch_records)
    # Each job's tasks get the transactions as they are before any rows. New ones would map columns to other names.
    empty = copy.deepcopy(transactions)
    for start in range(0, len(runs), TASKS_A_JOB):
        for found in decoded(executors, context, runs[start : start + TASKS_A_JOB], empty, examine):
            if found is None:
                return False
            note(found.outline)
            found.join(transactions)
    return True


def _replacing(context: WriteContext, layer: str) -> Transaction:
    partition_by = {"journal": ["_lookup"], "silver": context.table.layout.partition_by}.get(layer, [])
    return context.store.writer(layer).begin(Replacement(layer_columns(context.table)[layer], partition_by))


def _batches(context: WriteContext) -> Iterator[Batch]:
    parts = bronze.scan(context.store, 1, context.progress.batch)
    return (validated(context, records) for records in bronze.in_batches(parts, context.table.source.batch_records))


def refuse_losses(store: TableStore, table: Table, shape: Shape | None = None) -> None:
    """After bronze_retention, bronze has each key's newest change, as the key and the order were declared then."""
    expired = store.landed.expired
    if not expired.records:
        return
    old = store.progress.shape if shape else {}
    changed = [
        key for key in ("key", "order_by", "order", "format") if shape and old and old.get(key) != shape.get(key)
    ]
    if table.history or changed:
        lost = f"rows under another '{changed[0]}'" if changed else "history"
        way_out = "change that back" if changed else "set 'history: false'"
        raise NeedsDecision(
            f"{store.name}: bronze_retention has removed {counted(expired.records, 'record')} from before "
            f"{expired.before:%Y-%m-%d}, so a rebuild would lose {lost}. To go ahead {way_out}, or read the source "
            f"again with `lakehouse drop {store.name}`, if it still has the records."
        )


def _start_again(context: WriteContext, restarts: JournalSummary) -> dict[str, Transaction]:
    progress = context.progress
    progress.seen, progress.decoded_as_now_from = restarts.model_copy(deep=True), 1
    progress.records, progress.rule_failures = context.store.landed.expired.records, {}
    progress.undeclared, progress.unfilled = [], []
    return {layer: _replacing(context, layer) for layer in ("journal", "quarantine")}


def _rewrite_journal(context: WriteContext) -> bool:
    """And the quarantine. False if the records changed the declaration on the way."""
    store, progress = context.store, context.progress

    def note(batch: Batch) -> None:
        summarize(context, batch)
        count(context, batch)

    # Bronze's retention may have removed the changes by which a restart was found.
    restarts = JournalSummary(restarts=progress.seen.restarts, restart_records=progress.seen.restart_records)
    is_done = False
    with or_in_process(store.engine, store.name):
        is_done = _take_on_cluster(context, transactions := _start_again(context, restarts), note)
    if is_done:
        log.info("%s: read %s again, on the cluster", store.name, counted(progress.records, "record"))
    else:
        transactions = _start_again(context, restarts)
    for batch in () if is_done else _batches(context):
        if add_columns.extend_declaration(context, batch):
            return False
        batch_checks.refuse_blocked_rows(context, batch)
        note(batch)
        transactions["journal"].append(journal.as_stored(batch.entries, context.table))
        transactions["quarantine"].append(batch.held)
        log.info("%s: read %s again", store.name, counted(progress.records, "record"))
    for transaction in transactions.values():
        transaction.commit()
    return True
