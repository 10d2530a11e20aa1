"""Compacts and purges a declared table's files in this process, while ingest goes on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage import commits
from lakehouse_orchestration.storage.data_files import live_rows
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_files import DataFile
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import bronze, properties
from lakehouse_orchestration.tables.stored import StoredTable
from lakehouse_orchestration.upkeep.health import FileStats, by_partition
from lakehouse_orchestration.upkeep.targets import Target, without_ingest
from lakehouse_orchestration.writers import choice
from lakehouse_orchestration.writers.local_transaction import file_actions
from lakehouse_orchestration.writers.parquet_files import write_data_file

_ROW_GROUP_ROWS = 500_000


def runs_in_process(project: Project, stats: FileStats) -> bool:
    return stats.target.table is not None and not any(
        [*choice.storage_needs(project), *choice.writing_needs(stats.log)]
    )


def rewrite(engine: Engine, stats: FileStats, files: list[DataFile]) -> None:
    """The table's lock is taken only to commit each new file. The caller holds the lock of its upkeep."""
    target = stats.target
    for paths in _groups(stats, files):
        if not _replace(engine, target, paths, without_ingest(engine, target)):
            # A batch has changed one of the files meanwhile, and on a busy table the next would again.
            with without_ingest(engine, target):
                _replace(engine, target, paths, contextlib.nullcontext())


def _groups(stats: FileStats, files: list[DataFile]) -> Iterator[set[str]]:
    """The files that are to become one. Oldest first, which keeps bronze's batches and rising keys together."""
    target = stats.target
    max_rows = properties.rows_a_file(target.table, target.layer, stats.log) if target.table and target.layer else 0
    for own in by_partition(sorted(files, key=lambda file: file.action.get("modificationTime", 0))).values():
        groups, size, rows = [list[DataFile]()], 0, 0
        for file in own:
            size, rows = size + file.size, rows + file.rows - file.deleted_rows
            if size > stats.file_size or 0 < max_rows < rows:
                groups.append([])
                size, rows = file.size, file.rows - file.deleted_rows
            groups[-1].append(file)
        for group in groups:
            if len(group) > 1 or any(file.deleted_rows for file in group):
                yield {file.path for file in group}


def _replace(engine: Engine, target: Target, paths: set[str], lock: contextlib.AbstractContextManager[None]) -> bool:
    """False if the table's columns or one of the files changed before the commit."""

    def present() -> tuple[DeltaLog, list[DataFile]]:
        log = StoredTable(engine, target.path).log
        return log, [file for file in log.files if file.path in paths]

    def contents(files: list[DataFile]) -> set[tuple[str, int]]:
        return {(file.path, file.deleted_rows) for file in files}

    log, old = present()
    options = properties.file_options(engine.project, target.table, target.layer or "", log)
    pieces = bronze.in_batches(live_rows(log, old), _ROW_GROUP_ROWS)
    has_rows = any(file.rows > file.deleted_rows for file in old)
    new = [write_data_file(log, options, old[0].partition, pieces)] if has_rows else []
    with lock:
        now, still = present()
        if is_unchanged := now.metadata == log.metadata and contents(still) == contents(old):
            commits.commit(now, {"operation": "OPTIMIZE"}, file_actions(still, new, changes_rows=False))
    for file in () if is_unchanged else new:
        (log.path / file.path).unlink()
    return is_unchanged
