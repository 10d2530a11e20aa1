"""Which versions of a table upkeep keeps: those within `upkeep.retention`, unless they are over the table's limits."""

from __future__ import annotations

import bisect
import time
from dataclasses import dataclass

from lakehouse_orchestration.storage import long_reads
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_files import LogFiles, paths_named_in
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import version_limits
from lakehouse_orchestration.upkeep.targets import Target
from lakehouse_orchestration.writers import choice


@dataclass(frozen=True)
class KeptVersions:
    """From `oldest` to the newest, with the `files` that these and their changes need."""

    oldest: int
    files: set[str]
    is_cut_short: bool


def version_at(log_files: LogFiles, newest: int, moment: float) -> int:
    """The one that was the newest then, or the oldest. Where the commits' times are out of order, it may be earlier."""
    readable = range(log_files.oldest, newest + 1)
    return readable[max(0, bisect.bisect_right(readable, moment, key=log_files.time_of) - 1)]


def version_limit(project: Project, target: Target, log: DeltaLog) -> int | None:
    """Only a declared table has one, and only if this process can take it back to a restore point."""
    can_restore = target.table and not choice.unwritten_features(log) and not choice.foreign_log_store(project)
    return project.settings.upkeep.max_versions if can_restore else None


def _oldest_in_use(project: Project, log: DeltaLog, log_files: LogFiles) -> int:
    recently = time.time() - version_limits.ALWAYS_KEPT_SECONDS
    return version_at(log_files, log.version, min(recently, long_reads.oldest_start(project) or recently))


def oldest_by_count(project: Project, target: Target, log: DeltaLog, log_files: LogFiles) -> int:
    """The limit on the number of versions lets those before it go."""
    limit = version_limit(project, target, log)
    if limit is None or log.version - log_files.oldest <= limit:
        return 0
    return min(log.version - limit, _oldest_in_use(project, log, log_files))


def kept_versions(project: Project, target: Target, log: DeltaLog, log_files: LogFiles) -> KeptVersions:
    """It reads only their commits, newest first."""
    by_age = version_at(log_files, log.version, time.time() - project.settings.upkeep.retention)
    by_count, max_bytes = oldest_by_count(project, target, log, log_files), version_limits.max_old_bytes(log)
    in_use = _oldest_in_use(project, log, log_files) if version_limit(project, target, log) else -1
    oldest, files, old_bytes = log.version, set[str](), 0
    for actions in log_files.actions_of(range(log.version, max(by_age, by_count), -1)):
        old_bytes += version_limits.bytes_left_behind(actions)
        if old_bytes > max_bytes and oldest <= in_use:
            break
        files.update(paths_named_in(log.path, actions))
        oldest -= 1
    files.update(path for file in log_files.files_at(oldest) for path in file.paths)
    return KeptVersions(oldest, files, is_cut_short=oldest > by_age)
