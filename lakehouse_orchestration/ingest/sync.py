"""One sync of one table, as the Dagster assets and the stream make it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from lakehouse_orchestration.config.errors import Busy, LakehouseError, NeedsDecision
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest import table_layout
from lakehouse_orchestration.ingest.apply import Applied, apply_pending
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.ingest.intake import Intake
from lakehouse_orchestration.ingest.land import Fresh, Landed, land_topics
from lakehouse_orchestration.ingest.land_files import land_files
from lakehouse_orchestration.ingest.last_batch import keep_last_batch
from lakehouse_orchestration.ingest.publish import due_sweeps
from lakehouse_orchestration.quality.expectations import due_on_table
from lakehouse_orchestration.quality.status_checks import block_message
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.tables.store import TableStore


@dataclass
class Synced:
    """What was done before any `errors` is committed, and is reported too."""

    landed: Landed = field(default_factory=Landed)
    applied: Applied = field(default_factory=Applied)
    errors: list[LakehouseError] = field(default_factory=list)

    def add(self, later: Synced) -> None:
        self.landed.records += later.landed.records
        self.landed.batches += later.landed.batches
        self.landed.extents += later.landed.extents
        self.applied.wrote(later.applied.written if later.applied.changed else None)
        self.applied.outcomes += later.applied.outcomes
        self.applied.extents += later.applied.extents
        self.applied.schema_changes += later.applied.schema_changes
        self.applied.records_on_cluster += later.applied.records_on_cluster
        self.applied.found(later.applied.checks.values())
        self.errors = later.errors

    @contextlib.contextmanager
    def going_on(self) -> Iterator[None]:
        try:
            yield
        except LakehouseError as error:
            if str(error) not in map(str, self.errors):
                self.errors.append(error)


@contextlib.contextmanager
def on_record(engine: Engine, name: str) -> Iterator[Synced]:
    """One entry of the audit table for all that is done inside."""
    with audited(engine, "sync", name) as entry:
        yield (synced := Synced())
        entry.detail = f"{counted(synced.landed.records, 'record')} landed, {synced.applied.outcomes.total():,} applied"
        entry.outcome = "failed" if synced.errors else "succeeded"


def sync(
    engine: Engine,
    table: Table,
    *,
    lands: bool = True,
    applies: bool = True,
    settle_seconds: int = 0,
    again: Callable[[], bool] = bool,
) -> Synced:
    """Up to now; and then up to the new now, for as long as records come and `again` says so."""
    with on_record(engine, table.name) as synced, contextlib.closing(Intake(Kafka(engine.project))) as intake:
        while True:
            before = synced.landed.records
            catch_up(engine, table, intake if lands else None, synced, applies=applies, settle_seconds=settle_seconds)
            if synced.errors or synced.landed.records == before or not again():
                return synced


def catch_up(
    engine: Engine,
    table: Table,
    intake: Intake | None,
    synced: Synced,
    *,
    applies: bool = True,
    settle_seconds: int = 0,
    stop: Callable[[], bool] = bool,
) -> None:
    """Bronze goes on when silver fails, and what bronze already has is applied when the source fails."""
    store, started, before = TableStore(engine, table.name), time.monotonic(), synced.applied.outcomes.total()

    def should_stop() -> bool:
        return stop() or store.is_paused

    def apply(fresh: Fresh | None) -> bool:
        with synced.going_on():
            apply_pending(engine, table, applied=synced.applied, fresh=fresh, stop=should_stop)
            return True
        return False

    is_unfinished = True
    with synced.going_on():
        if intake and table.source.files:
            land_files(engine, table, synced.landed, settle_seconds)
        elif intake:
            for fresh in land_topics(engine, table, intake, synced.landed, decodes=applies):
                applies, is_unfinished = applies and apply(fresh), fresh.has_more
                del fresh
                if should_stop():
                    break
    is_busy = any(isinstance(error, Busy) for error in synced.errors)
    with synced.going_on():
        if applies and is_unfinished and not is_busy and (not synced.errors or _has_waiting(engine, table)):
            apply(None)
    if synced.applied.blocked:
        synced.errors.append(NeedsDecision(block_message(table, synced.applied.blocked)))
    if applied := synced.applied.outcomes.total() - before:
        keep_last_batch(store, applied, time.monotonic() - started)


def _has_waiting(engine: Engine, table: Table) -> bool:
    store = TableStore(engine, table.name)
    return store.landed.batch > store.progress.batch


def silver_is_due(context: ReadContext) -> bool:
    """Whether applying would do something, though nothing more lands."""
    progress, landed = context.progress, context.store.landed
    if context.declaration != progress.declaration or progress.skips_applied < len(landed.skips):
        return True
    if progress.restoring or table_layout.is_due(context) or context.has_new_drop_rules:
        return True
    if progress.batch < landed.batch:
        return not context.is_blocked
    return bool(due_on_table(context.store, context.table) or due_sweeps(context))
