"""What a job did, in a form that needs no Dagster to read."""

from dataclasses import dataclass, field
from typing import Any

from lakehouse_orchestration.config.errors import LakehouseError


@dataclass
class Ran:
    """`built` has each materialized asset's numbers and texts, by its SQL name."""

    built: dict[str, dict[str, Any]] = field(default_factory=dict)
    told: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: LakehouseError | None = None


def counts(silver: dict[str, Any]) -> str:
    return ", ".join(f"{silver[f'rows_{verb}']:,} {verb}" for verb in ("inserted", "updated", "deleted"))
