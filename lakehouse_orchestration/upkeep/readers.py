"""Who still needs a table's older versions. Needs no JVM."""

from __future__ import annotations

from dataclasses import dataclass

from lakehouse_orchestration.gold.checkpoints import checkpoints_folder, micro_batches
from lakehouse_orchestration.gold.outputs import all_outputs
from lakehouse_orchestration.gold.readings import Readings
from lakehouse_orchestration.gold.training_sets import pinned, training_sets
from lakehouse_orchestration.gold.windows import window_names
from lakehouse_orchestration.serving.publisher import Publisher
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage import restore_points
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import entries
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project


@dataclass(frozen=True)
class Reader:
    """One that `follows` needs every change after its version; another needs just that version."""

    who: str
    version: int
    follows: bool


def _checkpoints(project: Project) -> list[Location]:
    # Windows that are no longer declared read nothing.
    own = [
        folder
        for folder in entries(checkpoints_folder(project))
        if not folder.name.startswith("gold.") or folder.name.removeprefix("gold.") in window_names(project)
    ]
    return [*own, *map(project.place, project.settings.upkeep.checkpoints)]


def readers_of(project: Project, log: DeltaLog) -> list[Reader]:
    found = [
        Reader(f"the training set {recipe.name}", recipe.features_version, follows=False)
        for recipe in training_sets(project).values()
        if (then := pinned(project, recipe)) and then.path == log.path
    ]
    for model, reading in Readings(project).all().items() if project.has_models else ():
        found += [Reader(f"gold.{model}", seen.version, True) for seen in reading.tables.values() if seen.id == log.id]
    for each in all_outputs(Engine(project)) if entries(project.state / "published") else ():
        if isinstance(each, Publisher) and (reached := each.copied()) and reached.table_id == log.id:
            found.append(Reader(f"the publisher to {each.publish.topic}", reached.version, True))
    for checkpoint in _checkpoints(project):
        for batch in micro_batches(checkpoint)[-1:]:
            if log.id in batch.offsets:
                found.append(Reader(f"the stream {checkpoint.name}", max(0, batch.read_of(log)), True))
    return found


def behind(project: Project, log: DeltaLog) -> list[Reader]:
    """Those that would miss something if only the newest version and the restore points were kept."""
    files = LogFiles(log.path)
    in_log = (reader for reader in readers_of(project, log) if files.oldest <= reader.version < log.version)
    return [reader for reader in in_log if reader.follows or not restore_points.exists(log.path, reader.version)]
