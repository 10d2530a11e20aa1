"""Windowed aggregates by event time, kept by Spark Structured Streaming."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import NeedsDecision, UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.gold.checkpoints import checkpoints_folder, micro_batches
from lakehouse_orchestration.gold.models import hold_of
from lakehouse_orchestration.gold.running import NEW_TABLES
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.frames import read_table
from lakehouse_orchestration.spark.session import Engine, brief, configured
from lakehouse_orchestration.spark.writer_lock import exclusive
from lakehouse_orchestration.storage.delta_log import DeltaLog, is_table
from lakehouse_orchestration.storage.files import remove_files, remove_tree, write_atomically
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.tables.declaration import fingerprint
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.store import stamp

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)

# A micro-batch takes whole commits, so that the first, with all stored rows, finds none of them late.
_FEED = {"readChangeFeed": "true", "maxFilesPerTrigger": str(2**31 - 1)}
_IS_NEW_ROW = "_change_type = 'insert'"


def _is_lost_feed(error: Exception) -> bool:
    return any(sign in str(error) for sign in ("FILE_NOT_EXIST", "DELTA_MISSING", "DELTA_LOG_FILE"))


class WindowState(BaseModel):
    """`origin` changes with whatever a stream cannot take back: the declaration, or rows that were published."""

    origin: str = ""
    revision: int = -1
    late_rows: int = 0
    counted_batch: int = 0
    watermark: datetime.datetime | None = None


class Windowed:
    def __init__(self, engine: Engine, table: Table, name: str) -> None:
        self.engine, self.table, self.name, self.window = engine, table, name, table.windows[name]
        self.path, self.lock = engine.project.storage / "gold" / name, lock_of(name)
        self.checkpoint = checkpoints_folder(engine.project) / f"gold.{name}"
        self._state = _state_file(engine.project, name)

    @property
    def state(self) -> WindowState:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return WindowState.model_validate_json(self._state.read_bytes())
        return WindowState()

    def _origin(self, store: TableStore) -> str:
        declared = self.window.model_dump(exclude={"description"}, exclude_defaults=True)
        return fingerprint([declared, store["silver"].log.id, store.progress.rewrites])

    def hold(self) -> str | None:
        return hold_of(TableStore(self.engine, self.table.name), self.table)

    def is_due(self) -> bool:
        store, state = TableStore(self.engine, self.table.name), self.state
        if not store.has("silver") or not is_table(self.path):
            return True
        return (state.origin, state.revision) != (self._origin(store), store.progress.revision)

    def catch_up(self) -> WindowState:
        """Take in the rows of now, and write the windows that the watermark has closed."""
        name = f"gold.{self.name}"
        with audited(self.engine, "build", name), self.engine.explaining(name), exclusive(self.engine, self.lock):
            if reason := self.hold():
                raise NeedsDecision(f"Not built: gold.{self.name}. {reason}")
            store, state = TableStore(self.engine, self.table.name), self.state
            if state.origin != self._origin(store) or not self._can_go_on(store):
                state = self._start_again(store)
            rows = self.engine.spark.readStream.format("delta").options(**_FEED).load(str(store.paths["silver"]))
            writer = self._aggregated(rows.where(_IS_NEW_ROW)).writeStream.format("delta").outputMode("append")
            writer = writer.option("checkpointLocation", str(self.checkpoint)).trigger(availableNow=True)
            try:
                writer.start(str(self.path)).awaitTermination()
            except Exception as error:
                if not _is_lost_feed(error):
                    raise
                raise NeedsDecision(
                    f"gold.{self.name}: changes of silver that it had not read yet have been removed. Run "
                    f"`lakehouse backfill {self.table.name} --full` to build it again."
                ) from None
            self._count_late(store, state)
            state.revision = store.progress.revision
            write_atomically(self._state, state.model_dump_json())
            return state

    def _can_go_on(self, store: TableStore) -> bool:
        """An erasure removes the commits that a stream has yet to pass."""
        read = [batch.read_of(store["silver"].log) for batch in micro_batches(self.checkpoint)[-1:]]
        return bool(read) and is_table(self.path) and read[-1] >= LogFiles(store.paths["silver"]).oldest

    def _start_again(self, store: TableStore) -> WindowState:
        from pyspark.errors import AnalysisException

        try:
            empty = self.engine.spark.createDataFrame(
                [], self._aggregated(read_table(self.engine.spark, store.paths["silver"])).schema
            )
        except AnalysisException as error:
            place = f"tables/{self.table.name}.yaml: windows.{self.name}"
            raise UsageError(f"{place}: {brief(error).splitlines()[0]}") from None
        log.info("gold.%s: starting from all of silver.%s", self.name, self.table.name)
        forget(self.engine.project, self.name)
        with configured(self.engine.spark, NEW_TABLES):
            empty.write.format("delta").mode("overwrite").option("overwriteSchema", "true").save(str(self.path))
        stamp(self.engine, self.path)
        state = WindowState(origin=self._origin(store))
        write_atomically(self._state, state.model_dump_json())
        return state

    def _aggregated(self, rows: DataFrame) -> DataFrame:
        from pyspark.sql import functions as F

        window, time = self.window, sql.name(self.window.time)
        if window.sliding:
            span = f"window(_time, '{window.sliding.size} seconds', '{window.sliding.every} seconds')"
        elif window.session:
            span = f"session_window(_time, '{window.session} seconds')"
        else:
            span = f"window(_time, '{window.tumbling} seconds')"
        timed = rows.where(f"{time} IS NOT NULL").selectExpr(*map(sql.name, self.table.columns), f"{time} AS _time")
        groups = timed.withWatermark("_time", f"{window.watermark} seconds").groupBy(
            F.expr(span).alias("_span"), *map(sql.name, window.by)
        )
        return groups.agg(*(F.expr(text).alias(name) for name, text in window.aggregates.items())).selectExpr(
            "_span.start AS window_start", "_span.end AS window_end", *map(sql.name, [*window.by, *window.aggregates])
        )

    def _first_end(self) -> str:
        """When the first window that a row belongs to ends, in microseconds."""
        window, time = self.window, f"unix_micros({sql.name(self.window.time)})"
        if window.session:
            return f"{time} + {window.session * 10**6}L"
        size, every = (window.sliding.size, window.sliding.every) if window.sliding else (window.tumbling or 0,) * 2
        return f"{time} + {every * 10**6}L - pmod({time} - {size * 10**6}L, {every * 10**6}L)"

    def _count_late(self, store: TableStore, state: WindowState) -> None:
        """Spark's own figure counts groups, not rows, and is lost with a killed client."""
        batches, silver = micro_batches(self.checkpoint), DeltaLog(store.paths["silver"])
        # Spark drops a micro-batch's rows by the watermark of the one before it.
        spans = [
            (before.read_of(silver) + 1, batch.read_of(silver), before.watermark_ms * 1000)
            for before, batch in itertools.pairwise(batches)
            if batch.number > state.counted_batch and before.watermark_ms and before.offsets != batch.offsets
        ]
        if spans := [span for span in spans if span[0] <= span[1]]:
            feed = {"readChangeFeed": "true", "startingVersion": str(spans[0][0]), "endingVersion": str(spans[-1][1])}
            is_late = sql.any_of(
                f"_commit_version BETWEEN {first} AND {last} AND {self._first_end()} <= {watermark}L"
                for first, last, watermark in spans
            )
            try:
                rows = self.engine.spark.read.format("delta").options(**feed).load(str(store.paths["silver"]))
                state.late_rows += rows.where(f"{_IS_NEW_ROW} AND {is_late}").count()
            except Exception as error:
                # After a kill between a micro-batch and this count, upkeep may have removed those changes.
                if not (_is_lost_feed(error) or spans[0][0] < LogFiles(silver.path).oldest):
                    raise
                log.warning("gold.%s: the late rows of an interrupted run can no longer be counted", self.name)
        if batches:
            state.counted_batch = batches[-1].number
            state.watermark = datetime.datetime.fromtimestamp(batches[-1].watermark_ms / 1000, datetime.UTC)


def _state_file(project: Project, name: str) -> Location:
    return project.state / "windows" / f"{name}.json"


def forget(project: Project, name: str) -> None:
    """Its next run starts from all of silver."""
    remove_files([_state_file(project, name)])
    remove_tree(checkpoints_folder(project) / f"gold.{name}")


def lock_of(name: str) -> str:
    return f"_window.{name}"


def windows_of(engine: Engine, tables: Iterable[Table]) -> list[Windowed]:
    return [Windowed(engine, table, name) for table in tables for name in table.windows]


def window_names(project: Project) -> list[str]:
    return [name for table in project.tables.values() for name in table.windows]
