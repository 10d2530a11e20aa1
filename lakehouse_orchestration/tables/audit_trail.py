"""Puts who does what on record, before it is done. `governance/audit.py` makes a table of these files.

A file for each action needs no lock and no commit, and is there even if its process is killed.
"""

from __future__ import annotations

import contextlib
import datetime
import getpass
import logging
import os
import socket
import uuid
from collections.abc import Iterator

from pydantic import BaseModel, Field

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.long_reads import long_read
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)
# These read one version of a table without its lock, for as long as they take.
_READING_ACTIONS = ("query", "build", "dbt")


def now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)


def user() -> str:
    with contextlib.suppress(KeyError, OSError):
        return os.environ.get("LAKEHOUSE_USER") or getpass.getuser()
    return "unknown"


class Entry(BaseModel):
    """It holds no value from any row, so that an erasure need not change it."""

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    at: datetime.datetime = Field(default_factory=now)
    ended_at: datetime.datetime | None = None
    who: str = Field(default_factory=user)
    host: str = Field(default_factory=lambda: socket.gethostname())
    via: str
    action: str
    target: str | None = None
    detail: str | None = None
    outcome: str = "unfinished"
    run_id: str | None = None


def pending_folder(project: Project) -> Location:
    return project.state / "audit"


def keep(project: Project, entry: Entry) -> None:
    write_atomically(pending_folder(project) / f"{entry.id}.json", entry.model_dump_json())


def _keep_if_possible(project: Project, entry: Entry) -> None:
    try:
        keep(project, entry)
    except (OSError, LakehouseError) as error:
        log.warning(
            "The audit table lacks the %s of a %s: %s", "end" if entry.ended_at else "start", entry.action, error
        )


@contextlib.contextmanager
def audited(engine: Engine, action: str, target: str | None = None, detail: str | None = None) -> Iterator[Entry]:
    """A write that cannot be put on record does not begin. A query does, for those who may only read the storage."""
    entry = Entry(via=engine.via, action=action, target=target, detail=detail, run_id=engine.run)
    (_keep_if_possible if action == "query" else keep)(engine.project, entry)
    try:
        with long_read(engine.project) if action in _READING_ACTIONS else contextlib.nullcontext():
            yield entry
        entry.outcome = "succeeded" if entry.outcome == "unfinished" else entry.outcome
    except Exception:
        entry.outcome = "failed"
        raise
    finally:
        entry.ended_at = now()
        _keep_if_possible(engine.project, entry)
