"""Syncs tables side by side, or one table beside its Dagster run, since each of these keeps only one core busy.

In processes: two Dagster runs on threads of one process can deadlock while they set up logging.
"""

from __future__ import annotations

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import TYPE_CHECKING

from lakehouse_orchestration.cli.context import engine_of, start_quickly
from lakehouse_orchestration.cli.printing import ToStandardError
from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.orchestration.outcome import BegunSync

if TYPE_CHECKING:
    from lakehouse_orchestration.config.table import Table
    from lakehouse_orchestration.ingest.sync import Synced
    from lakehouse_orchestration.orchestration.outcome import Ran
    from lakehouse_orchestration.storage.project import Project

_log = logging.getLogger("lakehouse_orchestration")
# Once one of these has been used, its threads or connections would not survive a fork.
_NOT_FORKED = {"botocore", "confluent_kafka", "dagster", "deltalake", "pyspark"}


def synced(project: Project, tables: list[Table]) -> Iterator[Ran]:
    if (count := min(project.settings.spark.tables_at_once, len(tables))) > 1:
        with _processes(count, "spawn") as pool:
            yield from pool.map(_in_a_run, [project] * len(tables), tables)
        return
    for table in tables:
        can_fork = sys.platform == "linux" and _NOT_FORKED.isdisjoint(sys.modules)
        yield _beside_its_run(project, table) if can_fork else _in_a_run(project, table)


@contextlib.contextmanager
def _processes(count: int, start_method: str) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(count, multiprocessing.get_context(start_method), start_worker, (_log.level,))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _beside_its_run(project: Project, table: Table) -> Ran:
    """Importing Dagster and setting up its run take seconds, in which a thread would hardly get the GIL."""
    # Both processes need it, and a fork imports it once.
    import lakehouse_orchestration.ingest.sync  # noqa: F401

    with _processes(1, "fork") as pool:
        run = str(uuid.uuid4())
        return _in_a_run(project, table, BegunSync(run, pool.submit(_before_its_run, project, table, run)))


def _in_a_run(project: Project, table: Table, begun: BegunSync | None = None) -> Ran:
    from lakehouse_orchestration.orchestration import runs

    return runs.sync_table(project, table, begun)


def _before_its_run(project: Project, table: Table, run: str) -> Synced | None:
    from lakehouse_orchestration.ingest.sync import sync
    from lakehouse_orchestration.tables.store import TableStore
    from lakehouse_orchestration.writers.choice import choice_for

    with engine_of(project) as engine:
        engine.run = run
        if TableStore(engine, table.name).is_paused:
            return None
        done = sync(engine, table)
        # The run would have to import the SQL parser for it.
        with contextlib.suppress(LakehouseError):
            done.choice = choice_for(TableStore(engine, table.name), table)
        return done


def start_worker(level: int) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    start_quickly()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _log.setLevel(level)
    _log.handlers = [ToStandardError()]
    _log.propagate = False
    threading.Thread(target=end_with_parent, daemon=True).start()
