"""The upkeep of a stream's tables, on a thread of its own so that no batch waits for it."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from lakehouse_orchestration.governance import audit
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher
from lakehouse_orchestration.upkeep import maintenance

log = logging.getLogger(__name__)
_INTERVAL_SECONDS = 300


def keep_up(project: Project, names: list[str] | None, stopping: threading.Event) -> None:
    """With no `names`, of every table. What fails is tried again the next time."""
    watcher = ProjectWatcher(project)
    while not stopping.wait(_INTERVAL_SECONDS):
        with _logging_failure(project), contextlib.closing(Engine(watcher.current())) as engine:
            engine.via = "stream"
            for table in (table for table in engine.project.tables.values() if table.name in (names or [table.name])):
                with _logging_failure(project):
                    maintenance.beside_stream(engine, table)
            audit.collect(engine.project)


@contextlib.contextmanager
def _logging_failure(project: Project) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Else the thread would end, and the disk would fill.
        log.warning("Upkeep failed, and is tried again in a few minutes: %s", project.redact(str(error)))
