"""The in-process writer. It writes only tables whose every feature it implements: see `choice.py`."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.storage import commits
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.delta_protocol import COLUMN_MAPPING, CONSTRAINT
from lakehouse_orchestration.storage.delta_schema import Field, map_columns, new_field, text_of
from lakehouse_orchestration.storage.log_files import Action, DataFile
from lakehouse_orchestration.writers.base import Replacement, Transaction, Writer
from lakehouse_orchestration.writers.local_transaction import LocalTransaction, file_actions, metadata_actions
from lakehouse_orchestration.writers.parquet_files import FileSink

_LAST_COLUMN_ID = "delta.columnMapping.maxColumnId"
# So many files of about the same size are merged. A row is thus copied at most three times before its file is left.
FILES_A_COMPACTION = 40
_SMALL_ROWS, _SMALL_BYTES = FILES_A_COMPACTION**3, 4 << 20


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
        now, then = self.stored.log, DeltaLog(self.stored.path, version)

        def by_content(log: DeltaLog) -> dict[tuple[str, int], DataFile]:
            return {(file.path, file.deleted_rows): file for file in log.files}

        have, want = by_content(now), by_content(then)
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
        log, tiers = self.stored.log, defaultdict(list)
        for file in log.files:
            if 0 < file.rows < min(_SMALL_ROWS, self.options.rows_a_file // 2 or _SMALL_ROWS) and file.size < min(
                _SMALL_BYTES, self.options.small_bytes
            ):
                tiers[file.partition, int(math.log(file.rows, FILES_A_COMPACTION))].append(file)
        # One group a batch, and a bounded one, so that no batch waits long.
        files = max(tiers.values(), key=len, default=[])[: 2 * FILES_A_COMPACTION]
        if len(files) < FILES_A_COMPACTION:
            return
        sink = FileSink(log, self.options)
        for rows in self.stored.scan(files=files):
            sink.add(rows)
        self._commit("OPTIMIZE", file_actions(files, sink.finish(), changes_rows=False))
