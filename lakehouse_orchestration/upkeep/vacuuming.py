"""Removes the data files and log files that no version within retention, and no known reader, needs."""

from __future__ import annotations

import time
from functools import partial

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.session import DELTA, Engine, configured
from lakehouse_orchestration.storage import restore_points, second_reader
from lakehouse_orchestration.storage.commits import note_of
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import name_in
from lakehouse_orchestration.storage.log_checkpoints import checkpoint_interval
from lakehouse_orchestration.storage.log_files import LogFiles, unlink_log_files
from lakehouse_orchestration.storage.object_path import ObjectPath
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.properties import FileOptions
from lakehouse_orchestration.tables.stored import StoredTable
from lakehouse_orchestration.upkeep import removing
from lakehouse_orchestration.upkeep.health import FileStats, StoredFile
from lakehouse_orchestration.upkeep.readers import Reader, behind
from lakehouse_orchestration.upkeep.retention import oldest_by_count, version_at
from lakehouse_orchestration.upkeep.rewriting import runs_in_process
from lakehouse_orchestration.upkeep.tasks import Task
from lakehouse_orchestration.writers.spark import SparkWriter

_ORPHAN_SECONDS = 86400
# Spark and the in-process writer make their own, but other writers may not.
_COMMITS_A_CHECKPOINT = 20


def _needed_by(reader: Reader, files: LogFiles, horizon: int) -> set[str]:
    if reader.follows:
        return set(files.files_named_after(reader.version, horizon, if_rows_change=True))
    return {path for file in files.files_at(reader.version) for path in file.paths}


def _abandoned(project: Project, stats: FileStats, unused: dict[str, StoredFile]) -> set[str]:
    """Those that belong to no write that is under way, since they are old or a commit has named them."""
    files, now, retention = stats.log_files, time.time(), project.settings.upkeep.retention
    horizon, a_day_ago = stats.kept.oldest, now - _ORPHAN_SECONDS
    written_by = max(min(files.time_of(horizon), now - retention), min(now - retention, a_day_ago))
    if not stats.kept.is_cut_short:
        return {path for path, file in unused.items() if file.written_at <= written_by}
    named = set(files.files_named_after(version_at(files, horizon, a_day_ago), horizon))
    return {path for path, file in unused.items() if path in named or file.written_at <= max(written_by, a_day_ago)}


def vacuum(project: Project, stats: FileStats) -> list[Task]:
    name, files, horizon = stats.target.name, stats.log_files, stats.kept.oldest
    unused = stats.stored_files(stats.kept.files | restore_points.needed_files(stats.target.path))
    doomed = _abandoned(project, stats, unused)
    tasks, kept = [], set[str]()
    for reader in (each for each in behind(project, stats.log) if doomed and each.version < horizon):
        if held := doomed & _needed_by(reader, files, horizon):
            kept |= held
            reason = (
                f"{reader.who} still needs {'the changes after ' if reader.follows else ''}version {reader.version}"
            )
            tasks.append(Task(name, "kept", reason, len(held), sum(unused[path].size for path in held)))
    if gone := sorted(doomed - kept):
        is_local, size = runs_in_process(project, stats), sum(unused[path].size for path in gone)
        run = partial(removing.remove_data if is_local else remove, stats=stats, paths=gone)
        reason = f"no version from {horizon} onward uses them"
        tasks.append(
            Task(name, "vacuum", reason, len(gone), size, run, runs_beside_ingest=is_local, needs_spark=not is_local)
        )
    return tasks


def remove(engine: Engine, stats: FileStats, paths: list[str]) -> None:
    """Through Delta's VACUUM, which puts it on record and spares any live file.

    Its own choice knows one retention period and no readers, so it is given the files as its inventory.
    """
    import pyarrow

    root = stats.target.path
    second_reader.refuse_removal(stats.log, paths, stats.kept.oldest)
    scheme = "" if isinstance(root, ObjectPath) else "file:"
    rows = [{"path": f"{scheme}{root / path}", "length": 0, "isDir": False, "modificationTime": 0} for path in paths]
    engine.spark.createDataFrame(pyarrow.Table.from_pylist(rows)).createOrReplaceTempView("lakehouse_inventory")
    unchecked = {f"{DELTA}retentionDurationCheck.enabled": "false"}
    with configured(engine.spark, unchecked):
        engine.spark.sql(f"VACUUM {sql.delta(root)} USING INVENTORY (SELECT * FROM lakehouse_inventory) RETAIN 0 HOURS")
    engine.spark.catalog.dropTempView("lakehouse_inventory")
    if left := stats.stored_files().keys() & set(paths):
        raise LakehouseError(f"VACUUM did not remove {root / min(left)}. Check that the engine may delete it.")


def checkpoint(_: Project, stats: FileStats) -> Task | None:
    files = stats.log_files
    last = max(files.checkpoints, default=-1)
    since = [version for version in files.commits if version > last]
    if len(since) <= (checkpoint_interval(files) if stats.target.table else _COMMITS_A_CHECKPOINT):
        return None
    size = files.size_of(files.commit_file(version).name for version in since)
    reason = "each reader replays these commits"
    return Task(
        stats.target.name,
        "checkpoint",
        reason,
        len(since),
        size,
        lambda e: write_checkpoint(e, stats.log),
        needs_spark=True,
    )


def write_checkpoint(engine: Engine, log: DeltaLog, *, forgetting: bool = False) -> None:
    """Spark's SQL has no command for it. `forgetting` leaves out the names of removed files too."""
    wanted = {"delta.checkpointInterval": "1"}
    wanted |= {"delta.deletedFileRetentionDuration": "interval 0 seconds"} if forgetting else {}
    # A run that was killed between the two commits has left its own values.
    before = {key: None if log.properties.get(key) == wanted[key] else log.properties.get(key) for key in wanted}
    table = SparkWriter(StoredTable(engine, log.path), FileOptions())
    # Even where they stand already, since it is the commit that brings the checkpoint.
    table.alter(f"SET TBLPROPERTIES ({', '.join(f'{key!r} = {value!r}' for key, value in wanted.items())})")
    table.set_properties(before)
    if max(LogFiles(log.path).checkpoints, default=-1) <= log.version:
        raise Unavailable(f"Spark could not write a checkpoint of {log.path}. Run it again.")


def log_trim(project: Project, stats: FileStats) -> Task | None:
    settings, files = project.settings.upkeep, stats.log_files
    by_age = version_at(files, stats.log.version, time.time() - max(settings.log_retention, settings.retention))
    horizon = max(by_age, oldest_by_count(project, stats.target, stats.log, files))
    limit = "older than upkeep.log_retention" if horizon == by_age else "beyond upkeep.max_versions"
    if stats.target.layer in ("bronze", "silver"):
        # A version's progress is in the last guarded commit at or before it.
        earlier = range(horizon, files.oldest - 1, -1)
        horizon = next((version for version in earlier if note_of(files.info(version)) is not None), horizon)
    start = files.start_of(
        min([horizon, files.hinted_version, *(reader.version for reader in behind(project, stats.log))])
    )
    if not (old := files.before(start)):
        return None
    reason, size = f"they are {limit}", files.size_of(name_in(files.folder, path) for path in old)
    is_beside = stats.target.table is not None

    def run(engine: Engine) -> None:
        second_reader.refuse_removal(stats.log, (), start)
        removing.trim_log(engine, stats, start, old) if is_beside else unlink_log_files(old)

    return Task(stats.target.name, "trim log", reason, len(old), size, run, runs_beside_ingest=is_beside)
