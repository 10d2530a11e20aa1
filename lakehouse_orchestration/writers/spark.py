"""The writer on Spark. It stages the rows as Parquet, and Delta's own MERGE or append takes them from there."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.types import DataType, parse_type
from lakehouse_orchestration.core.keys import distinct, index_in
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.session import DELTA, configured
from lakehouse_orchestration.storage import commits
from lakehouse_orchestration.storage.commits import Note
from lakehouse_orchestration.storage.delta_log import APP_ID, DeltaLog
from lakehouse_orchestration.storage.delta_protocol import COLUMN_MAPPING, writer_features
from lakehouse_orchestration.storage.files import as_pattern, remove_tree, write_atomically
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.tables.properties import FileOptions
from lakehouse_orchestration.writers.base import Prepared, Replacement, Transaction, Writer, Written
from lakehouse_orchestration.writers.parquet_files import write_parquet

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_IS_DELETE = "_is_delete"
_READ_BUFFER_BYTES = 64 << 20


def spark_settings(options: FileOptions, log: DeltaLog) -> dict[str, str]:
    """Session settings for a statement that writes a table's files."""
    settings = {f"parquet.bloom.filter.enabled#{name}": "true" for name in options.bloom_filters}
    # Else each filter takes a megabyte, however few the rows.
    settings |= {"parquet.bloom.filter.adaptive.enabled": "true"} if settings else {}
    settings |= {"spark.sql.parquet.compression.codec": options.compression} if options.compression != "zstd" else {}
    if options.holds_records:
        # Parquet looks at its buffer after 100 rows, and Spark reads 4,096 at a time, though each may be 16 MiB.
        largest = max([1, *(_largest_record(file) for file in log.files)])
        settings["spark.sql.parquet.columnarReaderBatchSize"] = str(max(1, min(4096, _READ_BUFFER_BYTES // largest)))
        settings |= {"parquet.page.size.row.check.min": "4", "parquet.enable.dictionary#value": "false"}
    return settings


def _largest_record(file: DataFile) -> int:
    """Without statistics, it may be as large as any record."""
    return file.bounds("size")[1] or (0 if file.has_row_count else _READ_BUFFER_BYTES // 4)


class SparkWriter(Writer):
    def begin(self, replacement: Replacement | None = None) -> Transaction:
        if replacement:
            self._allow_types(replacement.columns)
        return _SparkTransaction(self, replacement)

    def run(self, statement: str) -> None:
        self.stored.engine.spark.sql(statement)
        self.stored.refresh()

    def alter(self, change: str) -> None:
        self.run(f"ALTER TABLE {sql.delta(self.stored.path)} {change}")

    def _allow_types(self, columns: Mapping[str, DataType]) -> None:
        """Delta turns these features on by itself only for a new table."""
        for name, feature in {"timestamp_ntz": "timestampNtz", "variant": "variantType"}.items():
            is_needed = any(kind.contains(name) for kind in columns.values())
            if is_needed and feature not in writer_features(self.stored.log.protocol):
                self._set_properties({f"delta.feature.{feature}": "supported"})

    def _set_properties(self, changed: Mapping[str, str | None]) -> None:
        if changed.get(COLUMN_MAPPING):
            # Trino reads a mapped table only at these protocol versions.
            changed = {**changed, "delta.minReaderVersion": "2", "delta.minWriterVersion": "5"}
        if given := [f"{sql.literal(key)} = {sql.literal(value)}" for key, value in changed.items() if value]:
            self.alter(f"SET TBLPROPERTIES ({', '.join(given)})")
        if removed := [key for key, value in changed.items() if not value]:
            self.alter(f"UNSET TBLPROPERTIES IF EXISTS ({sql.literals(removed)})")

    def set_comments(self, description: str | None, comments: Mapping[str, str]) -> None:
        for name, comment in comments.items():
            self.alter(f"ALTER COLUMN {sql.name(name)} COMMENT {sql.literal(comment)}")
        if description:
            self.run(f"COMMENT ON TABLE {sql.delta(self.stored.path)} IS {sql.literal(description)}")

    def add_columns(self, columns: Mapping[str, DataType]) -> None:
        self._allow_types(columns)
        places = dict(zip(columns, ["FIRST", *(f"AFTER {sql.name(name)}" for name in columns)], strict=False))
        new = (name for name in columns if name not in self.stored.log.columns)
        self.alter(f"ADD COLUMNS ({', '.join(f'{sql.name(name)} {columns[name]} {places[name]}' for name in new)})")

    def add_constraint(self, name: str, condition: str) -> None:
        self.alter(f"ADD CONSTRAINT {name} CHECK ({condition})")

    def drop_constraint(self, name: str) -> None:
        self.alter(f"DROP CONSTRAINT {name}")

    def allow_null(self, column: str) -> None:
        self.alter(f"ALTER COLUMN {sql.name(column)} DROP NOT NULL")

    def restore(self, version: int) -> None:
        self.run(f"RESTORE TABLE {sql.delta(self.stored.path)} TO VERSION AS OF {version}")

    def compact(self) -> None:
        """An OPTIMIZE on Spark takes seconds, so it is left to upkeep."""


class _SparkTransaction(Transaction):
    def __init__(self, writer: SparkWriter, replacement: Replacement | None) -> None:
        self._stored, self._options, self._replacement = writer.stored, writer.options, replacement
        path = self._stored.path
        # One folder for each table, so that the next write removes what a killed one has left.
        self._staging = self._stored.engine.project.state / "staging" / f"{path.parent.name}.{path.name}"
        # Named one by one, since a Spark task that was tried twice leaves a file that does not count.
        self._files: list[Location] = []
        self._on: Sequence[str] = ()
        self._nullable: set[str] = set()
        self._bounds: list[int | str] = []

    def append(self, rows: pa.Table) -> None:
        if len(rows):
            self._files.append(self._staging / f"{uuid.uuid4().hex}.parquet")
            write_parquet(self._files[-1], [rows], FileOptions())

    def merge(self, upserts: pa.Table, deletes: pa.Table, on: Sequence[str]) -> None:
        deletes = deletes.take(index_in(distinct(deletes.select(on)), deletes.select(on)))
        for rows, is_delete in ((upserts, False), (deletes, True)):
            self.append(rows.append_column(_IS_DELETE, pa.repeat(is_delete, len(rows))))
            self._nullable |= {name for name in on if rows[name].null_count}
            if len(rows) and (pa.types.is_integer(rows[on[0]].type) or rows[on[0]].type == pa.string()):
                self._bounds += [bound for bound in pc.min_max(rows[on[0]]).as_py().values() if bound is not None]
        self._on = on

    def prepared(self) -> Prepared:
        return Prepared(self._files, (self._on, self._nullable, self._bounds))

    def take(self, prepared: Prepared) -> None:
        on, nullable, bounds = prepared.details
        self._files += prepared.paths
        self._on, self._nullable, self._bounds = self._on or on, self._nullable | nullable, self._bounds + bounds

    def _rows(self, columns: Mapping[str, DataType]) -> DataFrame:
        spark = self._stored.engine.spark
        if not self._files:
            return spark.range(0).selectExpr(*(f"CAST(NULL AS {kind}) AS {sql.name(n)}" for n, kind in columns.items()))
        described = ", ".join(f"{sql.name(name)} {kind}" for name, kind in columns.items())
        return spark.read.schema(described).parquet(*map(as_pattern, self._files))

    def _merge(self) -> None:
        spark, columns, view = self._stored.engine.spark, self._stored.log.columns, "lakehouse_merge_source"
        self._rows({**columns, _IS_DELETE: parse_type("boolean")}).createOrReplaceTempView(view)
        # `=` where it will do, since it joins faster.
        same = [f"t.{sql.name(n)} {'<=>' if n in self._nullable else '='} s.{sql.name(n)}" for n in self._on]
        if self._bounds and self._on[0] not in self._nullable:
            # Delta skips files only by conditions on the target alone.
            low, high = sql.literal(min(self._bounds)), sql.literal(max(self._bounds))
            same.append(f"t.{sql.name(self._on[0])} BETWEEN {low} AND {high}")
        assignments = ", ".join(f"{sql.name(name)} = s.{sql.name(name)}" for name in columns)
        spark.sql(
            f"MERGE INTO {sql.delta(self._stored.path)} AS t USING {view} AS s ON {sql.all_of(same)} "
            f"WHEN MATCHED AND s.{_IS_DELETE} THEN DELETE WHEN MATCHED THEN UPDATE SET {assignments} "
            f"WHEN NOT MATCHED AND NOT s.{_IS_DELETE} THEN "
            f"INSERT ({sql.names(columns)}) VALUES ({sql.names(columns, 's.')})"
        )
        spark.catalog.dropTempView(view)

    def _write(self) -> None:
        log, replacement = self._stored.log, self._replacement
        writer = self._rows(replacement.columns if replacement else log.columns).write.format("delta")
        writer = writer.mode("overwrite").option("overwriteSchema", "true") if replacement else writer.mode("append")
        writer.partitionBy(*(replacement.partition_by if replacement else log.partitioned_by)).save(str(log.path))

    def commit(self, note: Note | None = None) -> Written:
        """Delta silently skips the second of two writers that planned on one state, so the commit is looked for."""
        if note is None and not (self._files or self._replacement):
            return Written()
        before, text = self._stored.log, commits.stamped(self._stored.log, note)
        settings = spark_settings(self._options, before) | {
            f"{DELTA}write.txnAppId": APP_ID,
            f"{DELTA}write.txnVersion": str(before.sequence + 1),
            f"{DELTA}commitInfo.userMetadata": text,
            "spark.sql.files.maxRecordsPerFile": str(self._options.rows_a_file),
        }
        with configured(self._stored.engine.spark, settings):
            self._merge() if self._on and self._files else self._write()
        remove_tree(self._staging)
        self._stored.refresh()
        for info, _ in zip(self._stored.log.infos(), range(self._stored.log.version - before.version), strict=False):
            # Auto-compaction follows a write with a commit of its own, under the same note.
            if info.get("userMetadata") == text and info.get("operation") != "OPTIMIZE":
                if note is not None:
                    write_atomically(commits.copy_path(before.path), text)
                counts = {name: int(count) for name, count in info.get("operationMetrics", {}).items()}
                if info.get("operation") != "MERGE":
                    return Written(inserted=counts.get("numOutputRows", 0))
                return Written(*(counts.get(f"numTargetRows{kind}", 0) for kind in ("Inserted", "Updated", "Deleted")))
        raise commits.lost_race(before.path)
