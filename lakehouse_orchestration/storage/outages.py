"""Lets Dagster's definitions load while an object store is down, by local copies of the few files that they need."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.object_path import Location

log = logging.getLogger(__name__)

# Inside `tolerating_outage`: the failures so far.
_failures: ContextVar[list[Unavailable] | None] = ContextVar("failures", default=None)


@contextlib.contextmanager
def tolerating_outage() -> Iterator[None]:
    """Only for describing the project. Whatever changes a table must go by the storage itself."""
    token = _failures.set([])
    try:
        yield
    finally:
        _failures.reset(token)


def remembered(path: Location, runtime: Path) -> bytes | None:
    """The file's content, or None if there is none."""
    copy, failures, content = runtime / "remembered" / f"{path.parent.name}.{path.name}", _failures.get(), None
    kept = copy.read_bytes() if copy.exists() else None
    try:
        with contextlib.suppress(FileNotFoundError):
            content = kept if failures else path.read_bytes()
    except Unavailable as error:
        if failures is None:
            raise
        log.warning("%s Using what this machine last read from there.", error)
        failures.append(error)
        return kept
    if content != kept and not isinstance(path, Path):
        with contextlib.suppress(OSError):
            write_atomically(copy, content or b"")
    return content
