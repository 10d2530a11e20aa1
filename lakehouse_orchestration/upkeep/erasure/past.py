"""Leaves a table nothing but its newest version: no old file, no change file, no old commit, no old backup."""

from __future__ import annotations

from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage import log_checkpoints, restore_points, second_reader
from lakehouse_orchestration.storage.files import entries, name_in, remove_empty_partitions, remove_files, remove_tree
from lakehouse_orchestration.storage.log_files import SIDECARS, LogFiles, unlink_log_files
from lakehouse_orchestration.upkeep import backups, optimizing, vacuuming
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.targets import Target, tended, without_ingest
from lakehouse_orchestration.writers.store import WritableStore

_LEFTOVERS = ("_delta_log/.*.tmp*", "_delta_log/_commit_*", "_progress/.*", ".*.tmp")


def forget(engine: Engine, target: Target) -> int:
    """Returns the number of files removed."""
    project = engine.project
    with tended(engine, target.table), without_ingest(engine, target):
        stats = FileStats(project, target)
        if any(file.deleted_rows for file in stats.files):
            optimizing.rewrite_on_spark(engine, stats.log, optimizing.purge_statement(target))
            stats = FileStats(project, target)
        live = {path for file in stats.files for path in file.paths}
        dead = stats.stored_files(live)
        second_reader.refuse_removal(stats.log, dead, stats.log.version)
        remove_tree(target.path / restore_points.FOLDER)
        remove_files([target.path / path for path in dead])
        # A partition's folder is named by its value.
        remove_empty_partitions(target.path)
        vacuuming.write_checkpoint(engine, stats.log, forgetting=True)
        files = LogFiles(target.path)
        old = files.before(stats.log.version + 1)
        # Those of checkpoints that were never finished.
        old += [path for path in entries(files.folder / SIDECARS) if name_in(files.folder, path) not in files.names]
        unlink_log_files(old)
        if target.table and target.layer in ("bronze", "silver"):
            # The commits that held the progress are gone, and a rewind to this state needs one.
            store = WritableStore(engine, target.table.name)
            (store.save_landed if target.layer == "bronze" else store.save_progress)()
        # What killed writers and repairs have left.
        remove_tree(target.path / log_checkpoints.DRAFTS)
        remove_files([path for pattern in _LEFTOVERS for path in entries(target.path, pattern)])
        remove_tree(target.path / "_damaged_log")
        remove_tree(project.state / "staging" / target.name)
        backups.discard(project, target)
        optimizing.forget(project, target)
    return len(dead) + len(old)
