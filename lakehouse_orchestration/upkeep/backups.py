"""A copy of each Delta log in a second place. Needs no JVM."""

from __future__ import annotations

from lakehouse_orchestration.storage.commits import copy_path
from lakehouse_orchestration.storage.delta_log import unreadable
from lakehouse_orchestration.storage.files import copy_file, entries, remove_tree, write_atomically
from lakehouse_orchestration.storage.log_files import LogFiles, summary
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.targets import Target
from lakehouse_orchestration.upkeep.tasks import Task


def copy_of(project: Project, target: Target) -> LogFiles:
    return LogFiles(project.backup_of(target.name))


def copied_id(copy: LogFiles) -> str | None:
    file = copy.table / "table_id"
    return file.read_text() if file.exists() else None


def discard(project: Project, target: Target) -> None:
    remove_tree(copy_of(project, target).table)


def differences(own: LogFiles, copy: LogFiles) -> dict[str, str]:
    """What only a copy can show: a lost newest commit, and one that was cut at the end of a line."""
    found = {}
    for version in (each for each in copy.commits if each >= own.oldest):
        file = own.commit_file(version)
        if not file.is_file():
            found[file.name] = f"the commit of version {version} is missing"
        elif file.stat().st_size != copy.commit_file(version).stat().st_size:
            found[file.name] = f"the commit of version {version} is damaged"
    return found


def backup(project: Project, stats: FileStats) -> Task | None:
    """A damaged log is never copied over a sound one."""
    own, copy = stats.log_files, copy_of(project, stats.target)
    is_same_table = copied_id(copy) == stats.log.id
    copied = copy.names if is_same_table else {}
    damage = own.damage(since=max((version for version, _ in copied.values()), default=0))
    if damage := damage | (differences(own, copy) if is_same_table else {}):
        raise unreadable(stats.target.path, summary(damage))
    new = [name for name, (_, kind) in own.names.items() if kind != "crc" and name not in copied]
    trimmed = [name for name, (version, _) in copied.items() if version < own.oldest]
    if not new and not trimmed:
        return None

    def run(_: object) -> None:
        if not is_same_table:
            discard(project, stats.target)
            write_atomically(copy.table / "table_id", stats.log.id)
        for name in new:
            copy_file(own.folder / name, copy.folder / name)
        kept = {each.name for each in entries(copy.table / "_progress")} - {copy_path(own.table).name}
        for file in (each for each in entries(own.table / "_progress", "*.json") if each.name not in kept):
            copy_file(file, copy.table / "_progress" / file.name)
        for name in trimmed:
            (copy.folder / name).unlink()

    size = sum(own.file(name).stat().st_size for name in new)
    return Task(stats.target.name, "back up log", f"the copy lacks version {stats.log.version}", len(new), size, run)
