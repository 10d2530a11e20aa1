"""Row rules: whether rows fail them, and what their checks then say. `core/validate.py` acts on the failures."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.errors import LakehouseError, SqlFailure
from lakehouse_orchestration.config.quality import Rule
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import declared_columns
from lakehouse_orchestration.core.comparison import Mask, mask
from lakehouse_orchestration.quality.results import SAMPLE_ROWS, CheckResult
from lakehouse_orchestration.quality.samples import labelled, samples_of
from lakehouse_orchestration.spark.frames import SparkEvaluator
from lakehouse_orchestration.spark.session import Engine


@contextlib.contextmanager
def explaining_failures(table: Table) -> Iterator[None]:
    try:
        yield
    except SqlFailure as error:
        raise LakehouseError(
            f"{table.name}: a rule, transform or delete_when crashed on a record: {error} Nothing was applied. "
            f"Fix the expression in tables/{table.name}.yaml. try_cast and try_divide return NULL where cast "
            "and / fail."
        ) from None


def fails(engine: Engine, table: Table, condition: str, rows: pa.Table) -> Mask:
    """NULL passes, as in a SQL constraint."""
    # Importing sqlglot is left to the tables that need it.
    from lakehouse_orchestration.core.sql.evaluate import holds

    with explaining_failures(table):
        return mask(pc.invert(holds(condition, rows, declared_columns(table), SparkEvaluator(engine))))


def check_name(rule: Rule) -> str:
    return f"rule_{rule.name}"


def rule_result(rule: Rule, table: Table, changes: pa.Table, failed: Mask) -> CheckResult:
    if not (failures := int(failed.sum())):
        return CheckResult(
            name=check_name(rule), passed=True, message=f"Every row has {rule.sql}.", numbers={"rows_failed": 0}
        )
    outcome = {
        "quarantine": f"They are in quarantine.{table.name}. Fix the source, or change the rule "
        f"and run `lakehouse quarantine replay {table.name}`.",
        "drop": "They were dropped, as the rule says. Silver keeps the previous row of each key, if it had one.",
        "warn": "They were applied, as the rule says.",
        "block": block_advice(table),
    }[rule.on_fail]
    shown = [name for name in table.columns if name in table.identity or name in table.inputs_of(rule.sql)]
    # A sample must not show what the transform masks.
    shown = [n for n in shown if n in table.identity or not (table.transform.function or n in table.transform.sql)]
    return CheckResult(
        name=check_name(rule),
        passed=False,
        is_error=rule.on_fail == "block",
        message=f"The rule {rule.sql} failed for {failures:,} of the new rows. {outcome}",
        numbers={"rows_failed": failures},
        samples=samples_of(labelled(changes.take(failed.nonzero()[0][:SAMPLE_ROWS]), shown)),
    )


def block_advice(table: Table) -> str:
    return (
        f"The batch stays in bronze. Change tables/{table.name}.yaml, or let it through with "
        f"`lakehouse accept {table.name}`, or leave all of it out with `lakehouse skip {table.name}`; "
        "with --offsets, only some records."
    )
