"""Delta commits that only one of two rival writers can make, with a note that is stored atomically."""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.delta_log import APP_ID, STAMP, DeltaLog
from lakehouse_orchestration.engine.session import DELTA, Engine, configured
from lakehouse_orchestration.project.errors import Unavailable
from lakehouse_orchestration.project.files import (
    write_atomically,
)
from lakehouse_orchestration.project.object_path import Location, fences

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def read_table(spark: SparkSession, path: Location, version: int | None = None) -> DataFrame:
    reader = spark.read.format("delta")
    return (reader if version is None else reader.option("versionAsOf", version)).load(str(path))


class GuardedTable:
    """A Delta table, and the state on which its next write is planned.

    Each write takes the transaction version after the one that was read. Of two writers that planned on the
    same state Delta therefore skips the second, silently; `_guard` notices and raises.
    """

    def __init__(self, path: Location) -> None:
        self.path = path
        self.sql_name = sql.delta(path)
        self.log = DeltaLog(path)
        # Delta drops commit notes after 30 days, so the newest is also kept beside the log.
        self._copy = path / "_progress" / "latest.json"
        self.pinned_version: int | None = None
        # Session settings that hold for its writes.
        self.settings: dict[str, str] = {}

    def refresh(self) -> None:
        self.log = DeltaLog(self.path)

    def read(self, spark: SparkSession, version: int | None = None) -> DataFrame:
        return read_table(spark, self.path, self.pinned_version if version is None else version)

    def note(self) -> dict[str, Any]:
        """The note of the newest guarded commit."""
        if self.copied_sequence > self.log.sequence:
            self.refresh()
        copied = self._copied()
        if copied.get("sequence", 0) == self.log.sequence:
            return dict(copied.get("note", {}))
        for limit in (5, None):
            for commit in self.log.commits(limit):
                if (stored := _stored_note(commit)).get("sequence") == self.log.sequence:
                    if copied.get("sequence", 0) > DeltaLog(self.path).sequence:
                        raise self.log.unreadable(f"the commit of version {self.log.version + 1} is missing")
                    return dict(stored["note"])
        raise self.log.unreadable(f"neither the log nor {self._copy} holds the table's progress")

    @property
    def copied_sequence(self) -> int:
        return int(self._copied().get("sequence", 0))

    def _copied(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._copy.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def keep_note(self) -> None:
        """Make the copy that a writer killed just after its commit did not."""
        if self.copied_sequence != self.log.sequence:
            write_atomically(self._copy, json.dumps({"sequence": self.log.sequence, "note": self.note()}))

    @contextlib.contextmanager
    def _guard(self, spark: SparkSession, note: dict[str, Any] | None) -> Iterator[dict[str, int]]:
        before = self.log
        stored = {"sequence": before.sequence + 1, "writer": uuid.uuid4().hex, "note": note or {}}
        text = json.dumps(stored, separators=(",", ":"))
        guard = {
            f"{DELTA}write.txnAppId": APP_ID,
            f"{DELTA}write.txnVersion": str(before.sequence + 1),
            f"{DELTA}commitInfo.userMetadata": text,
        }
        metrics: dict[str, int] = {}
        fences.check()
        with configured(spark, self.settings | guard):
            yield metrics
        self.refresh()
        for commit in self.log.commits(self.log.version - before.version or 1):
            # Auto-compaction follows a write with a commit of its own, under the same note.
            if _stored_note(commit) == stored and commit.get("operation") != "OPTIMIZE":
                metrics.update({key: int(value) for key, value in commit.get("operationMetrics", {}).items()})
                if note is not None:
                    write_atomically(self._copy, text)
                return
        raise Unavailable(f"Another writer changed {self.path} during this run. Nothing is lost: run it again.")

    def write(
        self,
        rows: DataFrame,
        note: dict[str, Any] | None = None,
        *,
        mode: str = "append",
        partition_by: Any = None,
        **options: str,
    ) -> dict[str, int]:
        with self._guard(rows.sparkSession, note) as metrics:
            writer = rows.write.format("delta").mode(mode).options(**options)
            writer.partitionBy(*self.log.partitioned_by if partition_by is None else partition_by).save(str(self.path))
        return metrics

    def merge(self, source: DataFrame, clauses: str, note: dict[str, Any] | None = None) -> dict[str, int]:
        """MERGE `source`, as `s`, into this table, as `t`. `clauses` starts at ON."""
        spark, view = source.sparkSession, "lakehouse_merge_source"
        source.createOrReplaceTempView(view)
        with self._guard(spark, note) as metrics:
            spark.sql(f"MERGE INTO {self.sql_name} AS t USING {view} AS s {clauses}")
        spark.catalog.dropTempView(view)
        return metrics

    def commit_note(self, spark: SparkSession, note: dict[str, Any]) -> None:
        """A commit that changes no row."""
        columns = (f"CAST(NULL AS {kind}) AS {sql.name(name)}" for name, kind in self.log.columns.items())
        self.write(spark.range(0).selectExpr(*columns), note)

    def alter(self, spark: SparkSession, change: str) -> None:
        spark.sql(f"ALTER TABLE {self.sql_name} {change}")
        self.refresh()

    def set_properties(self, engine: Engine, wanted: Mapping[str, str | None]) -> None:
        """None removes one. With nothing to change, it needs no JVM."""
        changed = {key: value for key, value in wanted.items() if self.log.properties.get(key) != value}
        if given := [f"{sql.literal(key)} = {sql.literal(value)}" for key, value in changed.items() if value]:
            self.alter(engine.spark, f"SET TBLPROPERTIES ({', '.join(given)})")
        if removed := [key for key, value in changed.items() if not value]:
            self.alter(engine.spark, f"UNSET TBLPROPERTIES IF EXISTS ({sql.literals(removed)})")

    def restore(self, spark: SparkSession, version: int) -> None:
        spark.sql(f"RESTORE TABLE {self.sql_name} TO VERSION AS OF {version}")
        self.refresh()


def stamp(engine: Engine, path: Location) -> None:
    """For a table that Spark or dbt has made."""
    GuardedTable(path).set_properties(engine, STAMP)


def _stored_note(commit: dict[str, Any]) -> dict[str, Any]:
    try:
        stored = json.loads(commit.get("userMetadata") or "{}")
    except ValueError:
        return {}
    return stored if isinstance(stored, dict) and "writer" in stored else {}


def note_of(commit: dict[str, Any]) -> dict[str, Any] | None:
    """None for a commit that was not guarded, such as upkeep's."""
    return _stored_note(commit).get("note")
