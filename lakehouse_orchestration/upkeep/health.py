"""The state of a Delta table's files and log. Needs no JVM."""

from __future__ import annotations

import statistics
from functools import cached_property

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.layout import Layout
from lakehouse_orchestration.config.units import size_text
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import sizes_and_times
from lakehouse_orchestration.storage.log_files import DataFile, LogFiles, summary, unreadable
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import properties
from lakehouse_orchestration.upkeep import retention
from lakehouse_orchestration.upkeep.targets import Target
from lakehouse_orchestration.writers.compaction import by_partition

MAX_DELETED_SHARE = 0.2
# An hour of sensor runs leaves fewer.
MAX_SMALL_FILES = 1000
MAX_LOG_BYTES = 1 << 30
CHECKS = {
    "small_files": f"No layer has over {MAX_SMALL_FILES:,} files that compaction would merge.",
    "deleted_rows": f"No layer's files hold over {MAX_DELETED_SHARE:.0%} of deleted rows.",
    "delta_log": "Each layer's log is whole, and under 1 GB.",
}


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
