"""Works on tables side by side, or beside Dagster's start, since each of these keeps only one core busy.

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
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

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
_NOT_FORKED = {"botocore", "confluent_kafka", "dagster", "deltalake", "obstore", "pyspark"}


def synced(project: Project, tables: list[Table]) -> Iterator[Ran]:
    if (count := min(project.settings.spark.tables_at_once, len(tables))) > 1:
        with _processes(count, "spawn") as pool:
            yield from pool.map(_in_a_run, [project] * len(tables), tables)
        return
    for table in tables:
        if not _can_fork():
            yield _in_a_run(project, table)
            continue
        with beside_dagster() as begin:
            run = str(uuid.uuid4())
            yield _in_a_run(project, table, BegunSync(run, begin(_before_its_run, project, table, run)))


def _can_fork() -> bool:
    return sys.platform == "linux" and _NOT_FORKED.isdisjoint(sys.modules)


@contextlib.contextmanager
def beside_dagster() -> Iterator[Callable[..., Callable[[], Any]]]:
    """Importing Dagster and opening its instance take seconds, in which a thread would hardly get the GIL.

    It gives a function that begins a call in a fork, and returns how to get the result. Where this process cannot fork,
    the call is made only when its result is asked for.
    """
    if not _can_fork():
        yield partial
        return
    # Both processes need most of it, and a fork imports it once.
    import lakehouse_orchestration.ingest.sync  # noqa: F401

    with _processes(1, "fork") as pool:
        yield lambda *call: partial(_result, pool.submit(*call))


def _result(outcome: Future[Any]) -> Any:
    with _explaining_kills():
        return outcome.result()


@contextlib.contextmanager
def _processes(count: int, start_method: str) -> Iterator[ProcessPoolExecutor]:
    pool = ProcessPoolExecutor(count, multiprocessing.get_context(start_method), start_worker, (_log.level,))
    try:
        with _explaining_kills():
            yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def _explaining_kills() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise LakehouseError(
            "The process that was working on a table has been killed, perhaps for lack of memory. What was committed "
            "stays. Run the same command again, with a lower source.batch_records if memory is short."
        ) from None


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
