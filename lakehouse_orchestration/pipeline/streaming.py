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
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.project.watching import ProjectWatcher
from lakehouse_orchestration.sources.kafka import Kafka

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.05
_MAX_WAIT_SECONDS = 30
# The engine keeps what a session has pinned and planned until it ends.
_SYNCS_A_SESSION = 50
Report = Callable[[Engine, str, Synced], None]
# A stream leaves files faster than an hourly schedule merges them, and may run with no daemon at all.
Tidy = Callable[[Engine, Table], None]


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
    tidy: Tidy
    _failures: int = 0
    _syncs: int = 0
    _last_problem: str = ""

    def run(self) -> None:
        with contextlib.closing(Engine(self.watcher.current())) as engine:
            engine.via = "stream"
            kafka, idle_since = Kafka(engine.project), time.monotonic()
            while not self.stopping.is_set():
                has_worked = self._attempt(engine, kafka)
                if self._failures or self._syncs >= _SYNCS_A_SESSION:
                    engine.close()
                    kafka, self._syncs = Kafka(engine.project), 0
                if self._failures:
                    self.stopping.wait(min(_MAX_WAIT_SECONDS, 2 ** (self._failures - 2)))
                elif has_worked:
                    idle_since = time.monotonic()
                else:
                    # The longer a topic has been quiet, the less often it is asked.
                    self.stopping.wait(min(1.0, _POLL_SECONDS + (time.monotonic() - idle_since) / 60))

    def _attempt(self, engine: Engine, kafka: Kafka) -> bool:
        try:
            synced = self._turn(engine, kafka)
            errors: list[Exception] = [*synced.errors] if synced else []
        except Exception as error:  # One table's failure leaves the others running.
            synced, errors = None, [error]
            self.report(engine, self.name, Synced(errors=[LakehouseError(str(error))]))
        problem = engine.project.redact("\n".join(map(str, errors)))
        if problem and problem != self._last_problem:
            log.error("%s", problem)
        if synced or problem:
            self._last_problem = problem
        # A blocked table goes on landing at full pace.
        has_failed = len(errors) > bool(synced and synced.applied.blocked)
        self._failures = self._failures + 1 if has_failed else 0
        self._syncs += synced is not None
        return synced is not None

    def _turn(self, engine: Engine, kafka: Kafka) -> Synced | None:
        project = engine.project = self.watcher.current()
        table, store = project.table(self.name), TableStore(engine, self.name)
        settle = project.settings.sensors.file_settle
        if store.is_paused:
            return None
        if table.source.files:
            has_news = bool(file_landing.waiting_files(store, table, settle))
        else:
            states = landing.topic_states(store, table, kafka)
            landing.refuse_gaps(store, table, states)
            has_news = bool(landing.unread_ranges(store, states))
        if not has_news and not silver_is_due(Work(store, table)):
            return None
        with self.slots:
            synced = sync(engine, table, kafka=kafka, settle_seconds=settle, stop=self.stopping.is_set)
        self.report(engine, self.name, synced)
        if self._syncs == _SYNCS_A_SESSION - 1 and not self.stopping.is_set():
            self.tidy(engine, table)
        return synced


def stream(
    project: Project, names: list[str], stopping: threading.Event, report: Report, tidy: Tidy = lambda *_: None
) -> None:
    """Returns when `stopping` is set and each table has finished its batch."""
    watcher, slots = ProjectWatcher(project), threading.Semaphore(project.settings.spark.tables_at_once)
    with contextlib.ExitStack() as held, ThreadPoolExecutor(len(names)) as pool:
        for name in names:
            held.enter_context(
                claimed(project, stream_lock(name), f"Another `lakehouse stream` already follows {name}.")
            )
        followers = [pool.submit(_Follower(watcher, name, stopping, slots, report, tidy).run) for name in names]
        while not stopping.is_set() and not any(follower.done() for follower in followers):
            time.sleep(0.2)
        stopping.set()
        for follower in followers:
            follower.result()
