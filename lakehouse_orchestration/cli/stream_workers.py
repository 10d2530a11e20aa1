"""Shares the tables of a large stream among processes, since a small batch is mostly Python and keeps one core busy."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import threading
from multiprocessing.connection import Connection, wait

from lakehouse_orchestration.cli.workers import start_worker
from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.ingest.follower import Report
from lakehouse_orchestration.ingest.stream import Share, stream
from lakehouse_orchestration.ingest.sync import Synced
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

TABLES_A_PROCESS = 10


def follow(project: Project, names: list[str] | None, stopping: threading.Event, report: Report) -> None:
    """As `ingest.stream.stream`. If one of the processes ends, the others do too."""
    tables = len(names or project.tables)
    count = min(project.settings.spark.tables_at_once, os.cpu_count() or 1, tables // TABLES_A_PROCESS)
    if count < 2:
        stream(project, names, stopping, report)
        return
    spawning, level = multiprocessing.get_context("spawn"), logging.getLogger("lakehouse_orchestration").level
    workers = {}
    for number in range(count):
        reading, writing = spawning.Pipe(duplex=False)
        arguments = (project, names, Share(number, count), writing, level)
        workers[reading] = spawning.Process(target=_follow_share, args=arguments)
        workers[reading].start()
        writing.close()
    engine, watcher, errors, is_ending = Engine(project), ProjectWatcher(project), list[Exception](), False
    while workers:
        if not is_ending and (is_ending := stopping.is_set() or bool(errors)):
            for worker in workers.values():
                worker.terminate()
        ready = wait(list(workers), 0.1)
        for pipe in [pipe for pipe in workers if pipe in ready]:
            try:
                said = pipe.recv()
            except EOFError:
                (worker := workers.pop(pipe)).join()
                if not (is_ending or stopping.is_set()):
                    errors.append(LakehouseError(f"A process of the stream ended with the code {worker.exitcode}."))
                continue
            if isinstance(said, Exception):
                errors.append(said)
            elif _knows(engine, watcher, said[0]):
                report(engine, *said)
    if errors:
        raise errors[0]


def _knows(engine: Engine, watcher: ProjectWatcher, table: str) -> bool:
    """The process that follows the table reports a file that is wrong."""
    try:
        engine.project = watcher.recent() if table in engine.project.tables else watcher.current()
    except LakehouseError:
        return False
    return table in engine.project.tables


def _follow_share(project: Project, names: list[str] | None, share: Share, parent: Connection, level: int) -> None:
    stopping, sending = threading.Event(), threading.Lock()
    start_worker(level)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())

    def report(_: Engine, name: str, synced: Synced) -> None:
        with sending:
            parent.send((name, synced))

    try:
        stream(project, names, stopping, report, share)
    except (LakehouseError, OSError) as error:
        parent.send(error)
    os._exit(0)
