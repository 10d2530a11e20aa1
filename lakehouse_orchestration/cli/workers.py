"""Syncs tables side by side, since a small batch and its Dagster run keep only one core busy.

In processes: two Dagster runs on threads of one process can deadlock while they set up logging.
"""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import TYPE_CHECKING

from lakehouse_orchestration.cli.context import start_quickly
from lakehouse_orchestration.cli.printing import ToStandardError

if TYPE_CHECKING:
    from lakehouse_orchestration.config.table import Table
    from lakehouse_orchestration.orchestration.outcome import Ran
    from lakehouse_orchestration.storage.project import Project

_log = logging.getLogger("lakehouse_orchestration")


def synced(project: Project, tables: list[Table]) -> Iterator[Ran]:
    count = min(project.settings.spark.tables_at_once, len(tables))
    if count < 2:
        yield from (_sync(project, table) for table in tables)
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), start_worker, (_log.level,))
    try:
        yield from pool.map(_sync, [project] * len(tables), tables)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _sync(project: Project, table: Table) -> Ran:
    """Ingest begins while Dagster is imported and its run is set up, which takes seconds."""
    from lakehouse_orchestration.ingest.begun_sync import BegunSync

    begun = None if "dagster" in sys.modules else BegunSync(project, table)
    from lakehouse_orchestration.orchestration import runs

    return runs.sync_table(project, table, begun)


def start_worker(level: int) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    start_quickly()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _log.setLevel(level)
    _log.addHandler(ToStandardError())
    _log.propagate = False
    threading.Thread(target=end_with_parent, daemon=True).start()
