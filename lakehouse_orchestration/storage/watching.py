"""Keeps a long-lived process on the project's files as they are now."""

from __future__ import annotations

import contextlib
import threading
import time
from dataclasses import replace
from pathlib import Path

from lakehouse_orchestration.storage.project import SETTINGS_FILE, Project, load_project

_SECONDS_A_FILE = 0.01


def mirror_stamp(project: Project, mirror: str) -> Path:
    """It changes with the mirror's tables, which are in the storage, where looking is slow."""
    return project.runtime / "mirrors" / mirror


def files_stamp(project: Project, *more_patterns: str) -> list[tuple[str, int, int]]:
    stamp, mirrors = [], str(mirror_stamp(project, "[a-z]*").relative_to(project.root))
    patterns = (SETTINGS_FILE, "tables/*", mirrors, *more_patterns)
    for path in sorted(path for pattern in patterns for path in project.root.glob(pattern)):
        with contextlib.suppress(FileNotFoundError):
            found = path.stat()
            stamp.append((str(path), found.st_mtime_ns, found.st_size))
    return stamp


class ProjectWatcher:
    def __init__(self, project: Project) -> None:
        self._project, self._stamp = project, files_stamp(project)
        self._lock, self._next_look = threading.Lock(), 0.0

    def current(self) -> Project:
        """Raises UsageError while a file is wrong."""
        with self._lock:
            if (stamp := files_stamp(self._project)) != self._stamp:
                loaded = load_project(self._project.root, self._project.environment)
                # A component may have set names, and the definitions that use this watcher keep theirs.
                settings = loaded.settings.model_copy(update={"dagster": self._project.settings.dagster})
                self._project, self._stamp = replace(loaded, settings=settings), stamp
            return self._project

    def recent(self) -> Project:
        """As `current`, for a loop that asks many times a second. The more files there are, the less often it looks."""
        if time.monotonic() >= self._next_look:
            self.current()
            self._next_look = time.monotonic() + _SECONDS_A_FILE * len(self._stamp)
        return self._project

    @property
    def changed_at(self) -> float:
        return max(modified for _, modified, _ in self._stamp) / 1e9
