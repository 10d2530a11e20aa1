"""Single versions of a table that outlive the commits around them.

A Delta log must have no gaps, or readers of its change feed would skip commits without noticing. So such a version is
kept beside the log, as one file in the form of a commit that holds the table's whole state.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from lakehouse_orchestration.storage.delta_log import DeltaLog, for_delta_rs
from lakehouse_orchestration.storage.files import entries, remove_files, write_atomically
from lakehouse_orchestration.storage.log_actions import Action, DataFile, actions_in, as_lines
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location

FOLDER = "_restore_points"


def _file(table: Location, version: int) -> Location:
    return table / FOLDER / f"{version:020}.json"


def versions(table: Location) -> list[int]:
    return [int(file.name[:20]) for file in entries(table / FOLDER, "[0-9]*.json")]


def exists(table: Location, version: int) -> bool:
    return _file(table, version).is_file()


def save(log_files: LogFiles, version: int, *, with_note: bool) -> None:
    """A rewind goes back only to one that has its commit's note."""
    if not exists(log_files.table, version):
        info = (log_files.info(version) if with_note else {}) | {"timestamp": round(log_files.time_of(version) * 1000)}
        state = DeltaLog(log_files.table, version).state()
        write_atomically(_file(log_files.table, version), as_lines([("commitInfo", info), *state]))


def info(table: Location, version: int) -> Action:
    """What the log said of the version's commit."""
    with _file(table, version).open("rb") as file:
        return actions_in(file.readline())[0][1]


def open_version(table: Location, version: int) -> DeltaLog:
    """From its restore point if it has one, and else from the log."""
    with contextlib.suppress(FileNotFoundError):
        return DeltaLog.from_actions(table, version, actions_in(_file(table, version).read_bytes()))
    return DeltaLog(table, version)


def needed_files(table: Location) -> set[str]:
    return {path for version in versions(table) for file in open_version(table, version).files for path in file.paths}


def remove(table: Location, unwanted: list[int]) -> None:
    remove_files([_file(table, version) for version in unwanted])


def write_shallow_clone(log: DeltaLog, folder: Location) -> None:
    """A Delta table that names this version's files where they are, since Spark knows nothing of restore points."""
    table = log.path.as_uri() if isinstance(log.path, Path) else for_delta_rs(log.path)["table_uri"]

    def with_absolute_paths(file: DataFile) -> Action:
        action = file.action | {"path": f"{table}/{file.action['path']}"}
        for vector_path in file.paths[1:]:
            action["deletionVector"] = action["deletionVector"] | {
                "storageType": "p",
                "pathOrInlineDv": f"{table}/{vector_path}",
            }
        return action

    added = [("add", with_absolute_paths(file)) for file in log.files]
    actions = [("protocol", log.protocol), ("metaData", log.metadata), *added]
    write_atomically(LogFiles(folder).commit_file(0), as_lines(actions))
