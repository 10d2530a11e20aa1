"""Windows that are always on: the triggered run, from the same checkpoint, whenever silver has changed."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable

from lakehouse_orchestration.gold.windows import Windowed, windows_of
from lakehouse_orchestration.operations.check_tables import check_before_gold
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

log = logging.getLogger(__name__)

_POLL_SECONDS, _RETRY_SECONDS = 0.5, 15.0


def follow_windows(
    project: Project,
    names: list[str] | None,
    stopping: threading.Event,
    report: Callable[[Windowed], None],
    report_failure: Callable[[Windowed], None] = lambda _: None,
) -> None:
    watcher, told = ProjectWatcher(project), set[str]()
    with contextlib.closing(Engine(project)) as engine:
        engine.via, problems = "stream", set[str]()
        while not stopping.wait(_RETRY_SECONDS if problems else _POLL_SECONDS):
            problems = set()
            # The followers of bronze and silver report a wrong file.
            with contextlib.suppress(Exception):
                engine.project = watcher.recent()
            for windowed in windows_of(
                engine, [table for table in engine.project.tables.values() if not names or table.name in names]
            ):
                try:
                    if not stopping.is_set() and windowed.is_due() and not windowed.hold():
                        check_before_gold(engine, windowed.table)
                        windowed.catch_up()
                        report(windowed)
                except Exception as error:  # One window's failure leaves the others running.
                    problems.add(engine.project.redact(str(error)))
                    report_failure(windowed)
                    engine.close()
            for problem in problems - told:
                log.error("%s", problem)
            told = problems
