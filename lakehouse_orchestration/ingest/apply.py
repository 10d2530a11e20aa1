"""Applies what bronze holds and silver does not, a step at a time."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import TRUNCATE
from lakehouse_orchestration.ingest import backlog, batch_checks, publish, redo, schema_changes
from lakehouse_orchestration.ingest.batch import count, place_snapshots, summarize, validated
from lakehouse_orchestration.ingest.context import WriteContext
from lakehouse_orchestration.ingest.land import Fresh
from lakehouse_orchestration.ingest.open_table import open_for_write, with_new_columns
from lakehouse_orchestration.quality import constraints, expectations, status_checks, table_checks
from lakehouse_orchestration.quality.results import CheckResult, keep_results, latest_results
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.tables import bronze, journal
from lakehouse_orchestration.tables.bronze import Extent
from lakehouse_orchestration.tables.progress import Block
from lakehouse_orchestration.writers.base import Written

log = logging.getLogger(__name__)
# How far a step looks ahead for batches to take together.
_MAX_GROUPED = 200


@dataclass
class Applied:
    """What a run did to silver."""

    changed: bool = False
    written: Written = field(default_factory=Written)
    outcomes: Counter[str] = field(default_factory=Counter)
    extents: list[Extent] = field(default_factory=list)
    checks: dict[str, CheckResult] = field(default_factory=dict)
    blocked: Block | None = None
    saw_snapshot: bool = False
    schema_changes: list[str] = field(default_factory=list)
    records_on_cluster: int = 0

    def wrote(self, written: Written | None) -> None:
        if written is not None:
            self.changed = True
            self.written += written

    def found(self, results: Iterable[CheckResult]) -> None:
        """A later batch that passes does not hide an earlier one that failed."""
        for result in results:
            earlier = self.checks.get(result.name)
            if earlier is None or earlier.passed:
                self.checks[result.name] = result
            elif not result.passed:
                total = earlier.numbers.get("rows_failed", 0) + result.numbers.get("rows_failed", 0)  # type: ignore[operator]
                self.checks[result.name] = result.model_copy(
                    update={"numbers": result.numbers | {"rows_failed": total}}
                )


def apply_pending(
    engine: Engine,
    declared: Table,
    *,
    applied: Applied | None = None,
    fresh: Fresh | None = None,
    stop: Callable[[], bool] = bool,
) -> Applied:
    """The lock is taken for each step, so that other writers get their turn. `applied` fills as it goes.

    `fresh` is the batch that has just landed, which then need not be read back.
    """
    applied, goal = applied or Applied(), None
    while True:
        with open_for_write(engine, declared) as context:
            goal = context.store.landed.batch if goal is None else goal
            applied.wrote(redo.apply_skips(context))
            # Looked at under the lock, or a run that was waiting for it would take a step past a rewind.
            is_held = context.is_blocked or context.store.is_paused
            if context.progress.batch < goal and not is_held and not _step_on_cluster(context, goal, applied):
                _step(context, goal, applied, fresh)
            if context.progress.batch >= goal or is_held or context.is_blocked or stop():
                is_last = not (fresh and fresh.has_more)
                _finish(context, applied, is_drained=context.progress.batch >= goal and is_last, is_last=is_last)
                return applied


def _step(context: WriteContext, goal: int, applied: Applied, fresh: Fresh | None) -> None:
    store, progress, table = context.store, context.progress, context.table
    first = progress.batch + 1
    if fresh and fresh.is_batch(store["bronze"].log, first) and not progress.blocked:
        last, records, parts, begun = first, fresh.records, fresh.extents, fresh.decoding
    else:
        last = _last_of_step(context, goal)
        records, begun = bronze.read(store, first, last), None
        parts = bronze.extents_of([records])
    if not len(records):
        progress.batch, progress.blocked = last, None
        store.save_progress()
        return

    def block(reasons: list[str], explanation: str | None = None) -> None:
        progress.blocked = Block(
            first_batch=first,
            last_batch=last,
            records=len(records),
            reasons=reasons,
            explanation=explanation,
            declaration=context.gate,
        )
        store.save_progress()

    if not store["silver"].log.files:
        # On an empty table this reads nothing.
        applied.found([constraints.add_pending(store, table)])

    batch = validated(context, records, begun)
    batch_checks.refuse_other_format(context, batch)
    plan = schema_changes.plan_for(context, batch)
    if plan and plan.doubts and not any(each.first_batch == first for each in store.landed.accepted_schemas):
        block([status_checks.SOURCE_SCHEMA], schema_changes.held_message(table, plan))
        return
    batch = with_new_columns(context, records, batch, plan)
    applied.schema_changes += plan.changes if plan else []
    results, reasons = batch_checks.examine(context, batch, first)
    applied.found(results)
    if reasons:
        keep_results(store, results)
        block(reasons)
        return

    before, journal_before = progress.seen.model_copy(deep=True), store["journal"].log
    summarize(context, batch)
    count(context, batch)
    _move_on(context, last, parts)

    store.writer("journal").append([journal.as_stored(batch.entries, context.table)])
    store.writer("quarantine").append([batch.held])
    if place_snapshots(context, before, first - 1):
        applied.wrote(publish.refold_all(context))
    else:
        applied.wrote(publish.publish(context, batch, before, journal_before))
    for layer in (*progress.side_layers, "silver"):
        store.writer(layer).compact()

    applied.outcomes += batch.outcomes
    applied.extents += parts
    applied.saw_snapshot |= batch.has_snapshot and before.last_emitted is not None
    log.info("%s: processed %s", store.name, counted(len(records), "record"))


def _move_on(context: WriteContext, last: int, parts: list[Extent]) -> None:
    progress, has_offsets = context.progress, bool(context.table.source.topic)
    progress.offsets |= {f"{part.topic}[{part.partition}]": part.last_offset for part in parts if has_offsets}
    progress.batch, progress.blocked, progress.revision = last, None, progress.revision + 1


def _step_on_cluster(context: WriteContext, goal: int, applied: Applied) -> bool:
    """Many batches in one step. False if the next one is left to `_step`."""
    store, progress, table = context.store, context.progress, context.table
    if not (executors := backlog.executors_for_backlog(context, goal)):
        return False
    before, journal_before = progress.seen.model_copy(deep=True), store["journal"].log
    last_applied = progress.batch
    layers = ["journal", "quarantine", *([] if table.identity else ["silver"])]
    transactions = {layer: store.writer(layer).begin() for layer in layers}
    if not (taken := backlog.take(executors, context, goal, transactions)).extents:
        return False
    applied.found(taken.results)
    _move_on(context, taken.last_batch, taken.extents)
    transactions["journal"].commit()
    transactions["quarantine"].commit()
    has_moved = place_snapshots(context, before, last_applied)
    if not table.identity:
        applied.wrote(transactions["silver"].commit(store.closing_note()))
    elif has_moved or taken.outcomes[TRUNCATE] or publish.epochs_moved(before, progress.seen):
        applied.wrote(publish.refold_all(context))
    else:
        applied.wrote(publish.publish_on_cluster(executors, context, journal_before))
    applied.outcomes += taken.outcomes
    applied.extents += taken.extents
    applied.saw_snapshot |= taken.has_snapshot
    applied.records_on_cluster += (records := sum(part.records for part in taken.extents))
    log.info("%s: processed %s on the cluster", store.name, counted(records, "record"))
    return True


def _last_of_step(context: WriteContext, goal: int) -> int:
    progress = context.progress
    first = progress.batch + 1
    if progress.blocked:
        return progress.blocked.last_batch
    # Taken together, good batches would dilute a bad one, or be held with it.
    last = first if batch_checks.can_block(context.table) else min(goal, first + _MAX_GROUPED)
    return bronze.groups(bronze.extents(context.store, first, last), first, last, context.table.source.batch_records)[
        0
    ][1]


def _finish(context: WriteContext, applied: Applied, *, is_drained: bool, is_last: bool) -> None:
    store, table = context.store, context.table
    if not store["silver"].log.sequence:
        store.save_progress()
        applied.changed = True
    if is_drained:
        applied.wrote(publish.sweep(context))
        if applied.saw_snapshot:
            applied.found([table_checks.snapshot_leftovers(store, table)])
    applied.blocked = context.progress.blocked
    # The checks that read whole tables wait for the end of a backlog.
    applied.found(after_writing(context) if is_last else status_checks.results(store, table))
    keep_results(store, applied.checks.values())


def after_writing(context: WriteContext, *, was_redone: bool = False) -> list[CheckResult]:
    """The checks that follow any change to silver. One that has seen these very rows is not run again."""
    store, table = context.store, context.table
    earlier = latest_results(store).get(constraints.CHECK)
    results = status_checks.results(store, table)
    # A pending constraint reads the whole table, so it waits for the scheduled checks once it has failed.
    if was_redone or earlier is None or earlier.passed or earlier.declaration != context.declaration:
        results.append(constraints.add_pending(store, table))
    return results + expectations.on_table(store, table)
