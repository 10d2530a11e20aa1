"""Reads a Delta table's log, and creates empty tables, with no JVM."""

from __future__ import annotations

import contextlib
import copy
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.storage.bucket import is_store_error
from lakehouse_orchestration.storage.delta_protocol import protocol_for, refuse_unreadable
from lakehouse_orchestration.storage.delta_schema import DeltaSchema, parsed_schema, schema_text
from lakehouse_orchestration.storage.files import remove_tree, sync_to_disk, write_new
from lakehouse_orchestration.storage.log_actions import Action, Actions, DataFile, actions_in, as_lines, replay
from lakehouse_orchestration.storage.log_files import DamagedLog, LogFiles, summary, unreadable
from lakehouse_orchestration.storage.object_path import Location, ObjectPath

APP_ID = "lakehouse"
FORMAT_PROPERTY, FORMAT_VERSION = "lakehouse.format", 2
# A table gets a later format only once it holds something that needs it.
STAMP = {FORMAT_PROPERTY: "1"}
# An object store cannot rename a folder. This mark sorts before every commit.
_DROPPED = ".dropped"
_STATE_KINDS = ["protocol", "metaData", "txn"]


def is_table(path: Location) -> bool:
    """Whether a table was ever made here. Data with no log is a damaged table, not an absent one."""
    if isinstance(path, ObjectPath):
        first = next((path / "_delta_log").files(), None)
        return first.name != _DROPPED if first else any(each.suffix == ".parquet" for each in path.files())
    # The first test spares a listing of the log.
    has_log = any(os.access(f"{path}/_delta_log/{name}", os.F_OK) for name in (f"{0:020}.json", "_last_checkpoint"))
    has_log = has_log or any(path.glob("_delta_log/[0-9]*"))
    return has_log or any(path.glob("*.parquet")) or any(path.glob("*=*"))


def remove_table(path: Location) -> None:
    """A kill cannot leave half a table under the table's name."""
    if isinstance(path, ObjectPath):
        mark = path / "_delta_log" / _DROPPED
        mark.write_bytes(b"dropped")
        path.remove_tree(sparing=mark)
        mark.unlink()
    elif path.exists():
        doomed = path.with_name(f".{path.name}.dropped")
        remove_tree(doomed)
        path.rename(doomed)
        sync_to_disk(path.parent)
        remove_tree(doomed)


def for_delta_rs(path: Location) -> dict[str, Any]:
    if isinstance(path, ObjectPath):
        return {"table_uri": f"{path.bucket.url}/{quote(path.key)}", "storage_options": path.bucket.delta_options()}
    return {"table_uri": path}


class DeltaLog:
    """A table as it stood at one version."""

    def __init__(self, path: Location, version: int | None = None) -> None:
        self.path, self.sequence = path, 0
        self._live: dict[str, DataFile] | None = None
        if isinstance(path, ObjectPath) or not self._replay_from_checkpoint(version):
            self._open_with_delta_rs(version)
        self._commit = self._commit_at(self.version)
        self._refuse_what_is_newer()

    @classmethod
    def from_actions(cls, path: Location, version: int, actions: Actions) -> DeltaLog:
        """A version that the log may no longer have, from its whole state."""
        log = cls.__new__(cls)
        log.path, log.version, log.sequence, log._commit, log._live = path, version, 0, None, {}
        log._take(actions)
        replay(path, log._live, actions)
        return log

    def state(self) -> Actions:
        """What `from_actions` takes."""
        transaction = {"appId": APP_ID, "version": self.sequence}
        header = [("protocol", self.protocol), ("metaData", self.metadata), ("txn", transaction)]
        return [*header, *(("add", file.action) for file in self.files)]

    def _replay_from_checkpoint(self, version: int | None) -> bool:
        """False where the log has no such checkpoint, or is damaged.

        delta-rs takes seconds to list a folder of a stream's commits, and fails if it misses one made meanwhile.
        """
        files = LogFiles(self.path)
        if not (hinted := files.hinted_checkpoint):
            return False
        try:
            self.version = files.newest if version is None else version
            if self.version < hinted[0]:
                return False
            for actions in files.actions_up_to(self.version, _STATE_KINDS):
                self._take(actions)
        except (DamagedLog, OSError, ValueError, KeyError):
            return False
        return hasattr(self, "metadata") and hasattr(self, "protocol")

    def _open_with_delta_rs(self, version: int | None) -> None:
        path = self.path
        try:
            table = DeltaTable(**for_delta_rs(path), version=version)
            self.version, self.sequence = table.version(), table.transaction_version(APP_ID) or 0
            self.metadata, self.protocol = _metadata_of(table), _protocol_of(table)
        except (DeltaError, OSError) as error:
            damage = summary((files := LogFiles(path)).damage())
            if isinstance(path, ObjectPath) and not damage and is_store_error(error):
                raise path.bucket.failure(error) from None
            if not damage:
                # delta-rs fails on a protocol that it does not know as it does on damage, which `repair` would act on.
                for actions in files.actions_up_to(files.newest, ["protocol"]):
                    for protocol in (action for kind, action in actions if kind == "protocol"):
                        refuse_unreadable(path, protocol)
            raise self.unreadable(damage or str(error).splitlines()[0]) from None

    def _take(self, actions: Iterable[tuple[str, Action]]) -> None:
        for kind, action in actions:
            if kind == "txn" and action["appId"] == APP_ID:
                self.sequence = action["version"]
            elif kind == "protocol":
                self.protocol = {name: value for name, value in action.items() if value is not None}
            elif kind == "metaData":
                self.metadata = action

    def _refuse_what_is_newer(self) -> None:
        refuse_unreadable(self.path, self.protocol)
        stored_format = self.properties.get(FORMAT_PROPERTY, "0")
        if not stored_format.isdecimal() or int(stored_format) > FORMAT_VERSION:
            raise NeedsDecision(
                f"{self.path} has format {stored_format}, from a newer release; this one reads up to "
                f"{FORMAT_VERSION}. Upgrade lakehouse-orchestration."
            )

    def _commit_at(self, version: int) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return LogFiles(self.path).commit_file(version).read_bytes()
        return None

    def newest(self) -> DeltaLog:
        """The table as it is now. It reads only the later commits, so its cost does not grow with the log."""
        if self._commit is None or self._commit_at(self.version) != self._commit:
            return DeltaLog(self.path)
        log = self
        try:
            while commit := log._commit_at(log.version + 1):
                log = log.after(commit)
        except ValueError:
            return DeltaLog(self.path)
        # While a log is trimmed, its old commits have gaps.
        return DeltaLog(self.path) if LogFiles(self.path).hinted_version > log.version else log

    def after(self, commit: bytes) -> DeltaLog:
        """The next version, given its commit."""
        log, actions = copy.copy(self), actions_in(commit)
        log.version, log._commit = self.version + 1, commit
        log._take(actions)
        if self._live is not None:
            log._live = dict(self._live)
            replay(self.path, log._live, actions)
        log._refuse_what_is_newer()
        return log

    def with_metadata(self, metadata: Action) -> DeltaLog:
        """The table as a commit that is being prepared will leave it, for the files that are written for that."""
        log = copy.copy(self)
        log.metadata = metadata
        return log

    def unreadable(self, cause: str) -> NeedsDecision:
        return unreadable(self.path, cause)

    @property
    def schema(self) -> DeltaSchema:
        return parsed_schema(self.metadata["schemaString"])

    @property
    def columns(self) -> dict[str, DataType]:
        return self.schema.columns

    @property
    def description(self) -> str | None:
        return self.metadata.get("description") or None

    @property
    def properties(self) -> dict[str, str]:
        return dict(self.metadata.get("configuration") or {})

    @property
    def partitioned_by(self) -> list[str]:
        return list(self.metadata["partitionColumns"])

    @property
    def id(self) -> str:
        """A table that is dropped and made again has another."""
        return str(self.metadata["id"])

    @property
    def files(self) -> list[DataFile]:
        """As the log has them, since delta-rs gives neither a file's deletion vector nor its statistics as written."""
        if self._live is None:
            listed = LogFiles(self.path)
            try:
                self._live = {file.path: file for file in listed.files_at(self.version)}
            except (FileNotFoundError, ValueError) as error:
                raise self.unreadable(summary(listed.damage()) or str(error)) from None
        return list(self._live.values())

    @property
    def rows(self) -> int:
        return sum(file.live_rows for file in self.files)

    @property
    def size(self) -> int:
        """The bytes of the live data files."""
        return sum(file.size for file in self.files)

    def infos(self) -> Iterator[Action]:
        """What the log says of each commit, from the newest back to the oldest that it still has."""
        for version in range(self.version, -1, -1):
            if not (commit := self._commit if version == self.version else self._commit_at(version)):
                return
            yield dict(actions_in(commit)).get("commitInfo", {})


def _metadata_of(table: DeltaTable) -> Action:
    metadata = table.metadata()
    return {
        "id": str(metadata.id),
        "name": metadata.name,
        "description": metadata.description,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": table.schema().to_json(),
        "partitionColumns": metadata.partition_columns,
        "configuration": metadata.configuration,
        "createdTime": metadata.created_time,
    }


def _protocol_of(table: DeltaTable) -> Action:
    names = ("minReaderVersion", "minWriterVersion", "writerFeatures", "readerFeatures")
    protocol = table.protocol()
    given = (
        protocol.min_reader_version,
        protocol.min_writer_version,
        protocol.writer_features,
        protocol.reader_features,
    )
    return {name: value for name, value in zip(names, given, strict=True) if value is not None}


def create_table(
    path: Location,
    columns: Mapping[str, DataType],
    *,
    required: Sequence[str] = (),
    partition_by: Sequence[str] = (),
    properties: Mapping[str, str] | None = None,
    description: str | None = None,
    comments: Mapping[str, str] | None = None,
) -> None:
    """Nothing happens if the table is there already."""
    if isinstance(path, ObjectPath) and (path / "_delta_log" / _DROPPED).is_file():
        remove_table(path)
    metadata = {
        "id": str(uuid.uuid4()),
        "description": description,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema_text(columns, required=required, comments=comments or {}),
        "partitionColumns": list(partition_by),
        "configuration": dict(properties or {}),
        "createdTime": now_millis(),
    }
    actions = [("protocol", protocol_for(metadata, {})), ("metaData", metadata)]
    if not is_table(path):
        write_new(LogFiles(path).commit_file(0), commit_text({"operation": "CREATE TABLE"}, actions))


def now_millis() -> int:
    return time.time_ns() // 1_000_000


def commit_text(info: Action, actions: Sequence[tuple[str, Action]]) -> bytes:
    defaults = {"timestamp": now_millis(), "operationParameters": {}, "engineInfo": "lakehouse"}
    return as_lines([("commitInfo", defaults | {"txnId": str(uuid.uuid4())} | info), *actions])
