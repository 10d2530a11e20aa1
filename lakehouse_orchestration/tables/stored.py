"""One Delta table as this process last saw it, and reads of its rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from lakehouse_orchestration.core.arrow_types import stacked
from lakehouse_orchestration.core.columns import record_ids
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.data_files import live_rows
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import sync_to_disk
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.tables.key_search import KeySearch


class StoredTable:
    """Its reads are of one version, whatever is committed meanwhile, until a writer moves it on."""

    def __init__(self, engine: Engine, path: Location) -> None:
        self.engine, self.path = engine, path
        self.refresh()

    def refresh(self) -> None:
        known = self.engine.logs.get(self.path)
        self.move_to(known.newest() if known else DeltaLog(self.path))
        if self.log is not known:
            # Another process's commit can be seen before it is durable, and that process may have been killed since.
            sync_to_disk(self.path / "_delta_log")

    def move_to(self, log: DeltaLog) -> None:
        self.log = self.engine.logs[self.path] = log

    def scan(self, names: Sequence[str] | None = None, files: Iterable[DataFile] | None = None) -> Iterator[pa.Table]:
        """The live rows, a piece at a time."""
        return live_rows(self.log, self.log.files if files is None else files, names)

    def stacked(self, parts: Iterable[pa.Table], names: Sequence[str] | None = None) -> pa.Table:
        return stacked(parts, {name: self.log.columns[name] for name in names or self.log.columns})

    def read(self, names: Sequence[str] | None = None, files: Iterable[DataFile] | None = None) -> pa.Table:
        return self.stacked(self.scan(names, files), names)

    def pick(self, keys: Keys, files: Iterable[DataFile] | None = None) -> pa.Table:
        """The rows that have one of the keys."""
        return KeySearch(self.log).find(self.log.files if files is None else files, keys).rows

    def made_from(self, records: Keys) -> pa.Table:
        """The rows whose `_position` names one of the records."""
        return self.stacked(rows.filter(records.holds(record_ids(rows))) for rows in self.scan())
