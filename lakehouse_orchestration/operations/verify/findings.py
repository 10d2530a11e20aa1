"""Collects what a verification finds."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core.comparison import Mask, sorting_order
from lakehouse_orchestration.operations.verify.report import Finding
from lakehouse_orchestration.quality.results import SAMPLE_ROWS
from lakehouse_orchestration.quality.samples import samples_of


class Findings:
    """For each kind of finding, how many rows have it, and those that come first by their first column."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[int, pa.Table]] = {}
        # How many of bronze's records Kafka still had.
        self.compared = 0

    def add(self, rows: pa.Table, *cases: tuple[Mask, str | None]) -> None:
        """A row counts for the first case that holds, and for nothing if that has no finding."""
        is_open = np.ones(len(rows), bool)
        for holds, what in cases:
            if what and (own := holds & is_open).any():
                self._count(what, int(own.sum()), rows.filter(own))
            is_open &= ~holds

    def take(self, other: Findings) -> None:
        self.compared += other.compared
        for what, (count, rows) in other._found.items():
            self._count(what, count, rows)

    def _count(self, what: str, more: int, rows: pa.Table) -> None:
        count, kept = self._found.get(what, (0, rows[:0]))
        kept = pa.concat_tables([kept, rows])
        self._found[what] = count + more, kept.take(sorting_order([kept[0]])[:SAMPLE_ROWS])

    def listed(self) -> list[Finding]:
        return [
            Finding(what=what, count=count, samples=samples_of(rows))
            for what, (count, rows) in sorted(self._found.items())
        ]
