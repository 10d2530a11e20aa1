"""The version of each table that an incremental model last read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping

from pydantic import BaseModel, TypeAdapter

from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.declaration import fingerprint


class Seen(BaseModel):
    id: str
    version: int
    columns: str

    @classmethod
    def of(cls, log: DeltaLog) -> Seen:
        return cls(id=log.id, version=log.version, columns=fingerprint(list(log.columns.items())))

    def has_the_rows_of(self, earlier: Seen | None, log: DeltaLog) -> bool:
        """Upkeep and progress notes raise the version too."""
        if earlier is None or (earlier.id, earlier.columns) != (self.id, self.columns):
            return False
        return earlier.version <= self.version and not LogFiles(log.path).changes_rows(earlier.version, self.version)


class Reading(BaseModel):
    """`tables` are by SQL name."""

    logic: str
    tables: dict[str, Seen]


_ByModel = TypeAdapter(dict[str, Reading])


class Readings:
    """A model's build is recorded after it, so a kill between the two only repeats work. Writers hold the gold lock."""

    def __init__(self, project: Project) -> None:
        self._file = project.state / "gold_readings.json"

    def all(self) -> dict[str, Reading]:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return _ByModel.validate_json(self._file.read_bytes())
        return {}

    def of(self, model: str) -> Reading | None:
        return self.all().get(model)

    def record(self, readings: Mapping[str, Reading]) -> None:
        write_atomically(self._file, _ByModel.dump_json(self.all() | dict(readings)).decode())

    def forget(self, models: Iterable[str]) -> None:
        forgotten = set(models)
        kept = {name: reading for name, reading in self.all().items() if name not in forgotten}
        if forgotten:
            write_atomically(self._file, _ByModel.dump_json(kept).decode())
