"""Applies what bronze holds and silver does not, a step at a time."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from lakehouse_orchestration.changes import schema
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.layers import bronze, journal, quarantine
from lakehouse_orchestration.layers.bronze import Extent
from lakehouse_orchestration.layers.progress import Block
from lakehouse_orchestration.layers.silver import Written
from lakehouse_orchestration.pipeline import gate, judging, publishing, redo
from lakehouse_orchestration.pipeline.opening import judge_and_learn, opened
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality import constraints, expectations, standing, table_checks
from lakehouse_orchestration.quality.results import CheckResult, keep_results, latest_results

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
    stop: Callable[[], bool] = bool,
) -> Applied:
    """The lock is taken for each step, so that other writers get their turn. `applied` fills as it goes."""
    applied, goal = applied or Applied(), None
    while True:
        with opened(engine, declared) as work:
            goal = work.store.landed.batch if goal is None else goal
            applied.wrote(redo.apply_skips(work))
            # Looked at under the lock, or a run that was waiting for it would take a step past a rewind.
            is_held = work.is_blocked or work.store.is_paused
            if work.progress.batch < goal and not is_held:
                _step(work, goal, applied)
            if work.progress.batch >= goal or is_held or work.is_blocked or stop():
                _finish(work, applied, is_drained=work.progress.batch >= goal)
                return applied


def _next_range(work: Work, goal: int) -> tuple[int, int, list[Extent]]:
    progress = work.progress
    first = progress.batch + 1
    if progress.blocked:
        last = progress.blocked.last_batch
    else:
        # Taken together, good batches would dilute a bad one, or be held with it.
        last = first if gate.can_block(work.table) else min(goal, first + _MAX_GROUPED)
    parts = bronze.extents(work.store, first, last)
    if not progress.blocked:
        last = bronze.groups(parts, first, last, work.table.source.batch_records)[0][1]
    return first, last, [part for part in parts if part.batch <= last]


def _step(work: Work, goal: int, applied: Applied) -> None:
    store, progress = work.store, work.progress
    first, last, parts = _next_range(work, goal)
    if not parts:
        progress.batch, progress.blocked = last, None
        store.save_progress()
        return
    if not store["silver"].log.rows:
        # On an empty table this reads nothing.
        applied.found([constraints.add_pending(store, work.table)])
    batch = judge_and_learn(work, bronze.read(store, first, last))
    results, reasons = gate.examine(work, batch, first)
    applied.found(results)
    if reasons:
        progress.blocked = Block(
            first_batch=first, last_batch=last, records=batch.size, reasons=reasons, declaration=work.gate
        )
        keep_results(store, results)
        store.save_progress()
        return
    before, journal_before = progress.seen.model_copy(deep=True), store["journal"].log.version
    judging.remember(work, batch)
    judging.count(work, batch)
    if work.table.source.topic:
        progress.offsets |= {f"{part.topic}[{part.partition}]": part.last_offset for part in parts}
    progress.batch, progress.blocked, progress.revision = last, None, progress.revision + 1
    if work.table.identity or batch.outcomes[schema.UPSERT] < batch.size:
        journal.write(store, batch.entries, work.table)
    if batch.outcomes[schema.HELD]:
        quarantine.write(store, batch.records, batch.judged)
    applied.wrote(publishing.publish(work, batch, before, journal_before))
    applied.outcomes += batch.outcomes
    applied.extents += parts
    applied.saw_snapshot |= "snapshot" in batch.traits and before.last_emitted is not None
    log.info("%s: applied %s records", store.name, f"{batch.size:,}")


def _finish(work: Work, applied: Applied, *, is_drained: bool) -> None:
    store, table = work.store, work.table
    if not store["silver"].log.sequence:
        store.save_progress()
        applied.changed = True
    if is_drained:
        applied.wrote(publishing.sweep(work))
        if applied.saw_snapshot:
            applied.found([table_checks.snapshot_leftovers(store, table)])
    applied.blocked = work.progress.blocked
    applied.found(after_writing(work))
    keep_results(store, applied.checks.values())


def after_writing(work: Work, *, was_redone: bool = False) -> list[CheckResult]:
    """The checks that follow any change to silver. One that has seen these very rows is not run again."""
    store, table = work.store, work.table
    earlier = latest_results(store).get(constraints.CHECK)
    results = standing.results(store, table)
    # A pending constraint reads the whole table, so it waits for the scheduled checks once it has failed.
    if was_redone or earlier is None or earlier.passed or earlier.declaration != work.declaration:
        results.append(constraints.add_pending(store, table))
    return results + expectations.on_table(store, table)
