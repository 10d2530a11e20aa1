"""Silver's Delta versions, with what each had applied. Needs no JVM."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.storage import restore_points
from lakehouse_orchestration.storage.commits import note_of
from lakehouse_orchestration.storage.log_actions import Action
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location, ObjectPath
from lakehouse_orchestration.tables.progress import SilverProgress
from lakehouse_orchestration.tables.store import TableStore

_COUNTS = {"inserted": "numTargetRowsInserted", "updated": "numTargetRowsUpdated", "deleted": "numTargetRowsDeleted"}


class Version(BaseModel):
    """`offsets` are the last applied. Upkeep's commits have none, and change no row."""

    version: int
    at: datetime.datetime
    operation: str
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    offsets: dict[str, int] = {}
    run: str | None = None


def _files(store: TableStore) -> LogFiles:
    if not store.has("silver"):
        raise UsageError(f"{store.name} has not been synced yet. Run `lakehouse sync {store.name}`.")
    return LogFiles(store["silver"].path)


def versions_of(store: TableStore) -> Iterator[Version]:
    """Newest first. The restore points come after the versions that the log has."""
    files = _files(store)
    yield from _in_log(files)
    for number, info in reversed(rewindable_points(files.table).items()):
        note, at = note_of(info) or {}, datetime.datetime.fromtimestamp(info["timestamp"] / 1000, datetime.UTC)
        if number < files.oldest:
            yield Version(version=number, at=at, operation="RESTORE POINT", offsets=note["offsets"], run=note["run"])


def rewindable_points(silver: Location) -> dict[int, Action]:
    """By version, what the log said of each. One that only a training set has pinned has no note."""
    infos = {version: restore_points.info(silver, version) for version in restore_points.versions(silver)}
    return {version: info for version, info in infos.items() if note_of(info)}


def _in_log(files: LogFiles) -> Iterator[Version]:
    for number in (each for each in reversed(files.commits) if each >= files.oldest):
        info = files.info(number)
        metrics, note = info.get("operationMetrics", {}), note_of(info) or {}
        counts = {name: metrics.get(key, 0) for name, key in _COUNTS.items()}
        if info.get("operation") == "WRITE":
            counts["inserted"] = metrics.get("numOutputRows", 0)
        is_note = info.get("operation") == "WRITE" and not files.changes_rows(number - 1, number)
        # An object's time cannot be set, so a commit that was restored has the time of its repair.
        at = (
            info["timestamp"] / 1000
            if isinstance(files.table, ObjectPath) and "timestamp" in info
            else files.time_of(number)
        )
        yield Version(
            version=number,
            at=datetime.datetime.fromtimestamp(at, datetime.UTC),
            operation="PROGRESS" if is_note else info.get("operation", ""),
            offsets=note.get("offsets", {}),
            run=note.get("run"),
            **counts,
        )


def version_at(store: TableStore, moment: str) -> int:
    """`moment` is a version or a time, in UTC unless it says otherwise."""
    files, newest = _files(store), store["silver"].log.version
    points = [number for number in rewindable_points(files.table) if number < files.oldest]
    earlier = f", and {counted(len(points), 'restore point')} before those" if points else ""
    listing = f"`lakehouse versions {store.name}`"
    span = f"silver.{store.name} has the versions {files.oldest} to {newest}{earlier}; see {listing}"
    if re.fullmatch(r"\d+", moment, re.ASCII):
        if not files.oldest <= int(moment) <= newest and int(moment) not in points:
            raise UsageError(f"No version {moment}: {span}.")
        return int(moment)
    try:
        time = datetime.datetime.fromisoformat(moment.strip())
    except ValueError:
        raise UsageError(f"'{moment}' is neither a version nor a time such as 2026-03-01T12:00:00Z.") from None
    time = time if time.tzinfo else time.replace(tzinfo=datetime.UTC)
    # A time that is copied from `versions` has no fraction of a second, and means that version.
    found = (
        each for each in versions_of(store) if (each.at if time.microsecond else each.at.replace(microsecond=0)) <= time
    )
    if version := next(found, None):
        return version.version
    raise UsageError(f"No version is as old as {moment}: {span}.")


def progress_at(store: TableStore, version: int) -> SilverProgress:
    files = _files(store)
    if info := rewindable_points(files.table).get(version):
        return SilverProgress.model_validate(note_of(info))
    for number in range(version, files.oldest - 1, -1):
        if (note := note_of(files.info(number))) is not None:
            return SilverProgress.model_validate(note)
    if files.oldest:
        raise UsageError(f"The log no longer says what version {version} had applied. Choose a later one.")
    return SilverProgress()
