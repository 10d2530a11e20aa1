"""Compacts and purges a declared table's files in this process, while ingest goes on."""

from __future__ import annotations

import contextlib

from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage import commits
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import properties
from lakehouse_orchestration.tables.stored import StoredTable
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.targets import Target, without_ingest
from lakehouse_orchestration.writers import choice, compaction
from lakehouse_orchestration.writers.local_transaction import file_actions


def runs_in_process(project: Project, stats: FileStats) -> bool:
    return stats.target.table is not None and not any(
        [*choice.storage_needs(project), *choice.writing_needs(stats.log)]
    )


def rewrite(engine: Engine, stats: FileStats, files: list[DataFile]) -> None:
    """The table's lock is taken only to commit each new file. The caller holds the lock of its upkeep."""
    target = stats.target
    options = properties.file_options(engine.project, target.table, target.layer or "", stats.log)
    for group in compaction.grouped(files, options):
        paths = {file.path for file in group}
        if not _replace(engine, target, paths, without_ingest(engine, target)):
            # A batch has changed one of the files meanwhile, and on a busy table the next would again.
            with without_ingest(engine, target):
                _replace(engine, target, paths, contextlib.nullcontext())


def _replace(engine: Engine, target: Target, paths: set[str], lock: contextlib.AbstractContextManager[None]) -> bool:
    """False if the table's columns or one of the files changed before the commit."""

    def present() -> tuple[DeltaLog, list[DataFile]]:
        log = StoredTable(engine, target.path).log
        return log, [file for file in log.files if file.path in paths]

    log, old = present()
    options = properties.file_options(engine.project, target.table, target.layer or "", log)
    new = compaction.merged(log, options, old)
    with lock:
        now, still = present()
        is_unchanged = now.metadata == log.metadata and {f.identity for f in still} == {f.identity for f in old}
        if is_unchanged and old:
            commits.commit(now, {"operation": "OPTIMIZE"}, file_actions(still, new, changes_rows=False))
    for file in () if is_unchanged else new:
        (log.path / file.path).unlink()
    return is_unchanged
