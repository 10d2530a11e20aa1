"""The tables that a mirror has found. They are kept in the storage, so that every machine has the same."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.mirror import Mirror
from lakehouse_orchestration.config.yaml_files import overlay
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.object_path import Location

_NEED_A_KEY = ("history", "untracked", "bronze_retention")


class MirroredTable(BaseModel):
    """`draft` is the table file that nobody had to write."""

    mirror: str
    draft: dict[str, Any]
    # The database's tables that fill it, as `schema.table`, each with its columns' types when it was last looked at.
    sources: dict[str, dict[str, str]] = {}

    @property
    def topics(self) -> list[str]:
        return list(self.draft["source"]["topic"])

    def declared(self, mirror: Mirror, file: Mapping[str, Any]) -> dict[str, Any]:
        """The draft, under the mirror's defaults, under the table's own file."""
        has_key = file.get("key", self.draft.get("key"))
        defaults = {key: value for key, value in mirror.tables.items() if has_key or key not in _NEED_A_KEY}
        draft = overlay(self.draft, {"source": {"topic": list(filter(mirror.follows, self.topics))}})
        return _overridden(_overridden(draft, defaults), file)


def _overridden(base: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    given = overrides.get("columns") or {}
    if not isinstance(given, Mapping):
        return base | {"columns": given}
    columns, key = dict(base["columns"]), base.get("key", [])
    for name, column in given.items():
        column = {"type": column} if isinstance(column, str) else column
        if isinstance(column, Mapping) and (old := column.get("renamed_from")):
            columns.pop(str(old), None)
            key = [name if each == old else each for each in key]
        own = columns.get(name) or {}
        if isinstance(column, Mapping) and column.get("type", own.get("type")) != own.get("type"):
            # A unit that suits the drafted type may not suit this one.
            own = {each: value for each, value in own.items() if each not in ("unit", "bits")}
        columns[name] = overlay(own, column)
    return dict(overlay(base | {"key": key}, overrides)) | {"columns": columns}


class DueCopy(BaseModel):
    """The rows that a table had when it joined the publication are in no log."""

    # The transactions that were writing to it then. Those writes are never sent, so the copy waits for their end.
    writers: list[str]
    # The end of the log after the last step. A connector that has come this far is streaming, and hears signals.
    log_position: tuple[int, ...] = ()
    read_error: str | None = None
    has_restarted: bool = False
    requests: int = 0
    requested_at: float = 0
    # The offset that the connector's notifications had reached at the first request.
    notifications_from: int = 0

    @property
    def is_stuck(self) -> bool:
        """Such a copy holds up no `sync`."""
        return bool(self.writers or self.read_error or self.requests > 2)


class MirrorState(BaseModel):
    tables: dict[str, MirroredTable] = {}
    # By topic: why it is no table yet, and what to do.
    waiting: dict[str, str] = {}
    # When its connector was last asked for a snapshot.
    signalled_at: float = 0
    # The next three are by the labels of PostgreSQL's tables. Each one's last membership of the publication:
    memberships: dict[str, str] = {}
    # Those that the first snapshot left out, and that are still not published. It never grows, since each change
    # restarts the connector.
    left_out: list[str] = []
    due_copies: dict[str, DueCopy] = {}
    # The size of record that its topics were raised to, once Kafka had refused a large row.
    max_record_bytes: int | None = None

    @staticmethod
    def load(state_folder: Location, mirror: str) -> MirrorState:
        with contextlib.suppress(FileNotFoundError):
            return MirrorState.parsed((state_folder / "mirrors" / f"{mirror}.json").read_bytes())
        return MirrorState()

    @staticmethod
    def parsed(content: bytes | None) -> MirrorState:
        try:
            return MirrorState.model_validate_json(content or "{}")
        except ValueError:
            raise NeedsDecision(
                "A mirror's file in _lakehouse/mirrors, under the storage, is damaged. Put it back from a backup, "
                "or delete it to have its tables found again."
            ) from None

    def save(self, state_folder: Location, mirror: str) -> None:
        write_atomically(state_folder / "mirrors" / f"{mirror}.json", self.model_dump_json(indent=1))
