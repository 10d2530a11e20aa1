"""One writer a table at a time."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.project.errors import UsageError
from lakehouse_orchestration.project.loading import Project

log = logging.getLogger(__name__)


def _lock_file(project: Project, name: str) -> Path:
    return project.storage / "_lakehouse" / "locks" / f"{name}.lock"


def is_locked(project: Project, name: str) -> bool:
    path = _lock_file(project, name)
    if not path.with_suffix(".holder").exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


@contextlib.contextmanager
def exclusive(engine: Engine, name: str) -> Iterator[None]:
    """Hold a lock that the operating system frees when its process dies.

    A killed holder's statement may still run in the engine, so its session is ended first.
    """
    path = _lock_file(engine.project, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    lock, holder = FileLock(path), path.with_suffix(".holder")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        log.info("%s: waiting for another run to finish", name)
        lock.acquire()
    try:
        if holder.exists() and holder.read_text() not in ("", engine.session_id):
            engine.end_session(holder.read_text())
        holder.write_text(engine.session_id)
        try:
            yield
        except Exception:
            holder.unlink()
            raise
        # Ctrl-C leaves the note behind as a kill does, since the statement goes on in the engine.
        holder.unlink()
    finally:
        lock.release()


@contextlib.contextmanager
def claimed(project: Project, name: str, refusal: str) -> Iterator[None]:
    """A lock that is not waited for. `is_locked` sees it."""
    path = _lock_file(project, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path).acquire(timeout=2)
    except Timeout:
        raise UsageError(refusal) from None
    with lock:
        path.with_suffix(".holder").touch()
        yield
