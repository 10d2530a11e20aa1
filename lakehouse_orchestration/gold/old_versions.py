"""Reads the version that a training set has pinned, from the table's log or else from its restore point."""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING

from lakehouse_orchestration.spark.frames import read_table
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage import restore_points
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import remove_tree
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def open_if_kept(table: Location, version: int) -> DeltaLog | None:
    files = LogFiles(table)
    is_kept = restore_points.exists(table, version) or files.oldest <= version <= max(files.commits, default=-1)
    return restore_points.open_version(table, version) if is_kept else None


def _clone_folder(project: Project, training_set: str) -> Location:
    """Where an erasure removes what is staged for that table."""
    return project.state / "staging" / f"training.{training_set}"


def remove_clone(project: Project, training_set: str) -> None:
    remove_tree(_clone_folder(project, training_set))


def rows_of(engine: Engine, log: DeltaLog, training_set: str) -> DataFrame:
    if not restore_points.exists(log.path, log.version):
        return read_table(engine.spark, log.path, log.version)
    remove_clone(engine.project, training_set)
    # A new name each time, since Spark keeps what it has read of a log.
    clone = _clone_folder(engine.project, training_set) / uuid.uuid4().hex
    restore_points.write_shallow_clone(log, clone)
    return read_table(engine.spark, clone)
