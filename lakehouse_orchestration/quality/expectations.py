"""Great Expectations on a batch, in this process where it can be, or on a whole table, on Spark."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.quality import Expectation
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import pandas_rows
from lakehouse_orchestration.core.inherit import lacks
from lakehouse_orchestration.quality import gx
from lakehouse_orchestration.quality.results import SAMPLE_ROWS, CheckResult, latest_results
from lakehouse_orchestration.quality.rules import block_advice
from lakehouse_orchestration.quality.samples import samples_of
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.frames import as_frame, read_table
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.tables.store import TableStore

_COLUMN_ARGUMENTS = ("column", "column_A", "column_B", "column_list")


def _columns_of(expectation: Expectation) -> tuple[str, ...]:
    given = [expectation.arguments.get(key) or [] for key in _COLUMN_ARGUMENTS]
    return tuple(name for names in given for name in ([names] if isinstance(names, str) else names))


def on_batch(store: TableStore, table: Table, rows: pa.Table) -> list[CheckResult]:
    """A row that leaves a column as it was says nothing about that column."""
    is_incomplete, for_spark = rows["_missing"].null_count < len(rows), pandas_rows.outside_pandas(table)
    groups: dict[tuple[str, ...], list[Expectation]] = {}
    for expectation in table.expectations:
        if expectation.scope == "batch":
            groups.setdefault(_columns_of(expectation) if is_incomplete else (), []).append(expectation)
    results: list[CheckResult] = []
    for columns, group in groups.items():
        told = rows.filter(~lacks(rows, *columns)).select(list(table.columns))
        if len(told):
            used = told.select([name for each in group for name in _columns_of(each) if name in table.columns])
            is_nan_used = pandas_rows.has_nan(used) and store.engine.project.settings.ingest.engine != "local"
            needs_spark = is_nan_used or any(each in for_spark for each in group)
            frame = as_frame(store.engine.spark, told) if needs_spark else told
            results += _validate(store, table, frame, group, f"batch_{len(results)}")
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
    return (
        _validate(
            store,
            table,
            read_table(store.engine.spark, store["silver"].path, store["silver"].log.version),
            due,
            "table",
        )
        if due
        else []
    )


def _spelled(expectation: Expectation) -> str:
    return f"{expectation.type} {json.dumps(expectation.arguments, default=str)} ({expectation.on_fail})"


def _validate(
    store: TableStore, table: Table, rows: Any, wanted: Sequence[Expectation], label: str
) -> list[CheckResult]:
    """`rows` are an Arrow table, which is validated on pandas, or a DataFrame of Spark."""
    is_local = isinstance(rows, pa.Table)
    rows = rows if is_local else rows.select(*map(sql.name, table.columns))
    report = gx.validate(
        pandas_rows.as_pandas(rows) if is_local else rows,
        f"{table.name}_{label}",
        [gx.built(table, each) for each in wanted],
    )
    write_atomically(store.state_folder / "validations" / f"{label}.json", json.dumps(report))
    found = {result["expectation_config"]["meta"]["check"]: result for result in report["results"]}
    return [_result(table, each, found[each.name], rows) for each in wanted]


def _result(table: Table, expectation: Expectation, found: dict[str, Any], rows: Any) -> CheckResult:
    if crash := gx.crash_of(found):
        raise LakehouseError(
            f"{table.name}: the expectation {expectation.name} crashed, so it says nothing about the data: "
            f"{crash}. Fix it in tables/{table.name}.yaml."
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
            message += f" The rows were applied. Fix the source, or the expectation in tables/{table.name}.yaml."
    return CheckResult(
        name=expectation.name or "",
        passed=found["success"],
        is_error=blocks,
        message=message,
        numbers=numbers,
        samples=[] if found["success"] else _samples(table, expectation, result, rows),
    )


def _samples(table: Table, expectation: Expectation, result: dict[str, Any], rows: Any) -> list[dict[str, Any]]:
    """The rows that hold the unexpected values, where these can be looked up."""
    values, columns = result.get("partial_unexpected_list", [])[:SAMPLE_ROWS], _columns_of(expectation)
    column = table.columns.get(columns[0]) if len(columns) == 1 else None
    if (
        values
        and column
        and not column.data_type.children
        and (samples := samples_of(_having(rows, table, columns[0], values)))
    ):
        return samples
    return [{"value": value} for value in values]


def _having(rows: Any, table: Table, column: str, values: list[Any]) -> pa.Table:
    shown, kind = list(dict.fromkeys([*table.identity, column])), table.columns[column].type
    if isinstance(rows, pa.Table):
        own = pandas_rows.as_pandas(rows.select([column]))[column]
        return rows.select(shown).filter((own.isin(values) | (own.isna() & (None in values))).to_numpy(bool))
    is_unexpected = sql.any_of(f"{sql.name(column)} <=> try_cast({sql.literal(value)} AS {kind})" for value in values)
    return rows.where(is_unexpected).select(*map(sql.name, shown)).limit(SAMPLE_ROWS).toArrow()
