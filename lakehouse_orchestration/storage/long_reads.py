"""Tells upkeep of the reads that are under way, since one may outlast the versions that a busy table keeps."""

import contextlib
import time
import uuid
from collections.abc import Iterator

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.storage.files import entries
from lakehouse_orchestration.storage.locks import claimed, is_locked
from lakehouse_orchestration.storage.project import Project

_FOLDER = "reads"
# A lock's file is made a moment before it is held, and a read may have opened its tables just before that.
_MARGIN_SECONDS = 60


@contextlib.contextmanager
def long_read(project: Project) -> Iterator[None]:
    """By a lock, which a kill frees. Someone who may only read the storage reads without one."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, LakehouseError):
            held.enter_context(claimed(project, f"{_FOLDER}/{round(time.time())}-{uuid.uuid4().hex}"))
        yield


def oldest_start(project: Project) -> float | None:
    """Of the reads that are under way. It also removes the files of those that have ended."""
    starts = []
    for file in entries(project.state / "locks" / _FOLDER):
        name = file.name.partition(".")[0]
        start = int(name.partition("-")[0]) - _MARGIN_SECONDS
        if is_locked(project, f"{_FOLDER}/{name}"):
            starts.append(start)
        elif start < time.time() - 2 * _MARGIN_SECONDS:
            file.unlink(missing_ok=True)
    return min(starts, default=None)
