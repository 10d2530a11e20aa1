"""Reads a Delta table's log, and creates empty tables, with no JVM."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from deltalake import DeltaTable, Schema, TableFeatures
from deltalake.exceptions import DeltaError

from lakehouse_orchestration.engine.log_files import LogFiles, summary
from lakehouse_orchestration.project.errors import NeedsDecision
from lakehouse_orchestration.project.types import DataType, parse_type

APP_ID = "lakehouse"
_DELTA_NAMES = {"tinyint": "byte", "smallint": "short", "int": "integer", "bigint": "long"}


def is_table(path: Path) -> bool:
    """Whether a table was ever made here. Data with no log is a damaged table, not an absent one."""
    return any(path.glob("_delta_log/[0-9]*")) or any(path.glob("*.parquet")) or any(path.glob("*=*"))


def unreadable(path: Path, cause: str) -> NeedsDecision:
    mend = f"`lakehouse repair {path.parent.name}.{path.name}`"
    return NeedsDecision(f"The Delta log of {path} cannot be read: {cause}. Nothing was written. {mend} mends it.")


class DeltaLog:
    """A table as it stood when this object was made."""

    def __init__(self, path: Path, version: int | None = None) -> None:
        self.path = path
        try:
            self.table = DeltaTable(path, version)
            self.version = self.table.version()
            self.sequence = self.table.transaction_version(APP_ID) or 0
        except (DeltaError, OSError) as error:
            raise self.unreadable(summary(LogFiles(path).damage()) or str(error).splitlines()[0]) from None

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
    path: Path,
    columns: Mapping[str, DataType],
    *,
    required: Sequence[str] = (),
    partition_by: Sequence[str] = (),
    properties: Mapping[str, str] | None = None,
    description: str | None = None,
) -> None:
    fields = [_delta_field(name, data_type, name not in required) for name, data_type in columns.items()]
    table = DeltaTable.create(
        path,
        Schema.from_json(json.dumps({"type": "struct", "fields": fields})),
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
