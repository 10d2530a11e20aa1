"""Takes a table's lock, and readies its stored layers for a step under today's declaration."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

import pyarrow as pa

from lakehouse_orchestration.config.errors import NeedsDecision, UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import row_columns
from lakehouse_orchestration.ingest import add_columns, compatibility, evolution, expressions, publish, table_layout
from lakehouse_orchestration.ingest.batch import Batch, validated
from lakehouse_orchestration.ingest.context import ReadContext, TableContext, WriteContext
from lakehouse_orchestration.ingest.rebuild import rebuild
from lakehouse_orchestration.ingest.schema_changes import Plan
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.spark.writer_lock import exclusive
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.project import with_table_reloaded
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers import choice
from lakehouse_orchestration.writers.store import BEHIND, locked

log = logging.getLogger(__name__)


@contextlib.contextmanager
def open_for_write(engine: Engine, declared: Table, *, for_rebuild: bool = False) -> Iterator[WriteContext]:
    with locked(engine, declared.name) as store:
        context = TableContext(store, _as_declared_now(engine, declared))
        if not for_rebuild and (refused := refusal(context)):
            raise UsageError(refused)
        if is_changed := context.declaration != context.progress.declaration:
            expressions.analyse(engine, context.table)
            context.transform.load()
        choice.allowed(engine.project, declared.name, next(choice.evaluation_needs(context.table), None))
        store.create_missing(context.table, rebuilding=for_rebuild)
        store.recover(rebuilding=for_rebuild)
        if context.scales != store.landed.source_scales:
            store.landed.source_scales = dict(context.scales)
            store.save_landed()
        context.progress.decoded_as_now_from = context.progress.decoded_as_now_from or context.progress.batch + 1
        context.progress.run, store.table = engine.run, context.table
        context.progress.transform_labels = context.progress.transform_labels or context.transform_labels
        if is_changed and not for_rebuild:
            _adopt(context)
        if context.has_new_drop_rules and not for_rebuild:
            context.progress.drop_rules, context.progress.revision = context.drop_rules, context.progress.revision + 1
            publish.refold_all(context)
        if not context.progress.seen.incomplete:
            context.progress.drop_rules = context.drop_rules
        if not for_rebuild:
            table_layout.arrange(context)
        yield context


def open_for_read(engine: Engine, declared: Table) -> ReadContext:
    """The layers as the last finished step left them. It holds the lock only to see that, and writes nothing."""
    with engine.explaining(declared.name), exclusive(engine, declared.name):
        context = TableContext(store := TableStore(engine, declared.name), _as_declared_now(engine, declared))
        progress, skips = context.progress, store.landed.skips
        if refused := refusal(context):
            raise UsageError(refused)
        if store.is_ahead_of_bronze():
            raise store["bronze"].log.unreadable(BEHIND)
        has_skips = any(skip.first_batch <= progress.batch for skip in skips[progress.skips_applied :])
        # Other rules need no change to what is stored.
        has_other_shape = progress.shape | {"rules": None} != context.shape | {"rules": None}
        if has_other_shape or context.has_new_drop_rules or has_skips or progress.restoring:
            raise NeedsDecision(
                f"{store.name} has not yet applied a change to its table file, or a skip. Run `lakehouse sync "
                f"{store.name}` first."
            )
        if context.declaration != progress.declaration:
            progress.earlier_declarations = progress.earlier_declarations | {str(progress.declaration): []}
        for layer in progress.side_layers:
            if (version := store.published_version(layer)) != store[layer].log.version:
                store[layer].log = DeltaLog(store.paths[layer], version)
        store.pin()
    return context


def _as_declared_now(engine: Engine, declared: Table) -> Table:
    """A long run must not take a table back to the declaration that it began with."""
    engine.project = with_table_reloaded(engine.project, declared.name)
    return engine.project.tables.get(declared.name, declared)


def refusal(context: ReadContext) -> str | None:
    """Why the declaration cannot be applied to the stored rows, if it cannot."""
    progress = context.progress
    reasons = compatibility.needs_rebuild(progress.shape, context.shape) if progress.seen.published else []
    return (
        f"tables/{context.store.name}.yaml: {'; '.join(reasons)}. {context.store.rebuild_advice}" if reasons else None
    )


def _adopt(context: WriteContext) -> None:
    store, progress = context.store, context.progress
    if progress.declaration is None:
        if store["silver"].log.columns != row_columns(context.table):
            # The run that made the empty tables had another declaration, and committed nothing.
            store.remove("silver")
            store.create_missing(context.table)
        progress.shape, progress.declaration = context.shape, context.declaration
        evolution.enable_features(context)
    elif progress.seen.published:
        evolution.evolve(context)
    else:
        log.info("%s: no row was published yet, so the new declaration is applied from the start", store.name)
        rebuild(context)


def with_new_columns(context: WriteContext, records: pa.Table, batch: Batch, plan: Plan | None = None) -> Batch:
    """The batch, decoded again if its records change the declaration in force."""
    before = context.declaration
    if plan:
        plan.take(context.progress)
    if plan and plan.changes:
        with audited(context.store.engine, "schema_change", context.table.name, "; ".join(plan.changes)):
            log.info("%s: the source has changed: %s", context.table.name, "; ".join(plan.changes))
    if plan and plan.has_more_room:
        context.reload()
    add_columns.extend_declaration(context, batch)
    if context.declaration == before:
        return batch
    evolution.evolve(context)
    return validated(context, records)
