"""Reads a Delta table's log, and creates empty tables, with no JVM."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import quote

from deltalake import DeltaTable, Schema, TableFeatures
from deltalake.exceptions import DeltaError

from lakehouse_orchestration.engine.log_files import LogFiles, summary
from lakehouse_orchestration.project.bucket import is_store_error
from lakehouse_orchestration.project.errors import NeedsDecision
from lakehouse_orchestration.project.files import (
    remove_tree,
)
from lakehouse_orchestration.project.object_path import Location, ObjectPath
from lakehouse_orchestration.project.types import DataType, parse_type

APP_ID = "lakehouse"
FORMAT_PROPERTY, FORMAT_VERSION = "lakehouse.format", 1
STAMP = {FORMAT_PROPERTY: str(FORMAT_VERSION)}
# An object store cannot rename a folder. This mark sorts before every commit.
_DROPPED = ".dropped"
_DELTA_NAMES = {"tinyint": "byte", "smallint": "short", "int": "integer", "bigint": "long"}


class DamagedLog(NeedsDecision):
    cause = ""


def is_table(path: Location) -> bool:
    """Whether a table was ever made here. Data with no log is a damaged table, not an absent one."""
    if isinstance(path, ObjectPath):
        first = next((path / "_delta_log").files(), None)
        return first.name != _DROPPED if first else any(each.suffix == ".parquet" for each in path.files())
    return any(path.glob("_delta_log/[0-9]*")) or any(path.glob("*.parquet")) or any(path.glob("*=*"))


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
        remove_tree(path.rename(doomed))


def for_delta_rs(path: Location) -> dict[str, Any]:
    if isinstance(path, ObjectPath):
        return {"table_uri": f"{path.bucket.url}/{quote(path.key)}", "storage_options": path.bucket.delta_options()}
    return {"table_uri": path}


def unreadable(path: Location, cause: str) -> DamagedLog:
    mend = f"`lakehouse repair {path.parent.name}.{path.name}`"
    error = DamagedLog(f"The Delta log of {path} cannot be read: {cause}. Nothing was written. {mend} mends it.")
    error.cause = cause
    return error


class DeltaLog:
    """A table as it stood when this object was made."""

    def __init__(self, path: Location, version: int | None = None) -> None:
        self.path = path
        try:
            self.table = DeltaTable(**for_delta_rs(path), version=version)
            self.version = self.table.version()
            self.sequence = self.table.transaction_version(APP_ID) or 0
        except (DeltaError, OSError) as error:
            damage = summary(LogFiles(path).damage())
            if isinstance(path, ObjectPath) and not damage and is_store_error(error):
                raise path.bucket.failure(error) from None
            raise self.unreadable(damage or str(error).splitlines()[0]) from None
        stored_format = self.properties.get(FORMAT_PROPERTY, "0")
        if not stored_format.isdecimal() or int(stored_format) > FORMAT_VERSION:
            raise NeedsDecision(
                f"{path} has format {stored_format}, from a newer release; this one reads up to {FORMAT_VERSION}. "
                "Upgrade lakehouse-orchestration."
            )

    def unreadable(self, cause: str) -> NeedsDecision:
        return unreadable(self.path, cause)

    @cached_property
    def _fields(self) -> list[dict[str, Any]]:
        fields: list[dict[str, Any]] = json.loads(self.table.schema().to_json())["fields"]
        return fields

    @property
    def columns(self) -> dict[str, DataType]:
        return {field["name"]: _from_delta(field["type"]) for field in self._fields}

    @property
    def physical_names(self) -> dict[str, str]:
        """What the files call each column."""
        return {
            each["name"]: each["metadata"].get("delta.columnMapping.physicalName", each["name"])
            for each in self._fields
        }

    @property
    def comments(self) -> dict[str, str]:
        return {each["name"]: each["metadata"]["comment"] for each in self._fields if each["metadata"].get("comment")}

    @property
    def description(self) -> str | None:
        return self.table.metadata().description or None

    @property
    def required(self) -> list[str]:
        """The NOT NULL columns."""
        return [field["name"] for field in self._fields if not field["nullable"]]

    @property
    def properties(self) -> dict[str, str]:
        return dict(self.table.metadata().configuration)

    @property
    def partitioned_by(self) -> list[str]:
        return list(self.table.metadata().partition_columns)

    @property
    def id(self) -> str:
        """A table that is dropped and made again has another."""
        return str(self.table.metadata().id)

    @cached_property
    def _files(self) -> Any:
        return self.table.get_add_actions(flatten=True)

    def file_statistic(self, name: str) -> list[Any]:
        """One value for each data file, such as `num_records` or `max.offset`."""
        if not self._files.num_rows or name not in self._files.column_names:
            return []
        return list(self._files.column(name).to_pylist())

    @cached_property
    def rows(self) -> int:
        if "deletionVectors" in (self.table.protocol().reader_features or ()):
            return sum(file.rows - file.deleted_rows for file in LogFiles(self.path).files_at(self.version))
        return sum(count or 0 for count in self.file_statistic("num_records"))

    def commits(self, limit: int | None = None) -> list[dict[str, Any]]:
        """What the log says of its commits, newest first."""
        return list(self.table.history(limit))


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
    if isinstance(path, ObjectPath) and (path / "_delta_log" / _DROPPED).is_file():
        remove_table(path)
    fields = [_delta_field(name, data_type, name not in required) for name, data_type in columns.items()]
    for field in fields:
        if comments and field["name"] in comments:
            field["metadata"]["comment"] = comments[field["name"]]
    table = DeltaTable.create(
        **for_delta_rs(path),
        schema=Schema.from_json(json.dumps({"type": "struct", "fields": fields})),
        mode="ignore",
        partition_by=list(partition_by),
        configuration=dict(properties or {}),
        description=description,
        raise_if_key_not_exists=False,
    )
    features = table.protocol().writer_features
    if required and features and "invariants" not in features:
        # Spark refuses NOT NULL in a table whose features are listed and lack this one.
        table.alter.add_feature(TableFeatures.Invariants)


def _delta_field(name: str, data_type: DataType, nullable: bool = True) -> dict[str, Any]:
    return {"name": name, "type": _to_delta(data_type), "nullable": nullable, "metadata": {}}


def _to_delta(data_type: DataType) -> Any:
    match data_type.name:
        case "struct":
            return {"type": "struct", "fields": [_delta_field(*child) for child in data_type.children]}
        case "array":
            return {"type": "array", "elementType": _to_delta(data_type.item), "containsNull": True}
        case "map":
            key, value = (_to_delta(child) for _, child in data_type.children)
            return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    return _DELTA_NAMES.get(data_type.name, str(data_type))


def _from_delta(stored: Any) -> DataType:
    if isinstance(stored, str):
        return parse_type(stored)
    children = {
        "struct": [(field["name"], field["type"]) for field in stored.get("fields", ())],
        "array": [("element", stored.get("elementType"))],
        "map": [("key", stored.get("keyType")), ("value", stored.get("valueType"))],
    }[stored["type"]]
    return DataType(stored["type"], children=tuple((name, _from_delta(child)) for name, child in children))
