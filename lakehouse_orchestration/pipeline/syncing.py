"""One sync of one table, as the Dagster assets and the stream make it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from lakehouse_orchestration.engine.audit_trail import audited
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline import arranging
from lakehouse_orchestration.pipeline.applying import Applied, apply_pending
from lakehouse_orchestration.pipeline.file_landing import land_files
from lakehouse_orchestration.pipeline.landing import Landed, land_topics
from lakehouse_orchestration.pipeline.last_batch import keep_last_batch
from lakehouse_orchestration.pipeline.publishing import due_sweeps
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.errors import LakehouseError, NeedsDecision
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality.expectations import due_on_table
from lakehouse_orchestration.quality.standing import block_message
from lakehouse_orchestration.sources.kafka import Kafka


@dataclass
class Synced:
    """What was done before any `errors` is committed, and is reported too."""

    landed: Landed = field(default_factory=Landed)
    applied: Applied = field(default_factory=Applied)
    errors: list[LakehouseError] = field(default_factory=list)


def land(
    engine: Engine,
    table: Table,
    landed: Landed,
    *,
    kafka: Kafka | None = None,
    settle_seconds: int = 0,
    stop: Callable[[], bool] = bool,
) -> None:
    if table.source.files:
        land_files(engine, table, landed, settle_seconds)
    else:
        land_topics(engine, table, kafka or Kafka(engine.project), landed, stop)


def sync(
    engine: Engine,
    table: Table,
    *,
    lands: bool = True,
    applies: bool = True,
    kafka: Kafka | None = None,
    settle_seconds: int = 0,
    stop: Callable[[], bool] = bool,
) -> Synced:
    """What bronze already has is applied even when the source fails."""
    synced, store, started = Synced(), TableStore(engine, table.name), time.monotonic()

    def should_stop() -> bool:
        return stop() or store.is_paused

    with audited(engine, "sync", table.name) as entry:
        try:
            if lands:
                land(engine, table, synced.landed, kafka=kafka, settle_seconds=settle_seconds, stop=should_stop)
        except LakehouseError as error:
            synced.errors.append(error)
        try:
            if applies and (not synced.errors or _has_waiting(engine, table)):
                apply_pending(engine, table, applied=synced.applied, stop=should_stop)
        except LakehouseError as error:
            if str(error) not in map(str, synced.errors):
                synced.errors.append(error)
        if synced.applied.blocked:
            synced.errors.append(NeedsDecision(block_message(table, synced.applied.blocked)))
        landed, applied = synced.landed.records, synced.applied.outcomes.total()
        entry.detail = f"{landed:,} records landed, {applied:,} applied"
        entry.outcome = "failed" if synced.errors else "succeeded"
    if applied:
        keep_last_batch(store, applied, time.monotonic() - started)
    return synced


def _has_waiting(engine: Engine, table: Table) -> bool:
    store = TableStore(engine, table.name)
    return store.landed.batch > store.progress.batch


def silver_is_due(work: Work) -> bool:
    """Whether applying would do something, though nothing more lands."""
    progress, landed = work.progress, work.store.landed
    if work.declaration != progress.declaration or progress.skips_applied < len(landed.skips):
        return True
    if progress.restoring or arranging.is_due(work):
        return True
    if progress.batch < landed.batch:
        return not work.is_blocked
    return bool(due_on_table(work.store, work.table) or due_sweeps(work))
