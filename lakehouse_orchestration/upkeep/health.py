"""The state of a Delta table's files and log. Needs no JVM."""

from __future__ import annotations

import re
import statistics
from collections.abc import Container
from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.layout import Layout
from lakehouse_orchestration.config.units import size_text
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.storage import restore_points
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import sizes_and_times
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.log_files import LogFiles, summary, unreadable
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import properties, version_limits
from lakehouse_orchestration.upkeep import retention
from lakehouse_orchestration.upkeep.targets import Target
from lakehouse_orchestration.writers.compaction import by_partition

_DATA_FILE = re.compile(r"[^._].*\.parquet|deletion_vector_.*\.bin")
_WELL_OVER = 1.2
MAX_DELETED_SHARE = 0.2
# An hour of sensor runs leaves fewer.
MAX_SMALL_FILES = 1000
MAX_LOG_BYTES = 1 << 30
CHECKS = {
    "small_files": f"No layer has over {MAX_SMALL_FILES:,} files that compaction would merge.",
    "deleted_rows": f"No layer's files hold over {MAX_DELETED_SHARE:.0%} of deleted rows.",
    "delta_log": "Each layer's log is whole, and under 1 GB.",
}


class StoredFile(NamedTuple):
    size: int
    written_at: float


class FileStats:
    """A table as it stands."""

    def __init__(self, project: Project, target: Target) -> None:
        self.target, self.log, self.log_files = target, DeltaLog(target.path), LogFiles(target.path)
        self._project = project
        self.layout = target.table.layout if target.table and target.layer == "silver" else Layout()
        self.file_size = self.layout.file_size or project.settings.upkeep.file_size
        # Older files are opened by backups, which read each once.
        if damage := self.log_files.damage(since=max(self.log_files.checkpoints, default=0)):
            raise unreadable(target.path, summary(damage))

    @property
    def files(self) -> list[DataFile]:
        return self.log.files

    @cached_property
    def small(self) -> list[DataFile]:
        """Not those that were cut short on purpose, to keep a MERGE cheap."""
        table, layer = self.target.table, self.target.layer
        cut_at = properties.rows_a_file(table, layer, self.log) if table and layer else 0
        return [each for each in self.files if each.size < self.file_size / 2 and not 0 < cut_at <= 2 * each.rows]

    @cached_property
    def kept(self) -> retention.KeptVersions:
        return retention.kept_versions(self._project, self.target, self.log, self.log_files)

    def stored_files(self, apart_from: Container[str] = ()) -> dict[str, StoredFile]:
        """By their path in the table. In a converted folder, a file that Delta never knew is someone else's."""
        known = self._ever_named() if self.target.schema == catalog.CONVERTED else None

        def is_data(name: str) -> bool:
            return bool(_DATA_FILE.fullmatch(name.rpartition("/")[2])) if known is None else name in known

        listed = sizes_and_times(self.target.path, ["_delta_log", "_damaged_log"])
        return {name: StoredFile(size, at) for name, size, at in listed if name not in apart_from and is_data(name)}

    def _ever_named(self) -> set[str]:
        oldest = self.log_files.oldest
        first = (path for file in self.log_files.files_at(oldest) for path in file.paths)
        return {*first, *self.log_files.files_named_after(oldest, self.log.version)}

    @cached_property
    def is_over_limits(self) -> bool:
        """By enough to be worth reading its commits. This only lists its files, since it is asked every few minutes."""
        project, log_files = self._project, self.log_files
        if retention.version_limit(project, self.target, self.log) is None:
            return False
        if log_files.start_of(retention.oldest_by_count(project, self.target, self.log, log_files)) > log_files.oldest:
            return True
        in_use = restore_points.needed_files(self.target.path).union(*(file.paths for file in self.files))
        old_bytes = sum(file.size for file in self.stored_files(in_use).values())
        return old_bytes > _WELL_OVER * version_limits.max_old_bytes(self.log)

    @property
    def deleted_share(self) -> float:
        return sum(file.deleted_rows for file in self.files) / max(1, sum(file.rows for file in self.files))


class Health(BaseModel):
    files: int = 0
    bytes: int = 0
    # With its old versions, its change files and its log.
    disk_bytes: int = 0
    median_file_bytes: int = 0
    small_files: int = 0
    deleted_share: float = 0.0
    log_files: int = 0
    log_bytes: int = 0
    problem: str | None = None

    @property
    def numbers(self) -> dict[str, int | float]:
        return self.model_dump(exclude={"problem"})


def health_of(project: Project, target: Target) -> Health:
    try:
        stats = FileStats(project, target)
    except LakehouseError as error:
        return Health(problem=str(error))
    sizes = [file.size for file in stats.files]
    return Health(
        files=len(sizes),
        bytes=sum(sizes),
        disk_bytes=sum(size for _, size, _ in sizes_and_times(target.path)),
        median_file_bytes=round(statistics.median(sizes or [0])),
        # A file that is alone in its partition has none to be merged with.
        small_files=sum(len(group) for group in by_partition(stats.small).values() if len(group) > 1),
        deleted_share=round(stats.deleted_share, 4),
        log_files=len(stats.log_files.names),
        log_bytes=stats.log_files.size_of(stats.log_files.names),
    )


def checks_of(found: dict[str, Health], table: str) -> list[CheckResult]:
    """`found` has the layers of one table."""
    mend = f"Run `lakehouse maintain {table}`."

    def worst(check: str, measure: str, limit: float, told: str, mend: str = mend) -> CheckResult:
        name = max(found, key=lambda name: found[name].numbers[measure])
        value = found[name].numbers[measure]
        message = f"{name} has {told.format(value, size_text(value))}." + (f" {mend}" if value > limit else "")
        return CheckResult(name=check, passed=value <= limit, message=message, numbers={measure: value})

    shorten = "If it stays so large, lower upkeep.max_versions or raise ingest.batch_interval_ms."
    log = worst("delta_log", "log_bytes", MAX_LOG_BYTES, "a log of {1}", f"{mend} {shorten}")
    if problems := [health.problem for health in found.values() if health.problem]:
        log = CheckResult(name="delta_log", passed=False, is_error=True, message=" ".join(problems))
    return [
        worst("small_files", "small_files", MAX_SMALL_FILES, "{0:,} small files"),
        worst("deleted_rows", "deleted_share", MAX_DELETED_SHARE, "{0:.1%} of deleted rows in its files"),
        log,
    ]
