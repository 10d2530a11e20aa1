"""Keeps restore points of a table that is over its limits, so that a rewind still reaches across `upkeep.retention`."""

from __future__ import annotations

import time

from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage import restore_points
from lakehouse_orchestration.storage.commits import note_of
from lakehouse_orchestration.storage.delta_log import DeltaLog, is_table
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.progress import SilverProgress
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.upkeep import retention
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.readers import readers_of
from lakehouse_orchestration.upkeep.targets import without_ingest
from lakehouse_orchestration.upkeep.tasks import Task

_HOUR, _DAY = 3600, 86_400
# By layer. Silver's are the restore points, and the others' are the versions that go with those.
Versions = dict[str, set[int]]


def moments(now: float, retention_seconds: int) -> list[int]:
    """Each full hour of the last day, and each midnight in UTC before that."""
    hours = range(int(now) // _HOUR * _HOUR, int(now) - retention_seconds, -_HOUR)
    return [hour for hour in hours if hour > now - _DAY or hour % _DAY == 0]


def _last_step(silver: LogFiles, version: int) -> tuple[int, SilverProgress] | None:
    """The last version up to this one that ends a step, and so names the versions of the other layers."""
    for earlier in range(version, silver.oldest - 1, -1):
        if (note := note_of(silver.info(earlier))) and not (progress := SilverProgress(**note)).restoring:
            return earlier, progress
    return None


def _steps(project: Project, logs: dict[str, LogFiles], *, takes_new: bool) -> Versions:
    """For each moment, the last step before it that every layer still has."""
    silver, wanted = logs["silver"], {layer: set[int]() for layer in logs}
    infos = {version: restore_points.info(silver.table, version) for version in restore_points.versions(silver.table)}
    newest = DeltaLog(silver.table).version

    def has(layer: str, version: int) -> bool:
        is_in_log = logs[layer].oldest <= version and logs[layer].commit_file(version).is_file()
        return is_in_log or restore_points.exists(logs[layer].table, version)

    def is_whole(progress: SilverProgress) -> bool:
        """A repair may have made a layer again."""
        return all(layer in logs and has(layer, side.version) for layer, side in progress.sides.items())

    notes = {version: SilverProgress(**note) for version, info in infos.items() if (note := note_of(info))}
    stored = [(version, progress) for version, progress in notes.items() if is_whole(progress)]
    for moment in moments(time.time(), project.settings.upkeep.retention):
        steps = [step for step in stored if infos[step[0]]["timestamp"] <= moment * 1000]
        if takes_new and silver.time_of(silver.oldest) <= moment:
            step = _last_step(silver, retention.version_at(silver, newest, moment))
            steps += [step] if step and is_whole(step[1]) else []
        for version, progress in steps[-1:]:
            wanted["silver"].add(version)
            for layer, side in progress.sides.items():
                wanted[layer].add(side.version)
    return wanted


def _pinned_versions(project: Project, table: Location) -> set[int]:
    """By training sets, which would else keep every later commit in the log."""
    return {reader.version for reader in readers_of(project, DeltaLog(table)) if not reader.follows}


def restore_point_upkeep(project: Project, stats: FileStats) -> Task | None:
    """For all layers at once, before any of them loses a version that silver's restore points are to name."""
    if not stats.target.table or stats.target.layer == "bronze":
        return None
    layers = TableStore(Engine(project), stats.target.table.name).paths
    paths = {layer: path for layer, path in layers.items() if layer != "bronze" and is_table(path)}
    if f"{stats.target.table.name}_history" in project.tables:
        paths.pop("history", None)
    stored = {layer: set(restore_points.versions(path)) for layer, path in paths.items()}
    if "silver" not in paths or not (stats.kept.is_cut_short or any(stored.values())):
        return None
    logs = {layer: LogFiles(path) for layer, path in paths.items()}
    steps = _steps(project, logs, takes_new=stats.kept.is_cut_short)
    if (wanted := {layer: steps[layer] | _pinned_versions(project, path) for layer, path in paths.items()}) == stored:
        return None

    def run(engine: Engine) -> None:
        # Silver's come last and go first, so that each has its other layers whenever this is killed.
        for layer in sorted(paths, key=lambda layer: layer == "silver"):
            for version in wanted[layer] - stored[layer]:
                restore_points.save(logs[layer], version, with_note=version in steps[layer])
        # Taking the lock finishes a killed rewind, which may be going back to one of these.
        with without_ingest(engine, stats.target):
            for layer in sorted(paths, key=lambda layer: layer != "silver"):
                restore_points.remove(paths[layer], sorted(stored[layer] - wanted[layer]))

    changed = sum(len(wanted[layer] ^ stored[layer]) for layer in paths)
    reason = "a table that is over its limits keeps a version for each hour of a day, and then for each day"
    return Task(stats.target.name, "restore points", reason, changed, 0, run, runs_beside_ingest=True)
