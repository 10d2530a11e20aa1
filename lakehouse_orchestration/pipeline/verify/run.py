"""Verifies one table. It holds the table's lock only to pin a version of each layer."""

from __future__ import annotations

from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline import redo, versions
from lakehouse_orchestration.pipeline.opening import opened
from lakehouse_orchestration.pipeline.verify import books, rows, source
from lakehouse_orchestration.pipeline.verify.findings import IN_BRONZE, Finding, Report
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality.results import SAMPLE_ROWS, CheckResult, keep_results

CHECK = "verify"


def verify(engine: Engine, declared: Table) -> Report:
    report = Report(table=declared.name)
    if not any(map(TableStore(engine, declared.name).has, ("bronze", "silver"))):
        report.notes.append(Finding(what="the table has not been synced yet", count=1))
        return report
    with opened(engine, declared) as work:
        redo.apply_skips(work)
        work.store.pin()
    with engine.explaining(declared.name):
        source.compare(work.store, work.table, report)
        found = books.as_judged(work, versions.from_journal(work)) if work.table.identity else None
        books.balance(work, found, report)
        if found is not None:
            rows.compare(work, found, report)
    report.rows = work.store["silver"].log.rows
    keep_results(work.store, [as_check(report)])
    return report


def advice(report: Report) -> str:
    if any(each.what in IN_BRONZE for each in report.damage):
        return (
            "Bronze was changed from outside. Put it back from a backup, or read the source again with "
            f"`lakehouse drop {report.table}` and `lakehouse sync`."
        )
    return f"`lakehouse backfill {report.table} --full` rebuilds the table from bronze."


def as_check(report: Report) -> CheckResult:
    damage = "; ".join(f"{each.count:,} {each.what}" for each in report.damage)
    return CheckResult(
        name=CHECK,
        passed=report.passed,
        is_error=True,
        message=f"{damage}. {advice(report)}" if damage else f"All {report.records:,} records are accounted for.",
        numbers=dict(report.books),
        samples=[{"finding": each.what} | sample for each in report.damage for sample in each.samples[:SAMPLE_ROWS]],
    )
