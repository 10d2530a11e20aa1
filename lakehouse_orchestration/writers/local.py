"""The in-process writer. It writes only tables whose every feature it implements: see `choice.py`."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.storage import commits, restore_points
from lakehouse_orchestration.storage.delta_protocol import COLUMN_MAPPING, CONSTRAINT
from lakehouse_orchestration.storage.delta_schema import Field, map_columns, new_field, text_of
from lakehouse_orchestration.storage.log_actions import Action
from lakehouse_orchestration.writers import compaction
from lakehouse_orchestration.writers.base import Replacement, Transaction, Writer
from lakehouse_orchestration.writers.local_transaction import LocalTransaction, file_actions, metadata_actions

_LAST_COLUMN_ID = "delta.columnMapping.maxColumnId"


class LocalWriter(Writer):
    def begin(self, replacement: Replacement | None = None) -> Transaction:
        metadata = None
        if replacement:
            fields = [new_field(name, kind) for name, kind in replacement.columns.items()]
            metadata = self._metadata(fields, partitionColumns=list(replacement.partition_by))
        return LocalTransaction(self.stored, self.options, metadata)

    @property
    def _fields(self) -> list[Field]:
        return copy.deepcopy(self.stored.log.schema.fields)

    def _metadata(
        self, fields: list[Field], properties: Mapping[str, str | None] | None = None, **others: Any
    ) -> Action:
        log = self.stored.log
        own = {key: value for key, value in (log.properties | dict(properties or {})).items() if value}
        if own.get(COLUMN_MAPPING, "none") != "none":
            own[_LAST_COLUMN_ID] = str(map_columns(fields, log.schema.fields, int(own.get(_LAST_COLUMN_ID, 0))))
        return log.metadata | {"schemaString": text_of(fields), "configuration": own} | others

    def _commit(self, operation: str, actions: list[tuple[str, Action]]) -> None:
        self.stored.move_to(commits.commit(self.stored.log, {"operation": operation}, actions))

    def _alter(self, operation: str, metadata: Action) -> None:
        self._commit(operation, metadata_actions(self.stored.log, metadata))

    def _set_properties(self, changed: Mapping[str, str | None]) -> None:
        self._alter("SET TBLPROPERTIES", self._metadata(self._fields, changed))

    def set_comments(self, description: str | None, comments: Mapping[str, str]) -> None:
        fields = self._fields
        for field in (each for each in fields if each["name"] in comments):
            field["metadata"]["comment"] = comments[field["name"]]
        self._alter("CHANGE COLUMN", self._metadata(fields, description=description or self.stored.log.description))

    def add_columns(self, columns: Mapping[str, DataType]) -> None:
        had = {field["name"]: field for field in self._fields}
        self._alter(
            "ADD COLUMNS", self._metadata([had.get(name) or new_field(name, kind) for name, kind in columns.items()])
        )

    def add_constraint(self, name: str, condition: str) -> None:
        self._alter("ADD CONSTRAINT", self._metadata(self._fields, {CONSTRAINT + name: condition}))

    def drop_constraint(self, name: str) -> None:
        self._alter("DROP CONSTRAINT", self._metadata(self._fields, {CONSTRAINT + name: None}))

    def allow_null(self, column: str) -> None:
        fields = [field | {"nullable": True} if field["name"] == column else field for field in self._fields]
        self._alter("CHANGE COLUMN", self._metadata(fields))

    def restore(self, version: int) -> None:
        now, then = self.stored.log, restore_points.open_version(self.stored.path, version)
        have, want = ({file.identity: file for file in log.files} for log in (now, then))
        added = [file for key, file in want.items() if key not in have]
        if lost := next((path for file in added for path in file.paths if not (now.path / path).is_file()), None):
            raise NeedsDecision(
                f"{now.path} cannot go back to version {version}: {lost} is gone. Run `lakehouse repair` on the table."
            )
        last_id = {
            key: value for key, value in now.properties.items() if key == _LAST_COLUMN_ID and key in then.properties
        }
        actions = metadata_actions(now, then.metadata | {"configuration": then.properties | last_id})
        removed = (file for key, file in have.items() if key not in want)
        self._commit("RESTORE", actions + file_actions(removed, added, changes_rows=True))

    def compact(self) -> None:
        log, groups = self.stored.log, compaction.due_after_batch(self.stored.log, self.options)
        if old := [file for group in groups for file in group]:
            new = [file for group in groups for file in compaction.merged(log, self.options, group)]
            self._commit("OPTIMIZE", file_actions(old, new, changes_rows=False))
