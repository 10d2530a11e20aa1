"""Row rules: all evaluated in one pass, which also settles what becomes of each record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.changes.transform import Transformer
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers.progress import Decision
from lakehouse_orchestration.project.quality import Rule
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality.results import CheckResult, samples_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def fails(condition: str) -> str:
    """NULL passes, as in a SQL constraint."""
    return f"({sql.enclosed(condition)} <=> false)"


def covered_by(decisions: Sequence[Decision], position: str = "_position.") -> str:
    def covers(decision: Decision) -> str:
        tests = [f"{position}batch BETWEEN {decision.first_batch} AND {decision.last_batch}"]
        if decision.first_offset is not None:
            tests.append(
                f"{position}topic = {sql.literal(decision.topic)} AND {position}`partition` = {decision.partition}"
            )
            tests.append(f"{position}`offset` BETWEEN {decision.first_offset} AND {decision.last_offset}")
        return sql.all_of(tests)

    return sql.any_of(map(covers, decisions))


def judge(decoded: DataFrame, table: Table, transform: Transformer, skips: Sequence[Decision]) -> DataFrame:
    """Add `_failed`, the rules that an upsert breaks, and make `_op` and `_problem` final.

    Rules see the transformed row. A rule about a value that the record leaves as it was has to wait: see `Folder`.
    """
    is_skipped, rows = covered_by(skips), decoded
    kept = schema.kept([*schema.change_columns(table), "_undeclared", "_has_schema"])
    if transform.is_set:
        set_aside = {"_op": f"if(_problem IS NULL AND NOT {is_skipped}, _op, NULL)", "_decoded_op": "_op"}
        rows = transform(keyed.replaced(rows, set_aside | {"_original": f"struct({sql.names(table.columns)})"}))
        rows = keyed.replaced(rows, {"_op": "_decoded_op"})
        kept |= {name: f"_original.{sql.name(name)}" for name in table.columns}

    def is_broken(condition: str, *, is_constraint: bool) -> str:
        # A function may read any column. Only a constraint gets a second look, once the row is filled in.
        inputs = list(table.columns) if table.transform.python and is_constraint else table.inputs_of(condition)
        can_tell = f"(_missing IS NULL OR NOT arrays_overlap(_missing, {sql.literal(inputs)}))" if inputs else "true"
        return (
            f"if({schema.IS_UPSERT} AND _problem IS NULL AND NOT {is_skipped} "
            f"AND {can_tell}, {fails(condition)}, false)"
        )

    broke = {rule.name: f"_broke{index}" for index, rule in enumerate(table.rules)}
    if broke:
        rows = rows.selectExpr(
            "*",
            *(
                f"{is_broken(rule.sql, is_constraint=rule.on_fail == 'quarantine')} AS {broke[rule.name]}"
                for rule in table.rules
            ),
        )
    nulls = [
        (is_broken(f"{sql.name(name)} IS NOT NULL", is_constraint=True), sql.literal(f"{name} is missing or null"))
        for name in table.columns
        if not table.is_nullable(name) and name not in table.identity
    ]
    held = [
        (broke[rule.name], sql.literal(f"rule {rule.name}\n{rule.sql}"))
        for rule in table.rules
        if rule.on_fail == "quarantine"
    ]
    problem = sql.case((is_skipped, "NULL"), otherwise=sql.first_of(["_problem", sql.case(*nulls, *held)]))
    dropped = sql.any_of(broke[rule.name] for rule in table.rules if rule.on_fail == "drop")
    names = ", ".join(f"if({flag}, '{name}', NULL)" for name, flag in broke.items())
    # A held record takes part in the order, and lends its values, only if it is a row with a sound position.
    has_place = f"(_verdict IS NULL OR {schema.IS_UPSERT} AND _is_placed)"
    final = kept | {
        "_failed": sql.case((sql.any_of(broke.values()), f"concat_ws(' ', {names})"), otherwise="string(NULL)"),
        "_problem": "_verdict",
        "_op": sql.case(
            (f"_op = '{schema.UNUSUAL}'", "_op"),
            (is_skipped, f"'{schema.SKIPPED}'"),
            ("_verdict IS NOT NULL", f"'{schema.HELD}'"),
            (dropped, f"'{schema.DROPPED}'"),
            otherwise="_op",
        ),
        "_emitted": f"if({has_place}, _emitted, NULL)",
        "_snapshot": f"if({has_place} AND NOT {is_skipped}, _snapshot, NULL)",
        "_vacates": f"_vacates AND _old_key IS NOT NULL AND _has_key AND _is_placed AND NOT {is_skipped}",
    }
    return rows.selectExpr("*", f"{problem} AS _verdict").selectExpr(
        *(f"{value} AS {sql.name(name)}" for name, value in final.items())
    )


def has_failed(rule: Rule) -> str:
    return f"array_contains(split(_failed, ' '), '{rule.name}')"


def check_name(rule: Rule) -> str:
    return f"rule_{rule.name}"


def rule_result(rule: Rule, table: Table, failures: int, judged: DataFrame) -> CheckResult:
    if not failures:
        return CheckResult(
            name=check_name(rule), passed=True, message=f"Every row has {rule.sql}.", numbers={"rows_failed": 0}
        )
    outcome = {
        "quarantine": f"They are in quarantine.{table.name}. Mend the source, or change the rule and run "
        f"`lakehouse quarantine replay {table.name}`.",
        "drop": "They were dropped, as the rule says, and stay in bronze.",
        "warn": "They were applied, as the rule says.",
        "block": block_advice(table),
    }[rule.on_fail]
    shown = [name for name in table.columns if name in table.identity or name in table.inputs_of(rule.sql)]
    # A sample must not show what the transform masks.
    shown = [
        name for name in shown if name in table.identity or not (table.transform.python or name in table.transform.sql)
    ]
    rows = judged.where(has_failed(rule))
    return CheckResult(
        name=check_name(rule),
        passed=False,
        is_error=rule.on_fail == "block",
        message=f"{failures:,} rows fail {rule.sql}. {outcome}",
        numbers={"rows_failed": failures},
        samples=samples_of(rows.selectExpr(*map(sql.name, shown), f"{schema.RECORD_LABEL} AS _record")),
    )


def block_advice(table: Table) -> str:
    return (
        f"The batch stays in bronze. Change tables/{table.name}.yaml, or let it through with "
        f"`lakehouse accept {table.name}`, or leave all of it out with `lakehouse skip {table.name}`; "
        "with --offsets, only some records."
    )
