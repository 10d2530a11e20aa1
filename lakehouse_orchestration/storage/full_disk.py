"""Says which disk is full. Python, Arrow, delta-rs, SQLite and Spark each report that without a path, if at all."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from lakehouse_orchestration.storage.project import Project

_NO_ROOM = re.compile("No space left on device|Dis[ck] quota exceeded|database or disk is full")
_LEAST_FREE_BYTES = 1 << 20


def _free_bytes(folder: Path) -> int:
    disk = os.statvfs(next(path for path in (folder, *folder.parents) if path.exists()))
    return 0 if disk.f_files and not disk.f_favail else disk.f_bavail * disk.f_frsize


def full_disk_message(problem: str, project: Project) -> str | None:
    """For a failure with the text `problem`. A write that failed may have given its room back since."""
    # Not `gettempdir`, which fails if it can write nowhere.
    others = (os.environ.get("DAGSTER_HOME"), tempfile.tempdir or os.environ.get("TMPDIR", "/tmp"))
    places = [project.storage, project.runtime, project.log_backup, *map(Path, filter(None, others))]
    folders = [place for place in places if isinstance(place, Path)]
    if _NO_ROOM.search(problem):
        # A quota does not show in the free space.
        folders = [folder for folder in folders if f"{folder}/" in problem] or folders
    elif min(map(_free_bytes, folders)) >= _LEAST_FREE_BYTES:
        return None
    return f"The disk that holds {min(folders, key=_free_bytes)} is full. Nothing is lost."
