"""Silver and history against a fold of the journal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.changes.intervals import comparable, history_columns, intervals
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers.silver import rows_of
from lakehouse_orchestration.pipeline.verify.findings import Finding, Report, findings
from lakehouse_orchestration.pipeline.versions import published
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.types import DataType

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def compare(work: Work, versions: DataFrame, report: Report) -> None:
    store, table, versions = work.store, work.table, published(versions)
    expected = rows_of(keyed.winners(versions, table), table)
    report.damage += _differences("silver", store.read("silver"), expected, schema.row_columns(table), table.identity)
    if table.history:
        stored, columns = store.read("history"), history_columns(table)
        report.damage += _differences(
            "history", stored, intervals(versions, table), columns, [*table.key, "_opened_by"]
        )


def _differences(
    layer: str, stored: DataFrame, expected: DataFrame, columns: dict[str, DataType], key: list[str]
) -> list[Finding]:
    from pyspark.sql import functions as F

    values = [comparable(name, kind) for name, kind in columns.items() if name != "_declaration"]
    # A hash skips NULLs, so it would not see a value move to the next column.
    digest = f"xxhash64({', '.join(f'{value}, {value} IS NULL' for value in values)})"
    names = list(map(sql.name, key))
    both = stored.selectExpr(*names, f"{digest} AS _stored", "bigint(NULL) AS _expected")
    both = both.union(expected.selectExpr(*names, "bigint(NULL)", digest))
    measures = ("count(_stored) AS _copies", "max(_stored) AS _stored", "max(_expected) AS _expected")
    finding = sql.case(
        ("_copies = 0", f"'rows are missing from {layer}'"),
        ("_expected IS NULL", f"'rows in {layer} come from no record'"),
        ("_copies > 1", f"'rows are in {layer} more than once'"),
        ("_stored <> _expected", f"'rows in {layer} differ from what their records say'"),
    )
    shown = [name for name in names if name != "`_opened_by`"]
    return findings(both.groupBy(*names).agg(*map(F.expr, measures)).selectExpr(*shown, f"{finding} AS _finding"))
