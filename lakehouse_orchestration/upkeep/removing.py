"""Removes a declared table's old data files and commits in this process, while ingest goes on.

What is to go was worked out without the table's lock. So the lock is taken for a moment, which ends or undoes the
step under way. No later step goes back past that version, and a rewind or a repair waits for the lock of upkeep,
which the caller holds.
"""

from __future__ import annotations

import contextlib

from lakehouse_orchestration.config.errors import Busy
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage import commits, second_reader
from lakehouse_orchestration.storage.delta_log import DeltaLog, is_table
from lakehouse_orchestration.storage.files import remove_files
from lakehouse_orchestration.storage.locks import log_lock
from lakehouse_orchestration.storage.log_files import LogFiles, unlink_log_files
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.tables.stored import StoredTable
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.targets import without_ingest


def log_now(engine: Engine, stats: FileStats) -> DeltaLog | None:
    """None if the table has been dropped since the plan."""
    log = StoredTable(engine, stats.target.path).log if is_table(stats.target.path) else None
    return log if log and log.id == stats.log.id else None


def remove_data(engine: Engine, stats: FileStats, paths: list[str]) -> None:
    """It spares a file that a commit has named since the plan, and goes on record as Delta's own VACUUM does."""
    target, files = stats.target, LogFiles(stats.target.path)
    if not (seen := log_now(engine, stats)):
        return
    # Most of the work is done before ingest has to wait.
    named = set(files.files_named_after(stats.log.version, seen.version))
    second_reader.refuse_removal(seen, set(paths) - named, stats.kept.oldest)
    with without_ingest(engine, target):
        if not (now := log_now(engine, stats)):
            return
        named.update(files.files_named_after(seen.version, now.version))
        doomed = [path for path in paths if path not in named]
        _record(now, "VACUUM START", {}, numFilesToDelete=len(doomed))
    remove_files([target.path / path for path in doomed])
    # The work is done, even if a long run has taken the table since.
    with contextlib.suppress(Busy), without_ingest(engine, target):
        if now := log_now(engine, stats):
            _record(now, "VACUUM END", {"status": "COMPLETED"}, numDeletedFiles=len(doomed))


def _record(log: DeltaLog, operation: str, parameters: dict[str, str], **metrics: int) -> None:
    counts = {name: str(count) for name, count in metrics.items()}
    info = {"operation": operation, "operationParameters": parameters, "operationMetrics": counts}
    commits.commit(log, info, [], is_blind=True)


def trim_log(engine: Engine, stats: FileStats, start: int, old: list[Location]) -> None:
    """Removes the `old` files, which are all that precede the checkpoint of version `start`."""
    files = stats.log_files
    # Without these the log begins at `start`, and ingest then keeps that checkpoint.
    ends = {files.commit_file(version).name for version in (0, start - 1)}
    first = {path for path in old if ".checkpoint" in path.name or path.name in ends}
    with without_ingest(engine, stats.target):
        if not log_now(engine, stats) or not files.checkpoint_files(start):
            return
        unlink_log_files(list(first))
    with log_lock(engine.project, stats.target.lock):
        if log_now(engine, stats):
            remove_files([path for path in old if path not in first])
