"""A copy of each Delta log in a second place. Needs no JVM."""

from __future__ import annotations

from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.commits import copy_path
from lakehouse_orchestration.storage.files import copy_file, entries, remove_files, remove_tree, write_atomically
from lakehouse_orchestration.storage.locks import log_lock
from lakehouse_orchestration.storage.log_files import LogFiles, summary, unreadable
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.removing import log_now
from lakehouse_orchestration.upkeep.targets import Target
from lakehouse_orchestration.upkeep.tasks import Task

ACTION = "back up log"
# A backup compares only so many of the newest commits, since a log may have millions. `repair` compares them all.
_COMPARED_COMMITS = 10_000
_COPIED = ("json", "checkpoint", "sidecar")


def copy_of(project: Project, target: Target) -> LogFiles:
    return LogFiles(project.backup_of(target.name))


def copied_id(copy: LogFiles) -> str | None:
    file = copy.table / "table_id"
    return file.read_text() if file.exists() else None


def discard(project: Project, target: Target) -> None:
    with log_lock(project, target.lock):
        remove_tree(copy_of(project, target).table)


def differences(own: LogFiles, copy: LogFiles, since: int = 0) -> dict[str, str]:
    """What only a copy can show: a lost newest commit, and one that was cut at the end of a line."""
    found, first = {}, max(since, own.oldest)
    for version in (each for each in copy.commits if each >= first):
        file = own.commit_file(version)
        if not file.is_file():
            found[file.name] = f"the commit of version {version} is missing"
        elif file.stat().st_size != copy.commit_file(version).stat().st_size:
            found[file.name] = f"the commit of version {version} is damaged"
    return found


def backup(project: Project, stats: FileStats) -> Task | None:
    """A damaged log is never copied over a sound one. An erasure waits for the copy, by the lock of upkeep."""
    own, copy = stats.log_files, copy_of(project, stats.target)
    is_same_table = copied_id(copy) == stats.log.id
    copied = copy.names if is_same_table else {}
    damage = own.damage(since=max((version for version, _ in copied.values()), default=0))
    if damage := damage | (differences(own, copy, stats.log.version - _COMPARED_COMMITS) if is_same_table else {}):
        raise unreadable(stats.target.path, summary(damage))
    # The listing may have gaps after the version that was opened before it.
    whole = (name for name, (version, kind) in own.names.items() if kind in _COPIED and version <= stats.log.version)
    new, oldest = [name for name in whole if name not in copied], own.oldest
    # A copied checkpoint names its sidecars, which then count as copied too.
    new.sort(key=lambda name: own.names[name][1] != "sidecar")
    trimmed = [
        name
        for name, (version, kind) in copied.items()
        if name not in own.names and (kind != "json" or version < oldest)
    ]
    if not new and not trimmed:
        return None

    def run(engine: Engine) -> None:
        with log_lock(project, stats.target.lock):
            if not log_now(engine, stats):
                return
            if not is_same_table:
                remove_tree(copy.table)
                write_atomically(copy.table / "table_id", stats.log.id)
            _copy(own, copy, new)
            remove_files([copy.folder / name for name in trimmed])

    is_beside, reason = stats.target.table is not None, f"the copy lacks version {stats.log.version}"
    return Task(stats.target.name, ACTION, reason, len(new), own.size_of(new), run, runs_beside_ingest=is_beside)


def _copy(own: LogFiles, copy: LogFiles, names: list[str]) -> None:
    for name in names:
        try:
            copy_file(own.folder / name, copy.folder / name)
        except FileNotFoundError:
            # Ingest goes on, and removes the checkpoints that it has replaced.
            if own.names[name][1] != "checkpoint":
                raise unreadable(own.table, f"the commit of version {own.names[name][0]} is missing") from None
    kept = {each.name for each in entries(copy.table / "_progress")} - {copy_path(own.table).name}
    for file in (each for each in entries(own.table / "_progress", "*.json") if each.name not in kept):
        copy_file(file, copy.table / "_progress" / file.name)
