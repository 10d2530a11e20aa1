"""Finds landing files, and remembers how much of each was read."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from lakehouse_orchestration.storage.files import entries, files_under
from lakehouse_orchestration.storage.object_path import Location, ObjectPath, ObjectStat
from lakehouse_orchestration.storage.project import Project

# What editors, browsers and copy tools name a file while they write it.
_UNFINISHED = (".tmp", ".part", ".crdownload", ".swp", "._copying_")


class FileProgress(BaseModel):
    """`digest` covers the first `records` records, so that a file that only grew can be told from one changed."""

    size: int = -1
    modified: int = 0
    stamp: str = ""
    records: int = 0
    digest: str = ""
    version: int = 0
    complete: bool = False


@dataclass(frozen=True)
class LandingFile:
    """`stamp` changes with every write, even one that keeps the size and the time, as `cp -p` and archives may."""

    name: str
    path: Location
    size: int
    modified: int
    stamp: str


def list_files(project: Project, pattern: str) -> list[LandingFile]:
    """The files that match, by name. A folder stands for all that is below it."""
    found = []
    written = Path(pattern).parts
    for name, path in _in_store(project, pattern) if "://" in pattern else _on_disk(project, pattern):
        # Such as Spark's `_temporary`, whose files come again under their final names.
        is_internal = any(part.startswith(("_", "~$")) and part not in written for part in name.split("/"))
        if not is_internal and not name.lower().endswith(_UNFINISHED) and path.is_file():
            status = path.stat()
            stamp = (status.e_tag or "").strip('"') if isinstance(status, ObjectStat) else str(status.st_ctime_ns)
            found.append(LandingFile(name, path, status.st_size, status.st_mtime_ns, stamp))
    return found


def _on_disk(project: Project, pattern: str) -> Iterator[tuple[str, Location]]:
    pattern = str(Path(pattern).expanduser())
    if (project.root / pattern).is_dir():
        pattern = f"{glob.escape(pattern)}/**/*"
    for name in sorted(glob.glob(pattern, root_dir=project.root, recursive=True)):  # noqa: PTH207
        # A name need not be UTF-8, but bronze's column must.
        yield os.fsencode(os.path.normpath(name)).decode(errors="backslashreplace"), project.root / name


def _in_store(project: Project, pattern: str) -> Iterator[tuple[str, Location]]:
    fixed = re.sub(r"/[^/]*[*?\[].*", "", pattern).rstrip("/")
    top, rest = project.place(fixed), pattern[len(fixed) :].strip("/")
    found = entries(top, rest) if rest else [top] if top.is_file() else list(files_under(top))
    for path in found:
        below = str(path).removeprefix(str(top))
        if "/." not in below and (path.listed if isinstance(path, ObjectPath) and rest else True):
            yield fixed + below, path


def unread_files(files: list[LandingFile], read: Mapping[str, FileProgress]) -> list[LandingFile]:
    def is_read(file: LandingFile) -> bool:
        saved = read.get(file.name, FileProgress())
        return saved.complete and (saved.size, saved.modified, saved.stamp) == (file.size, file.modified, file.stamp)

    return [file for file in files if not is_read(file)]


class RunningDigest:
    def __init__(self) -> None:
        self._hash = hashlib.blake2b(digest_size=12)

    def add(self, record: bytes) -> None:
        self._hash.update(record + b"\n")

    def __str__(self) -> str:
        return self._hash.hexdigest()
