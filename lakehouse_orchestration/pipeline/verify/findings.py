"""What a verification found."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from lakehouse_orchestration.quality.results import SAMPLE_ROWS, samples_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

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


def findings(rows: DataFrame) -> list[Finding]:
    """One for each value of `_finding`, with the other columns as samples. A sound table costs one job."""
    found = rows.where("_finding IS NOT NULL").localCheckpoint()
    if found.isEmpty():
        return []
    return [
        Finding(what=what, count=count, samples=samples_of(_first(found, what)))
        for what, count in sorted(map(tuple, found.groupBy("_finding").count().collect()))
    ]


def _first(found: DataFrame, what: str) -> DataFrame:
    rows = found.where(found["_finding"] == what).drop("_finding")
    return rows.orderBy(rows[0]).limit(SAMPLE_ROWS)
