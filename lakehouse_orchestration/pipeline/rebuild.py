"""Makes a table again from bronze. Readers see the old silver until its one overwriting commit."""

from __future__ import annotations

import logging

from lakehouse_orchestration.changes import keyed
from lakehouse_orchestration.changes.intervals import intervals
from lakehouse_orchestration.layers import bronze, journal, quarantine, silver
from lakehouse_orchestration.layers.progress import Seen
from lakehouse_orchestration.layers.silver import Written
from lakehouse_orchestration.layers.store import TableStore, layer_columns
from lakehouse_orchestration.pipeline import arranging, evolution, gate, judging, learning, publishing, versions
from lakehouse_orchestration.pipeline.compatibility import Shape
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.errors import NeedsDecision
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality import constraints

log = logging.getLogger(__name__)
_REPLACE = {"mode": "overwrite", "overwriteSchema": "true"}


def rebuild(work: Work) -> Written:
    """Covers the batches that silver had applied, so a blocked range stays out."""
    store, progress = work.store, work.progress
    refuse_losses(store, work.table, work.shape)
    while not _rewrite_journal(work):
        log.info("%s: starting again with the columns that were added", store.name)
    table = work.table
    publishing.mark_sweeps(work)
    if table.identity:
        found = publishing.hold_withheld(work, versions.from_journal(work).localCheckpoint(eager=False))
        if table.history:
            store["history"].write(intervals(found, table), None, **_REPLACE)
        rows = keyed.winners(found, table)
    else:
        rows = work.transform(judging.judge_batch(work, bronze.read(store, 1, progress.batch)).judged)
    constraints.drop_outdated(store, table, everything=True)
    progress.shape, progress.declaration, progress.earlier_declarations = work.shape, work.declaration, {}
    progress.skips_applied = len(store.landed.skips)
    progress.revision += 1
    progress.rewrites += 1
    arranging.loosen(work)
    written = silver.write(store, table, rows, partition_by=table.layout.partition_by, **_REPLACE)
    evolution.enable_features(work)
    return written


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


def _rewrite_journal(work: Work) -> bool:
    """False if the records changed the declaration on the way."""
    store, progress = work.store, work.progress
    progress.seen, progress.records, progress.rule_failures = Seen(), store.landed.expired.records, {}
    progress.undeclared, progress.unfilled = [], []
    for layer, columns in layer_columns(work.table).items():
        evolution.allow_types(store.engine.spark, store[layer], columns)
    parts = bronze.extents(store, 1, progress.batch)
    for index, (first, last) in enumerate(
        bronze.groups(parts, 1, progress.batch, work.table.source.batch_records) or [(1, 0)]
    ):
        batch = judging.judge_batch(work, bronze.read(store, first, last))
        if learning.learn(work, batch):
            return False
        gate.refuse_blocked_rows(work, batch)
        judging.remember(work, batch)
        options = {} if index else _REPLACE
        journal.write(store, batch.entries, work.table, **options)
        quarantine.write(store, batch.records, batch.judged, **options)
        judging.count(work, batch)
        log.info("%s: read %s of %s batches again", store.name, last, progress.batch)
    return True
