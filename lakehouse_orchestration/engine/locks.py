"""One writer a table at a time."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from lakehouse_orchestration.engine.leases import Lease
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.project.errors import UsageError
from lakehouse_orchestration.project.loading import Project

log = logging.getLogger(__name__)

_PATIENT_SECONDS = 2


class _InFolder:
    """The same as a `Lease`, by a lock that the operating system frees when its process dies."""

    def __init__(self, path: Path) -> None:
        self._lock, self._holder = FileLock(path), path.with_suffix(".holder")

    def is_held(self) -> bool:
        if not self._holder.exists():
            return False
        try:
            with self._lock.acquire(timeout=0):
                return False
        except Timeout:
            return True

    def acquire(self, session: str, *, waits: bool) -> str | None:
        self._holder.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=-1 if waits else _PATIENT_SECONDS)
        except Timeout:
            return None
        left = self._holder.read_text() if self._holder.exists() else ""
        self._holder.write_text(session)
        return left

    def release(self, *, leaves_session: bool) -> None:
        if not leaves_session:
            self._holder.unlink(missing_ok=True)
        self._lock.release()


def _lock(project: Project, name: str) -> _InFolder | Lease:
    path = project.state / "locks" / f"{name}.lock"
    return _InFolder(path) if isinstance(path, Path) else Lease(path)


def is_locked(project: Project, name: str) -> bool:
    return _lock(project, name).is_held()


@contextlib.contextmanager
def exclusive(engine: Engine, name: str) -> Iterator[None]:
    """A killed holder's statement may still run in the engine, so its session is ended first."""
    lock = _lock(engine.project, name)
    waiting = threading.Timer(_PATIENT_SECONDS, log.info, ["%s: waiting for another run to finish", name])
    waiting.start()
    try:
        left = lock.acquire(engine.session_id, waits=True)
    finally:
        waiting.cancel()
    # Ctrl-C leaves the session's name behind as a kill does, since the statement goes on in the engine.
    is_interrupted, engine.is_writer = True, True
    try:
        if left and left != engine.session_id:
            engine.end_session(left)
        yield
        is_interrupted = False
    except Exception:
        is_interrupted = False
        raise
    finally:
        lock.release(leaves_session=is_interrupted)


@contextlib.contextmanager
def claimed(project: Project, name: str, refusal: str | None = None) -> Iterator[None]:
    """For work with no engine. With a `refusal`, the lock is not waited for."""
    lock = _lock(project, name)
    if lock.acquire("", waits=refusal is None) is None:
        raise UsageError(refusal)
    try:
        yield
    finally:
        lock.release(leaves_session=False)
