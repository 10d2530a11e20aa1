"""What a job did, and what it is to show, in a form that needs neither Dagster nor the ingest code to read."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from lakehouse_orchestration.config.errors import LakehouseError

if TYPE_CHECKING:
    from lakehouse_orchestration.quality.results import CheckResult

# The days of a batch's oldest record and of its newest.
Span = tuple[datetime.date, datetime.date]


class Column(NamedTuple):
    name: str
    type: str
    description: str | None
    is_nullable: bool = True


@dataclass
class Outline:
    """What a table file declares: the columns of each layer, and the description of each of a sync's checks."""

    columns: dict[str, list[Column]]
    code_version: str
    checks: dict[str, str]
    blocking: list[str]


@dataclass
class Stored:
    """A Delta table as it is now."""

    columns: list[Column]
    metadata: dict[str, Any]
    spark_ui: str | None


class Made(NamedTuple):
    layer: str
    stored: Stored
    data_version: str


@dataclass
class SyncReport:
    made: list[Made]
    spans: set[Span]
    checks: list[CheckResult]
    errors: list[LakehouseError]
    # What was logged in a process that has no run.
    warnings: list[str] = field(default_factory=list)


@dataclass
class BegunSync:
    """A command's sync, which may be under way before the run that reports it. That run must have the id `run`."""

    run: str
    # Each waits for its result. A paused table has no report.
    outline: Callable[[], Outline]
    report: Callable[[], SyncReport | None]


@dataclass
class Ran:
    """`built` has each materialized asset's numbers and texts, by its SQL name."""

    built: dict[str, dict[str, Any]] = field(default_factory=dict)
    told: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: LakehouseError | None = None


def counts(silver: dict[str, Any]) -> str:
    return ", ".join(f"{silver[f'rows_{verb}']:,} {verb}" for verb in ("inserted", "updated", "deleted"))
