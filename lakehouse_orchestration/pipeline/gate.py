"""The checks that a batch meets before anything of it is written."""

from __future__ import annotations

from lakehouse_orchestration.changes import keyed, order, schema
from lakehouse_orchestration.pipeline.judging import Batch
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.errors import NeedsDecision
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality import expectations
from lakehouse_orchestration.quality.results import CheckResult, count_and_samples
from lakehouse_orchestration.quality.rules import covered_by, has_failed, rule_result


def can_block(table: Table) -> bool:
    on_batch = [each for each in table.expectations if each.scope == "batch"]
    return any(each.on_fail == "block" for each in table.rules) or any(each.on_fail == "block" for each in on_batch)


def examine(work: Work, batch: Batch, first_batch: int) -> tuple[list[CheckResult], list[str]]:
    """The results, and the names of those that hold the batch back."""
    table = work.table
    results = [rule_result(rule, table, batch.rule_failures[rule.name], batch.judged) for rule in table.rules]
    for rule, result in zip(table.rules, results, strict=True):
        # So that an earlier batch's failures stay in sight when this one passes.
        result.numbers["rows_failed_ever"] = (
            work.progress.rule_failures.get(rule.name, 0) + batch.rule_failures[rule.name]
        )
    if batch.outcomes[schema.UPSERT] and any(each.scope == "batch" for each in table.expectations):
        # The rows that the MERGE would write, so that a key which changed twice is still unique.
        rows = order.with_epochs(batch.judged.where(schema.IS_UPSERT), work.progress.seen.snapshots)
        rows = work.transform(keyed.winners(rows, table) if table.identity else rows).localCheckpoint()
        results += expectations.on_batch(work.store, table, rows, is_incomplete="incomplete" in batch.traits)
    failed = [result for result in results if result.is_error and not result.passed]
    if not any(each.first_batch <= first_batch <= each.last_batch for each in work.store.landed.releases):
        return results, [result.name for result in failed]
    for result in failed:
        result.is_error = False
        result.message = f"{result.message.partition(' The batch stays')[0]} The batch was accepted."
    return results, []


def refuse_blocked_rows(work: Work, batch: Batch) -> None:
    """For records that are judged again: a blocking rule may be new, or may never have seen a held row."""
    for rule in work.table.rules:
        if rule.on_fail == "block" and batch.rule_failures[rule.name]:
            is_refused = f"{has_failed(rule)} AND {schema.IS_UPSERT} AND NOT {covered_by(work.store.landed.releases)}"
            count, samples = count_and_samples(
                batch.judged.where(is_refused).selectExpr(f"{schema.RECORD_LABEL} AS at")
            )
            if count:
                raise NeedsDecision(
                    f"{work.table.name}: {count:,} rows fail the blocking "
                    f"rule {rule.name}, such as {samples[0]['at']}. "
                    f"Change the rule, or leave them out with `lakehouse skip {work.table.name} --offsets`."
                )
