"""The checks that a table's progress answers, with no JVM."""

from __future__ import annotations

from lakehouse_orchestration.layers.progress import Block
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality.results import CheckResult, latest_results
from lakehouse_orchestration.quality.rules import block_advice

CHECKS = {
    "not_blocked": "No batch is held back by a blocking rule or expectation.",
    "quarantined_share": "The share of records in quarantine is within checks.max_quarantined_share.",
    "new_columns": "Records have no field that the table file lacks.",
}


def results(store: TableStore, table: Table) -> list[CheckResult]:
    block = store.progress.blocked
    message = block_message(table, block) if block else "No batch is held back."
    not_blocked = CheckResult(name="not_blocked", passed=block is None, is_error=True, message=message)
    return [not_blocked, _quarantined_share(store, table), _new_columns(store, table)]


def block_message(table: Table, block: Block) -> str:
    return (
        f"{table.name} is blocked: {block.records:,} records failed {', '.join(block.reasons)}. {block_advice(table)}"
    )


def failed_table_expectations(store: TableStore, table: Table) -> list[str]:
    found = latest_results(store)
    blocking = [each.name for each in table.expectations if each.scope == "table" and each.on_fail == "block"]
    return [name for name in blocking if name in found and not found[name].passed and found[name].is_error]


def _quarantined_share(store: TableStore, table: Table) -> CheckResult:
    held, records, bound = (store["quarantine"].log.rows, store.progress.records, table.checks.max_quarantined_share)
    share = held / records if records else 0.0
    message = f"{held:,} of {records:,} records are in quarantine ({share:.2%}; the bound is {bound:.2%})."
    advice = f" `lakehouse quarantine list {table.name}` says why." if held else ""
    return CheckResult(
        name="quarantined_share",
        passed=share <= bound,
        message=message + advice,
        numbers={"records": held, "share": share},
    )


def _new_columns(store: TableStore, table: Table) -> CheckResult:
    progress, problems = store.progress, []
    if progress.undeclared and table.new_columns == "warn":
        problems.append(
            f"Records have fields that tables/{table.name}.yaml lacks: {', '.join(progress.undeclared[:20])}. "
            "Bronze keeps them. Declare them, or set new_columns to add or ignore."
        )
    if progress.unfilled:
        problems.append(f"Older rows lack their values of {', '.join(progress.unfilled)}. {store.rebuild_advice}")
    return CheckResult(
        name="new_columns", passed=not problems, message=" ".join(problems) or "No field needs attention."
    )
