"""Compaction, ZORDER, clustering and the purge of deletion vectors, each where the files show a need."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.units import size_text
from lakehouse_orchestration.ingest.table_layout import CLUSTERED_BY
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.session import DELTA, Engine, configured
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import remove_files, write_atomically
from lakehouse_orchestration.storage.log_actions import DataFile, files_in
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import properties
from lakehouse_orchestration.upkeep import rewriting
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.targets import Target
from lakehouse_orchestration.upkeep.tasks import Task
from lakehouse_orchestration.writers.base import count_rows
from lakehouse_orchestration.writers.compaction import by_partition, worth_merging
from lakehouse_orchestration.writers.parquet_files import Partition
from lakehouse_orchestration.writers.spark import spark_settings

ENOUGH_FILES = 10
UNORDERED_SHARE = 0.1
DELETED_SHARE = 0.05


class _Done(BaseModel):
    """The files that upkeep has written. Delta does not mark them, and ZORDER would rewrite them in every run."""

    order: str = ""
    files: set[str] = set()


def _record(project: Project, target: Target) -> Location:
    return project.state / "upkeep" / f"{target.name}.json"


def forget(project: Project, target: Target) -> None:
    """The record names files, and so the values of partitions."""
    remove_files([_record(project, target)])


def _done(project: Project, stats: FileStats) -> _Done:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return _Done.model_validate_json(_record(project, stats.target).read_bytes())
    return _Done()


def _order(stats: FileStats) -> str:
    if clustering := stats.log.properties.get(CLUSTERED_BY):
        return f"CLUSTER BY ({clustering})"
    names = [name for name in stats.layout.zorder_by if name in stats.log.columns]
    return f"ZORDER BY ({sql.names(names)})" if names else ""


def _where(stats: FileStats, partitions: Iterable[Partition]) -> str:
    def is_in(partition: Partition) -> str:
        kinds = stats.log.columns
        return sql.all_of(f"{sql.name(n)} <=> CAST({sql.literal(value)} AS {kinds[n]})" for n, value in partition)

    chosen = list(partitions)
    # With column mapping, the log has other names for the columns.
    is_named = all(name in stats.log.columns for partition in chosen for name, _ in partition)
    return f"WHERE {sql.any_of(map(is_in, chosen))}" if stats.log.partitioned_by and is_named else ""


def _task(
    project: Project, stats: FileStats, action: str, reason: str, files: list[DataFile], statement: str, **settings: int
) -> Task:
    target, order = stats.target, _order(stats)

    is_local = action in ("compact", "purge") and rewriting.runs_in_process(project, stats)

    def on_spark(engine: Engine) -> None:
        conf = {
            f"{DELTA}optimize.{key}": str(size) for key, size in {"maxFileSize": stats.file_size, **settings}.items()
        }
        conf |= spark_settings(properties.file_options(project, target.table, target.layer or "", stats.log), stats.log)
        with configured(engine.spark, conf):
            rewrite_on_spark(engine, stats.log, statement)

    def run(engine: Engine) -> None:
        rewriting.rewrite(engine, stats, files) if is_local else on_spark(engine)
        if action in ("zorder", "cluster") or (action == "compact" and not order):
            now = {file.path for file in DeltaLog(target.path).files}
            done, before = _done(project, stats), {file.path for file in stats.files}
            settled = {file.path for file in files} | (now - before) | (done.files if done.order == order else set())
            write_atomically(_record(project, stats.target), _Done(order=order, files=settled & now).model_dump_json())

    return Task(
        target.name,
        action,
        reason,
        len(files),
        sum(file.size for file in files),
        run,
        runs_beside_ingest=is_local,
        needs_spark=not is_local,
    )


def rewrite_on_spark(engine: Engine, before: DeltaLog, statement: str) -> None:
    """Spark commits by itself, so its rows can be counted only afterwards, while the old files are still there."""
    engine.spark.sql(statement)
    newest = before.newest().version
    for version, actions in enumerate(LogFiles(before.path).actions_after(before.version, newest), before.version + 1):
        rearranged = [(kind, action) for kind, action in actions if action.get("dataChange") is False]
        # A `remove` has no statistics, so the footers are read.
        rows_in, rows_out = (count_rows(files_in(before.path, rearranged, kind)) for kind in ("remove", "add"))
        if rows_in != rows_out:
            engine.spark.sql(f"RESTORE TABLE {sql.delta(before.path)} TO VERSION AS OF {version - 1}")
            raise NeedsDecision(
                f"Spark rewrote {counted(rows_in, 'row')} of {before.path} as {rows_out:,}, so that was undone. "
                "A data file or its statistics may be damaged. Run `lakehouse verify` on the table."
            )


def ordering(project: Project, stats: FileStats) -> Task | None:
    order, done = _order(stats), _done(project, stats)
    ordered, due, loose = done.files if done.order == order else set(), {}, 0
    for partition, files in by_partition(stats.files).items() if order else ():
        new, size = [file for file in files if file.path not in ordered], sum(file.size for file in files)
        is_enough = len(new) >= ENOUGH_FILES or sum(file.size for file in new) >= size * UNORDERED_SHARE
        # One file of the right size is read or skipped whole, whatever its order.
        if new and is_enough and (len(files) > 1 or size > 2 * stats.file_size):
            due[partition], loose = files, loose + len(new)
    if not due:
        return None
    table, files = sql.delta(stats.target.path), [file for group in due.values() for file in group]
    reason = f"it has {counted(loose, 'file')} out of the order of {order.partition('(')[2][:-1].replace('`', '')}"
    if order.startswith("ZORDER"):
        return _task(project, stats, "zorder", reason, files, f"OPTIMIZE {table} {_where(stats, due)} {order}")
    # Without FULL, Delta leaves the files that were clustered by other columns.
    whole = "FULL" if done.order not in ("", order) else ""
    return _task(project, stats, "cluster", reason, files, f"OPTIMIZE {table} {whole}")


def compaction(project: Project, stats: FileStats) -> Task | None:
    if _order(stats):
        return None
    done = _done(project, stats).files
    due = {
        partition: files
        for partition, small in by_partition(stats.small).items()
        if len(files := worth_merging(small)) >= ENOUGH_FILES and any(file.path not in done for file in files)
    }
    files = [file for group in due.values() for file in group]
    if not files:
        return None
    reason = f"small files, against a target of {size_text(stats.file_size)}"
    statement = f"OPTIMIZE {sql.delta(stats.target.path)} {_where(stats, due)}"
    return _task(project, stats, "compact", reason, files, statement, minFileSize=max(f.size for f in files) + 1)


def purge(project: Project, stats: FileStats) -> Task | None:
    files = [file for file in stats.files if file.deleted_rows]
    if not files or stats.deleted_share < DELETED_SHARE:
        return None
    reason = f"{stats.deleted_share:.0%} of the stored rows are deleted"
    return _task(project, stats, "purge", reason, files, purge_statement(stats.target))


def purge_statement(target: Target) -> str:
    return f"REORG TABLE {sql.delta(target.path)} APPLY (PURGE)"
