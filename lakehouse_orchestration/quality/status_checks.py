"""The checks that a table's progress answers, with no JVM."""

from __future__ import annotations

from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import narrowing, parse_type
from lakehouse_orchestration.core.schema_diff import can_hold
from lakehouse_orchestration.quality.registry import Checks
from lakehouse_orchestration.quality.results import CheckResult, latest_results
from lakehouse_orchestration.quality.rules import block_advice, check_name
from lakehouse_orchestration.tables.progress import Block
from lakehouse_orchestration.tables.store import TableStore

SOURCE_SCHEMA = "source_schema"
CHECKS = Checks()


def results(store: TableStore, table: Table) -> list[CheckResult]:
    return [*(check.run(store, table) for check in CHECKS.of(table).values()), *_no_longer_failing(store, table)]


def holding_batches(table: Table) -> list[str]:
    """The checks whose failure holds a batch back."""
    rules = [check_name(rule) for rule in table.rules if rule.on_fail == "block"]
    return [
        *rules,
        *(str(each.name) for each in table.expectations if (each.on_fail, each.scope) == ("block", "batch")),
    ]


def _no_longer_failing(store: TableStore, table: Table) -> list[CheckResult]:
    """A batch's failure would stand until the next batch, with advice that has been followed."""
    names = [] if store.progress.blocked else holding_batches(table)
    held = [] if store["quarantine"].log.rows else [check_name(r) for r in table.rules if r.on_fail == "quarantine"]
    latest = latest_results(store) if names or held else {}
    return [
        CheckResult(name=name, passed=True, message="No record is held by it any more.", numbers={"rows_failed": 0})
        for name, result in latest.items()
        if not result.passed and (name in held or (name in names and result.is_error))
    ]


def block_message(table: Table, block: Block) -> str:
    failed = ", ".join(block.reasons)
    batch = f"a batch of {counted(block.records, 'record')}"
    return block.explanation or f"{table.name} is blocked: {batch} failed {failed}. {block_advice(table)}"


def failed_table_expectations(store: TableStore, table: Table) -> list[str]:
    found = latest_results(store)
    blocking = [each.name for each in table.expectations if each.scope == "table" and each.on_fail == "block"]
    return [name for name in blocking if name in found and not found[name].passed and found[name].is_error]


@CHECKS.add("No batch is held back by a blocking rule or expectation.")
def not_blocked(store: TableStore, table: Table) -> CheckResult:
    block = store.progress.blocked
    message = block_message(table, block) if block else "No batch is held back."
    return CheckResult(name="not_blocked", passed=block is None, is_error=True, message=message)


@CHECKS.add("The share of records in quarantine is within checks.max_quarantined_share.")
def quarantined_share(store: TableStore, table: Table) -> CheckResult:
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


@CHECKS.add("Records have no field that the table file lacks.")
def new_columns(store: TableStore, table: Table) -> CheckResult:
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


@CHECKS.add("The columns and the key suit the newest schema of the source's records.")
def source_schema(store: TableStore, table: Table) -> CheckResult:
    progress, file, problems = store.progress, f"tables/{table.name}.yaml", []
    sent = {field: kind for schema in progress.source_schemas.values() for field, kind in schema.fields.items()}
    for name, column in table.columns.items():
        kind = parse_type(sent.get(table.field_of(name), "string"))
        # Text may be JSON, or a number that fits; the quarantine tells.
        if (
            kind.name != "string"
            and narrowing(column.data_type, kind, "") is None
            and not can_hold(column.data_type, kind)
        ):
            problems.append(f"{name} is {column.type}, and its source {kind}. Widen it in {file}.")
    if progress.unused_key_fields:
        problems.append(
            f"The Kafka key also has {', '.join(progress.unused_key_fields)}, so rows that differ only in that "
            f"replace each other. Add it to 'columns' and 'key' in {file}."
        )
    followed = f"Its latest changes: {'; '.join(progress.schema_changes[-5:])}." if progress.schema_changes else ""
    return CheckResult(
        name=SOURCE_SCHEMA, passed=not problems, message=" ".join(problems) or followed or "No change has been seen."
    )
