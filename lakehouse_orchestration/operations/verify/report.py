"""What a verification found, and what to do about it."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from lakehouse_orchestration.quality.results import SAMPLE_ROWS, CheckResult

CHECK = "verify"
CLASSES = ("applied", "superseded", "duplicate", "marker", "waiting", "dropped", "quarantined", "skipped", "erased")
LOST_FROM_BRONZE = "records that were applied or held are no longer in bronze"
NOT_LANDED = "Kafka has records that bronze lacks"
LANDED_TWICE = "records are in bronze more than once"
NOT_AS_SENT = "records differ between Kafka and bronze"
# No rebuild mends these.
IN_BRONZE = (LOST_FROM_BRONZE, NOT_LANDED, LANDED_TWICE, NOT_AS_SENT)


class Finding(BaseModel):
    what: str
    count: int
    samples: list[dict[str, Any]] = []

    @property
    def with_count(self) -> str:
        return f"{self.what} ({self.count:,} found)"


class Report(BaseModel):
    """`damage` fails a verification; `notes` do not."""

    table: str
    records: int = 0
    rows: int = 0
    books: dict[str, int] = dict.fromkeys(CLASSES, 0)
    damage: list[Finding] = []
    notes: list[Finding] = []

    @property
    def passed(self) -> bool:
        return not self.damage


def advice(report: Report) -> str:
    if any(each.what in IN_BRONZE for each in report.damage):
        return (
            "Bronze was changed from outside. Put it back from a backup; or, if the source still has all its "
            f"records, read it again with `lakehouse drop {report.table}` and `lakehouse sync`."
        )
    return f"`lakehouse backfill {report.table} --full` rebuilds the table from bronze."


def as_check(report: Report) -> CheckResult:
    damage = "; ".join(each.with_count for each in report.damage)
    return CheckResult(
        name=CHECK,
        passed=report.passed,
        is_error=True,
        message=f"{damage}. {advice(report)}" if damage else f"All {report.records:,} records are accounted for.",
        numbers=dict(report.books),
        samples=[{"finding": each.what} | sample for each in report.damage for sample in each.samples[:SAMPLE_ROWS]],
    )
