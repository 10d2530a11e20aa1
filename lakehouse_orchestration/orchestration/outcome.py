"""What a job did, in a form that needs no Dagster to read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lakehouse_orchestration.config.errors import LakehouseError

if TYPE_CHECKING:
    from lakehouse_orchestration.ingest.sync import Synced


@dataclass
class BegunSync:
    """A sync that is under way before the run that reports it, which must have the id `run`."""

    run: str
    # It waits for the end, and gives None for a paused table.
    result: Callable[[], Synced | None]


@dataclass
class Ran:
    """`built` has each materialized asset's numbers and texts, by its SQL name."""

    built: dict[str, dict[str, Any]] = field(default_factory=dict)
    told: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: LakehouseError | None = None


def counts(silver: dict[str, Any]) -> str:
    return ", ".join(f"{silver[f'rows_{verb}']:,} {verb}" for verb in ("inserted", "updated", "deleted"))
