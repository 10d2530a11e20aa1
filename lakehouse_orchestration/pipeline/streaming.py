"""Always-on ingest: the same sync, over and over, in one process."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lakehouse_orchestration.engine.locks import claimed
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline import file_landing, landing
from lakehouse_orchestration.pipeline.syncing import Synced, silver_is_due, sync
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.errors import LakehouseError
from lakehouse_orchestration.project.loading import Project
from lakehouse_orchestration.project.watching import ProjectWatcher
from lakehouse_orchestration.sources.kafka import Kafka

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.05
_MAX_WAIT_SECONDS = 30
# The engine keeps what a session has pinned and planned until it ends.
_SYNCS_A_SESSION = 50
Report = Callable[[Engine, str, Synced], None]


def stream_lock(name: str) -> str:
    return f"{name}.stream"


@dataclass
class _Follower:
    """One table's loop. It has a session of its own, since a commit's guard is a session setting."""

    watcher: ProjectWatcher
    name: str
    stopping: threading.Event
    slots: threading.Semaphore
    report: Report

    def run(self) -> None:
        engine = Engine(self.watcher.current())
        kafka, failures, syncs, idle, said = Kafka(engine.project), 0, 0, 0.0, ""
        with contextlib.closing(engine):
            while not self.stopping.is_set():
                try:
                    synced = self._turn(engine, kafka)
                    problem = "\n".join(map(str, synced.errors)) if synced else ""
                except (LakehouseError, OSError) as error:
                    synced, problem = None, str(error)
                if problem and problem != said:
                    log.error("%s", problem)
                # A blocked table goes on landing at full pace.
                has_failed = problem and not (synced and synced.applied.blocked and len(synced.errors) == 1)
                said, failures, syncs = (
                    problem or (said if not synced else ""),
                    failures + 1 if has_failed else 0,
                    syncs + bool(synced),
                )
                if failures or syncs >= _SYNCS_A_SESSION:
                    engine.close()
                    kafka, syncs = Kafka(engine.project), 0
                idle = 0 if synced else min(1.0, idle + _POLL_SECONDS / 20)
                self.stopping.wait(
                    min(_MAX_WAIT_SECONDS, 2 ** (failures - 2))
                    if failures
                    else 0
                    if synced
                    else max(_POLL_SECONDS, idle / 2)
                )

    def _turn(self, engine: Engine, kafka: Kafka) -> Synced | None:
        project = engine.project = self.watcher.current()
        table, store, settle = (
            project.table(self.name),
            TableStore(engine, self.name),
            project.settings.sensors.file_settle,
        )
        if store.pause_marker.exists():
            return None
        if table.source.files:
            has_news = bool(file_landing.waiting_files(store, table, settle))
        else:
            _ = store.landed
            states = kafka.describe(table.source.topic)
            landing.refuse_gaps(store, table, states)
            has_news = bool(landing.unread_ranges(store, states))
        if not has_news and not silver_is_due(Work(store, table)):
            return None
        with self.slots:
            synced = sync(engine, table, kafka=kafka, settle_seconds=settle, stop=self.stopping.is_set)
        self.report(engine, self.name, synced)
        return synced


def stream(project: Project, names: list[str], stopping: threading.Event, report: Report) -> None:
    """Returns when `stopping` is set and each table has finished its batch."""
    watcher, slots = ProjectWatcher(project), threading.Semaphore(project.settings.spark.tables_at_once)
    with contextlib.ExitStack() as held, ThreadPoolExecutor(len(names)) as pool:
        for name in names:
            held.enter_context(
                claimed(project, stream_lock(name), f"Another `lakehouse stream` already follows {name}.")
            )
        followers = [pool.submit(_Follower(watcher, name, stopping, slots, report).run) for name in names]
        while not stopping.is_set() and not any(follower.done() for follower in followers):
            time.sleep(0.2)
        stopping.set()
        for follower in followers:
            follower.result()
