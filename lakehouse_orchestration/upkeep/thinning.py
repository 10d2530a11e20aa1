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


def _wanted(project: Project, paths: dict[str, Location], *, takes_new: bool) -> Versions:
    silver, wanted = LogFiles(paths["silver"]), {layer: set[int]() for layer in paths}
    infos = {version: restore_points.info(silver.table, version) for version in restore_points.versions(silver.table)}
    newest = DeltaLog(silver.table).version

    def has_sides(progress: SilverProgress) -> bool:
        return all(
            layer in paths and (restore_points.exists(paths[layer], side.version) or is_in_log(layer, side.version))
            for layer, side in progress.sides.items()
        )

    def is_in_log(layer: str, version: int) -> bool:
        return logs[layer].oldest <= version and logs[layer].commit_file(version).is_file()

    logs = {layer: LogFiles(path) for layer, path in paths.items()}
    for moment in moments(time.time(), project.settings.upkeep.retention):
        steps = [
            (version, SilverProgress(**note_of(info) or {}))
            for version, info in infos.items()
            if info["timestamp"] <= moment * 1000
        ][-1:]
        if takes_new and silver.time_of(silver.oldest) <= moment:
            step = _last_step(silver, retention.version_at(silver, newest, moment))
            steps += [step] if step and has_sides(step[1]) else []
        for version, progress in steps[-1:]:
            wanted["silver"].add(version)
            for layer in progress.sides.keys() & paths.keys():
                wanted[layer].add(progress.sides[layer].version)
    return wanted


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
    if (wanted := _wanted(project, paths, takes_new=stats.kept.is_cut_short)) == stored:
        return None

    def run(_: Engine) -> None:
        # Silver's come last and go first, so that each has its other layers whenever this is killed.
        for layer, path in sorted(paths.items(), key=lambda pair: pair[0] == "silver"):
            log_files = LogFiles(path)
            for version in wanted[layer] - stored[layer]:
                restore_points.save(log_files, version)
        for layer, path in sorted(paths.items(), key=lambda pair: pair[0] != "silver"):
            restore_points.remove(path, sorted(stored[layer] - wanted[layer]))

    changed = sum(len(wanted[layer] ^ stored[layer]) for layer in paths)
    reason = "a table that is over its limits keeps a version for each hour of a day, and then for each day"
    return Task(stats.target.name, "restore points", reason, changed, 0, run, runs_beside_ingest=True)
