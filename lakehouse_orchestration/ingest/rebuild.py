"""Makes a table again from bronze. Readers see the old silver until its one overwriting commit."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import fold
from lakehouse_orchestration.ingest import add_columns, batch_checks, evolution, publish, refold, table_layout
from lakehouse_orchestration.ingest.batch import Batch, count, summarize, validated
from lakehouse_orchestration.ingest.compatibility import Shape
from lakehouse_orchestration.ingest.context import WriteContext
from lakehouse_orchestration.ingest.held_after_fill import HeldAfterFill
from lakehouse_orchestration.quality import constraints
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
    publish.mark_sweeps(context)
    constraints.drop_outdated(store, table, everything=True)
    table_layout.loosen(context)
    silver = _replacing(context, "silver")
    if table.identity:
        held, history = HeldAfterFill(context), _replacing(context, "history") if table.history else None
        for versions in (held.sift(found) for (found,) in refold.all_versions(context)):
            silver.append(fold.live_rows(versions, table))
            if history:
                history.append(fold.intervals(versions, table))
        held.commit()
        if history:
            history.commit()
    else:
        for batch in _batches(context):
            silver.append(fold.live_rows(context.transform(batch.changes), table))
    progress.shape, progress.declaration, progress.earlier_declarations = context.shape, context.declaration, {}
    progress.drop_rules = context.drop_rules
    progress.skips_applied = len(store.landed.skips)
    progress.revision += 1
    progress.rewrites += 1
    written = silver.commit(store.closing_note())
    evolution.enable_features(context)
    return written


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
            f"{store.name}: bronze_retention has removed {expired.records:,} records from before "
            f"{expired.before:%Y-%m-%d}, so a rebuild would lose {lost}. To go ahead {way_out}, or read the source "
            f"again with `lakehouse drop {store.name}`."
        )


def _rewrite_journal(context: WriteContext) -> bool:
    """And the quarantine. False if the records changed the declaration on the way."""
    store, progress = context.store, context.progress
    # Bronze's retention may have removed the changes by which a restart was found.
    progress.seen, progress.decoded_alike_from = JournalSummary(restarts=progress.seen.restarts), 1
    progress.records, progress.rule_failures = store.landed.expired.records, {}
    progress.undeclared, progress.unfilled = [], []
    entries, held = _replacing(context, "journal"), _replacing(context, "quarantine")
    for batch in _batches(context):
        if add_columns.extend_declaration(context, batch):
            return False
        batch_checks.refuse_blocked_rows(context, batch)
        summarize(context, batch)
        count(context, batch)
        entries.append(journal.as_stored(batch.entries, context.table))
        held.append(batch.held)
        log.info("%s: read %s records again", store.name, f"{progress.records:,}")
    entries.commit()
    held.commit()
    return True
