"""Compaction, ZORDER, clustering and the purge of deletion vectors, each where the files show a need."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from pydantic import BaseModel

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.delta_log import DeltaLog
from lakehouse_orchestration.engine.log_files import DataFile, LogFiles
from lakehouse_orchestration.engine.session import DELTA, Engine, configured
from lakehouse_orchestration.layers import arrangement, bronze
from lakehouse_orchestration.pipeline.arranging import CLUSTERED_BY
from lakehouse_orchestration.project.files import (
    write_atomically,
)
from lakehouse_orchestration.project.loading import Project
from lakehouse_orchestration.project.object_path import Location
from lakehouse_orchestration.project.units import size_text
from lakehouse_orchestration.upkeep.health import Partition, Survey, by_partition
from lakehouse_orchestration.upkeep.targets import Target
from lakehouse_orchestration.upkeep.tasks import Task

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
    _record(project, target).unlink(missing_ok=True)


def _done(project: Project, survey: Survey) -> _Done:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return _Done.model_validate_json(_record(project, survey.target).read_bytes())
    return _Done()


def _order(survey: Survey) -> str:
    if clustering := survey.log.properties.get(CLUSTERED_BY):
        return f"CLUSTER BY ({clustering})"
    names = [name for name in survey.layout.zorder_by if name in survey.log.columns]
    return f"ZORDER BY ({sql.names(names)})" if names else ""


def _where(survey: Survey, partitions: Iterable[Partition]) -> str:
    def is_in(partition: Partition) -> str:
        kinds = survey.log.columns
        return sql.all_of(f"{sql.name(n)} <=> CAST({sql.literal(value)} AS {kinds[n]})" for n, value in partition)

    chosen = list(partitions)
    # With column mapping, the log has other names for the columns.
    is_named = all(name in survey.log.columns for partition in chosen for name, _ in partition)
    return f"WHERE {sql.any_of(map(is_in, chosen))}" if survey.log.partitioned_by and is_named else ""


def _task(
    project: Project, survey: Survey, action: str, reason: str, files: list[DataFile], statement: str, **settings: int
) -> Task:
    target, order = survey.target, _order(survey)

    def run(engine: Engine) -> None:
        conf = {
            f"{DELTA}optimize.{key}": str(size) for key, size in {"maxFileSize": survey.file_size, **settings}.items()
        }
        if target.table and target.layer:
            conf |= arrangement.parquet_settings(target.table, target.layer)
        if target.layer in ("bronze", "quarantine"):
            conf |= bronze.read_settings(survey.log)
        with configured(engine.spark, conf):
            engine.spark.sql(statement)
        if action in ("zorder", "cluster") or (action == "compact" and not order):
            now = {file.path for file in LogFiles(target.path).files_at(DeltaLog(target.path).version)}
            done, before = _done(project, survey), {file.path for file in survey.files}
            settled = {file.path for file in files} | (now - before) | (done.files if done.order == order else set())
            write_atomically(_record(project, survey.target), _Done(order=order, files=settled & now).model_dump_json())

    return Task(target.name, action, reason, len(files), sum(file.size for file in files), run)


def ordering(project: Project, survey: Survey) -> Task | None:
    order, done = _order(survey), _done(project, survey)
    ordered, due, loose = done.files if done.order == order else set(), {}, 0
    for partition, files in by_partition(survey.files).items() if order else ():
        new, size = [file for file in files if file.path not in ordered], sum(file.size for file in files)
        is_enough = len(new) >= ENOUGH_FILES or sum(file.size for file in new) >= size * UNORDERED_SHARE
        # One file of the right size is read or skipped whole, whatever its order.
        if new and is_enough and (len(files) > 1 or size > 2 * survey.file_size):
            due[partition], loose = files, loose + len(new)
    if not due:
        return None
    table, files = sql.delta(survey.target.path), [file for group in due.values() for file in group]
    reason = f"{loose:,} files are not in the order of {order.partition('(')[2][:-1].replace('`', '')}"
    if order.startswith("ZORDER"):
        return _task(project, survey, "zorder", reason, files, f"OPTIMIZE {table} {_where(survey, due)} {order}")
    # Without FULL, Delta leaves the files that were clustered by other columns.
    whole = "FULL" if done.order not in ("", order) else ""
    return _task(project, survey, "cluster", reason, files, f"OPTIMIZE {table} {whole}")


def compaction(project: Project, survey: Survey) -> Task | None:
    if _order(survey):
        return None
    done = _done(project, survey).files
    due = {
        partition: files
        for partition, files in by_partition(survey.small).items()
        if len(files) >= ENOUGH_FILES and any(file.path not in done for file in files)
    }
    files = [file for group in due.values() for file in group]
    if not files:
        return None
    reason = f"small files, against a target of {size_text(survey.file_size)}"
    statement = f"OPTIMIZE {sql.delta(survey.target.path)} {_where(survey, due)}"
    return _task(project, survey, "compact", reason, files, statement, minFileSize=max(f.size for f in files) + 1)


def purge(project: Project, survey: Survey, share: float = DELETED_SHARE) -> Task | None:
    files = [file for file in survey.files if file.deleted_rows]
    if not files or survey.deleted_share < share:
        return None
    reason = f"{survey.deleted_share:.0%} of the stored rows are deleted"
    return _task(project, survey, "purge", reason, files, f"REORG TABLE {sql.delta(survey.target.path)} APPLY (PURGE)")
