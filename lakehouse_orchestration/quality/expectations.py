"""Great Expectations on a batch or on a whole table, in the session that the run already has."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.errors import LakehouseError
from lakehouse_orchestration.project.files import write_atomically
from lakehouse_orchestration.project.quality import Expectation
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality import gx
from lakehouse_orchestration.quality.results import SAMPLE_ROWS, CheckResult, latest_results, samples_of
from lakehouse_orchestration.quality.rules import block_advice

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_COLUMN_ARGUMENTS = ("column", "column_A", "column_B", "column_list")


def _columns_of(expectation: Expectation) -> tuple[str, ...]:
    given = [expectation.arguments.get(key) or [] for key in _COLUMN_ARGUMENTS]
    return tuple(name for names in given for name in ([names] if isinstance(names, str) else names))


def on_batch(store: TableStore, table: Table, rows: DataFrame, *, is_incomplete: bool) -> list[CheckResult]:
    """A row that leaves a column as it was says nothing about that column."""
    groups: dict[tuple[str, ...], list[Expectation]] = {}
    for expectation in table.expectations:
        if expectation.scope == "batch":
            groups.setdefault(_columns_of(expectation) if is_incomplete else (), []).append(expectation)
    results: list[CheckResult] = []
    for columns, group in groups.items():
        told = (
            rows.where(f"_missing IS NULL OR NOT arrays_overlap(_missing, {sql.literal(columns)})") if columns else rows
        )
        if not (columns and told.isEmpty()):
            results += _validate(store, table, told, group, "_".join(["batch", str(len(results))]))
    return results


def due_on_table(store: TableStore, table: Table) -> list[Expectation]:
    """Those that have not yet seen these rows, as they are written now."""
    wanted = [each for each in table.expectations if each.scope == "table" and store.progress.records]
    seen = (
        {name: (last.revision, last.numbers.get("expectation")) for name, last in latest_results(store).items()}
        if wanted
        else {}
    )
    return [each for each in wanted if seen.get(each.name or "") != (store.progress.revision, _spelled(each))]


def on_table(store: TableStore, table: Table) -> list[CheckResult]:
    due = due_on_table(store, table)
    return _validate(store, table, store.read("silver"), due, "table") if due else []


def _spelled(expectation: Expectation) -> str:
    return f"{expectation.type} {json.dumps(expectation.arguments, default=str)} ({expectation.on_fail})"


def _validate(
    store: TableStore, table: Table, rows: DataFrame, wanted: Sequence[Expectation], label: str
) -> list[CheckResult]:
    rows = rows.select(*map(sql.name, table.columns))
    report = gx.validate(rows, f"{table.name}_{label}", [gx.built(table, each) for each in wanted])
    write_atomically(store.state_folder / "validations" / f"{label}.json", json.dumps(report))
    found = {result["expectation_config"]["meta"]["check"]: result for result in report["results"]}
    return [_result(table, each, found[each.name], rows) for each in wanted]


def _result(table: Table, expectation: Expectation, found: dict[str, Any], rows: DataFrame) -> CheckResult:
    if crash := gx.crash_of(found):
        raise LakehouseError(
            f"{table.name}: the expectation {expectation.name} crashed, so it says nothing about the data: {crash}. "
            f"Mend it in tables/{table.name}.yaml."
        )
    result = found["result"]
    numbers = {"expectation": _spelled(expectation)} | {
        name: result[key] if isinstance(result[key], int | float) else str(result[key])[:500]
        for key, name in (
            ("observed_value", "observed_value"),
            ("element_count", "rows"),
            ("unexpected_count", "rows_failed"),
        )
        if result.get(key) is not None
    }
    if "observed_value" not in numbers and result.get("unexpected_percent") is not None:
        numbers["observed_value"] = f"{result['unexpected_percent']:.4g}% unexpected"
    blocks = expectation.on_fail == "block"
    message = f"Observed {numbers.get('observed_value', 'no value')} in the {expectation.scope}."
    if not found["success"]:
        message += f" That fails {expectation.type} {json.dumps(expectation.arguments, default=str)}."
        if blocks and expectation.scope == "batch":
            message += f" {block_advice(table)}"
        elif blocks:
            message += f" Gold waits until it passes, or until `lakehouse accept {table.name}`."
        else:
            message += f" The rows were applied. Mend the source, or the expectation in tables/{table.name}.yaml."
    return CheckResult(
        name=expectation.name or "",
        passed=found["success"],
        is_error=blocks,
        message=message,
        numbers=numbers,
        samples=[] if found["success"] else _samples(table, expectation, result, rows),
    )


def _samples(table: Table, expectation: Expectation, result: dict[str, Any], rows: DataFrame) -> list[dict[str, Any]]:
    """The rows that hold the unexpected values, where these can be looked up."""
    values, columns = result.get("partial_unexpected_list", [])[:SAMPLE_ROWS], _columns_of(expectation)
    if (
        values
        and len(columns) == 1
        and columns[0] in table.columns
        and not table.columns[columns[0]].data_type.children
    ):
        column, kind = sql.name(columns[0]), table.columns[columns[0]].type
        matching = rows.where(sql.any_of(f"{column} <=> try_cast({sql.literal(value)} AS {kind})" for value in values))
        if samples := samples_of(matching.select(*map(sql.name, dict.fromkeys([*table.identity, *columns])))):
            return samples
    return [{"value": value} for value in values]
