"""The model of how a table's files are arranged, limited to what open-source Delta has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from lakehouse_orchestration.config.column import Column, leaf_types
from lakehouse_orchestration.config.units import Bytes, Names
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared, nearest

# Delta's default: so many leaf columns, from the first, get statistics.
_INDEXED_LEAVES = 32
_LISTS = ("partition_by", "zorder_by", "cluster_by", "bloom_filters", "statistics")


class Layout(Declared):
    partition_by: Names = Field([], description="Columns with few values, such as a date. One folder for each value.")
    zorder_by: Names = Field([], description="Columns that queries filter on. Upkeep sorts the files by them.")
    cluster_by: Names = Field(
        [], max_length=4, description="Like `zorder_by`, but with Delta's liquid clustering, which is incremental."
    )
    file_size: Bytes | None = Field(
        None, ge=1024, description="The file size that compaction aims for. Defaults to `upkeep.file_size`."
    )
    optimize_writes: bool = Field(
        False, description="Write one file for each partition of a batch, and not one for each range of keys."
    )
    auto_compact: bool = Field(
        False, description="Compact after a batch, once there are 50 files under half of `file_size`."
    )
    bloom_filters: Names = Field(
        [], description="The columns that get Parquet bloom filters. These skip row groups, not whole files."
    )
    statistics: Names = Field(
        [], description="The columns whose minimum and maximum the Delta log keeps. Defaults to the first 32."
    )
    compression: Literal["zstd", "snappy", "gzip", "lz4", "uncompressed"] = Field(
        "zstd", description="The compression of the files of silver and history."
    )

    def check_against(self, columns: Mapping[str, Column]) -> None:
        """Refuse what Delta would reject or ignore."""
        for key in _LISTS:
            names: list[str] = getattr(self, key)
            for index, name in enumerate(names):
                if name not in columns:
                    raise Misdeclared(f"'{name}' is not a column; {nearest(name, list(columns))}", "layout", key)
                problem = "is listed twice" if name in names[:index] else self._problem(key, name, columns)
                if problem:
                    raise Misdeclared(f"'{name}' {problem}", "layout", key)
        if self.cluster_by and (self.partition_by or self.zorder_by):
            raise Misdeclared("takes the place of partition_by and zorder_by; remove those", "layout", "cluster_by")
        if len(self.partition_by) == len(columns):
            raise Misdeclared("leave at least one column out", "layout", "partition_by")

    def _problem(self, key: str, name: str, columns: Mapping[str, Column]) -> str | None:
        kind = columns[name].data_type
        if kind.is_nested:
            return "is nested; use a column with a single value"
        if key == "partition_by":
            if kind.name in ("timestamp", "timestamp_ntz", "double", "float", "binary"):
                return f"is a {kind}, which gives a folder for nearly each row; derive a date with transform.sql"
            return None
        if name in self.partition_by:
            return "is a partition column, which is not stored inside the files; remove it here"
        if kind.name == "boolean" or (kind.name == "binary" and key != "bloom_filters"):
            return f"is {kind}, for which this has no effect"
        if key in ("zorder_by", "cluster_by") and name not in (self.statistics or self._indexed(columns)):
            return "has no statistics, so no file could be skipped by it; list it under layout.statistics"
        return None

    def _indexed(self, columns: Mapping[str, Column]) -> list[str]:
        stored = {name: column for name, column in columns.items() if name not in self.partition_by}
        return [name for name, column in stored.items() for _ in leaf_types(column.data_type)][:_INDEXED_LEAVES]
