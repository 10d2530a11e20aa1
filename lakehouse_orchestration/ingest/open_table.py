"""Takes a table's lock, and readies its stored layers for a step under today's declaration."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

import pyarrow as pa

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import row_columns
from lakehouse_orchestration.ingest import add_columns, compatibility, evolution, expressions, table_layout
from lakehouse_orchestration.ingest.batch import Batch, validated
from lakehouse_orchestration.ingest.context import ReadContext, TableContext, WriteContext
from lakehouse_orchestration.ingest.rebuild import rebuild
from lakehouse_orchestration.ingest.schema_changes import Plan
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.writers import choice
from lakehouse_orchestration.writers.store import locked

log = logging.getLogger(__name__)


@contextlib.contextmanager
def open_for_write(engine: Engine, declared: Table, *, for_rebuild: bool = False) -> Iterator[WriteContext]:
    with locked(engine, declared.name) as store:
        context = TableContext(store, declared)
        if not for_rebuild and (refused := refusal(context)):
            raise UsageError(refused)
        if is_changed := context.declaration != context.progress.declaration:
            expressions.analyse(engine, context.table)
        choice.allowed(engine.project, declared.name, next(choice.evaluation_needs(context.table), None))
        store.create_missing(context.table, rebuilding=for_rebuild)
        store.recover(rebuilding=for_rebuild)
        if context.scales != store.landed.source_scales:
            store.landed.source_scales = dict(context.scales)
            store.save_landed()
        context.progress.decoded_alike_from = context.progress.decoded_alike_from or context.progress.batch + 1
        context.progress.run, store.table = engine.run, context.table
        if is_changed and not for_rebuild:
            _adopt(context)
        if not for_rebuild:
            table_layout.arrange(context)
        yield context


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
