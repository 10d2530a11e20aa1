"""Takes a large backlog from bronze to the journal on the cluster, for as long as nothing in it needs a decision."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest import batch_checks, schema_changes
from lakehouse_orchestration.ingest.batch import Batch, count, summarize
from lakehouse_orchestration.ingest.cluster import TASKS_A_JOB, executors_for, or_in_process
from lakehouse_orchestration.ingest.context import ReadContext, WriteContext
from lakehouse_orchestration.ingest.decode_on_cluster import Decoded, decoded
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.spark.executors import Executors
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.writers.base import Transaction


@dataclass
class Taken:
    last_batch: int = 0
    extents: list[bronze.Extent] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    results: list[CheckResult] = field(default_factory=list)
    has_snapshot: bool = False


def _counts_filled_rows(table: Table) -> bool:
    """The count of a rule that sees filled-in values rests on the batches before, which a task does not have."""
    return any(rule.on_fail != "quarantine" for rule in table.rules)


def executors_for_backlog(context: ReadContext, goal: int) -> Executors | None:
    """A table's first batch settles its columns, and a check that can hold a batch needs the batches one by one."""
    store, table, progress = context.store, context.table, context.progress
    if not progress.records or progress.blocked or not context.project.settings.spark.remote:
        return None
    if batch_checks.can_block(table) or any(each.scope == "batch" for each in table.expectations):
        return None
    if progress.seen.incomplete and _counts_filled_rows(table):
        return None
    return executors_for(store.engine, table, bronze.records_between(store, progress.batch + 1, goal))


def take(executors: Executors, context: WriteContext, goal: int, transactions: Mapping[str, Transaction]) -> Taken:
    """The progress and the transactions take in the batches up to the first that changes the table's schema."""
    table, first, taken = context.table, context.progress.batch + 1, Taken()

    def examine(batch: Batch) -> list[CheckResult] | None:
        if batch.is_incomplete and _counts_filled_rows(table):
            return None
        return batch_checks.examine(context, batch, first)[0]

    with or_in_process(context.store.engine, table.name):
        parts = bronze.extents(context.store, first, goal)
        runs, is_over = bronze.groups(parts, first, goal, table.source.batch_records)[:TASKS_A_JOB], False
        for found in decoded(executors, context, runs, transactions, examine):
            is_over = is_over or found is None or not _add(context, found, taken)
            if found:
                found.discard() if is_over else found.join(transactions)
        taken.extents = [part for part in parts if part.batch <= taken.last_batch]
    return taken


def _add(context: WriteContext, found: Decoded, taken: Taken) -> bool:
    batch, progress = found.outline, context.progress
    if plan := schema_changes.plan_for(context, batch):
        if plan.changes or plan.doubts or plan.has_more_room:
            return False
        plan.take(progress)
    summarize(context, batch)
    count(context, batch)
    for rule, result in zip(context.table.rules, found.results, strict=True):
        result.numbers["rows_failed_ever"] = progress.rule_failures.get(rule.name, 0)
    taken.last_batch = found.run[1]
    taken.outcomes += batch.outcomes
    taken.results += found.results
    taken.has_snapshot |= batch.has_snapshot
    return True
