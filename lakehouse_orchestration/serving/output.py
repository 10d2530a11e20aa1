"""What online features and a publication have in common: each follows one Delta table."""

from __future__ import annotations

from abc import ABC, abstractmethod

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.quality.status_checks import failed_table_expectations
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog, is_table
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.tables.stored import StoredTable


class Output(ABC):
    """`source` is the SQL name of the table that it follows, and `table` that one's declaration if it is silver."""

    kind: str

    def __init__(self, engine: Engine, name: str, source: str, table: Table | None) -> None:
        self.engine, self.name, self.source, self.table = engine, name, source, table

    @property
    def label(self) -> str:
        return f"{self.kind}.{self.name}"

    def newest(self) -> DeltaLog | None:
        path = self.engine.project.storage / self.source.replace(".", "/")
        return StoredTable(self.engine, path).log if is_table(path) else None

    def refuse_if_held(self) -> None:
        """Rows that gold must not build on do not leave the lake either."""
        if self.table and (failed := failed_table_expectations(TableStore(self.engine, self.table.name), self.table)):
            raise NeedsDecision(
                f"{self.label} waits, since {self.table.name} fails {', '.join(failed)}. Fix the data or the "
                f"expectation, or run `lakehouse accept {self.table.name}`."
            )

    @abstractmethod
    def is_due(self) -> bool: ...

    @abstractmethod
    def update(self, *, anew: bool = False) -> dict[str, int]:
        """Brings it up to the table's newest version, and returns numbers for Dagster.

        `anew` goes by the table's rows and not by its changes, and does not wait for a failed check.
        """

    @abstractmethod
    def close(self) -> None: ...
