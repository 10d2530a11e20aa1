"""Built-in checks by name. Decorating a function is all that it takes to get its asset check and have it run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.tables.store import TableStore

Run = Callable[[TableStore, Table], CheckResult]


@dataclass(frozen=True)
class Check:
    run: Run
    description: str
    applies_to: Callable[[Table], object]


class Checks(dict[str, Check]):
    def add(self, description: str, applies_to: Callable[[Table], object] = lambda _: True) -> Callable[[Run], Run]:
        """The check has the function's name."""

        def register(run: Run) -> Run:
            self[run.__name__] = Check(run, description, applies_to)
            return run

        return register

    def of(self, table: Table) -> dict[str, Check]:
        return {name: check for name, check in self.items() if check.applies_to(table)}
