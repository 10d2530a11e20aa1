"""Always-on ingest: the same sync, over and over, in one process."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest import land
from lakehouse_orchestration.ingest.context import TableContext
from lakehouse_orchestration.ingest.intake import Intake
from lakehouse_orchestration.ingest.land_files import waiting_files
from lakehouse_orchestration.ingest.sync import Synced, catch_up, on_record, silver_is_due
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher
from lakehouse_orchestration.tables.store import TableStore

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.02
_MAX_WAIT_SECONDS = 30
_SPELL_SECONDS, _TIDY_SECONDS = 60, 300
Report = Callable[[Engine, str, Synced], None]
# The upkeep that cannot wait for a schedule, since a stream may run with no daemon at all.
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
    _last_problem: str = ""
    _has_failed: bool = False
    _idle_since: float = field(default_factory=time.monotonic)

    def run(self) -> None:
        with contextlib.closing(Engine(self.watcher.current())) as engine:
            engine.via, tidied_at = "stream", time.monotonic()
            while not self.stopping.is_set():
                with contextlib.closing(Intake(engine)) as intake:
                    while not self.stopping.is_set() and self._spell(engine, intake):
                        if time.monotonic() - tidied_at > _TIDY_SECONDS and not self.stopping.is_set():
                            self._attempt(engine, lambda: self.tidy(engine, engine.project.table(self.name)))
                            # Spark keeps what a session has planned until it ends.
                            engine.close()
                            tidied_at = time.monotonic()
                engine.close()
                self.stopping.wait(min(_MAX_WAIT_SECONDS, 2 ** (self._failures - 2)))

    def _spell(self, engine: Engine, intake: Intake) -> bool:
        """Follows the table for a minute, as one entry of the audit table if there is work. False after a failure."""

        def follow() -> None:
            ends, total = time.monotonic() + _SPELL_SECONDS, None
            with contextlib.ExitStack() as entry:
                while not (self.stopping.is_set() or self._has_failed or time.monotonic() > ends):
                    started = time.monotonic()
                    if self._is_due(engine, intake.kafka):
                        total = total or entry.enter_context(on_record(engine, self.name))
                        total.add(self._sync(engine, intake))
                        self._idle_since, pause = (
                            time.monotonic(),
                            engine.project.settings.ingest.batch_interval_ms / 1000,
                        )
                    else:
                        # The longer a topic has been quiet, the less often it is asked.
                        pause = min(1.0, _POLL_SECONDS + (started - self._idle_since) / 100)
                    self.stopping.wait(started + pause - time.monotonic())

        self._has_failed = False
        self._attempt(engine, follow)
        self._failures = self._failures + 1 if self._has_failed else 0
        return not self._has_failed

    def _attempt(self, engine: Engine, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:  # One table's failure leaves the others running.
            self._tell(engine, Synced(errors=[LakehouseError(str(error))]))

    def _is_due(self, engine: Engine, kafka: Kafka) -> bool:
        project = engine.project = self.watcher.current()
        table, store = project.table(self.name), TableStore(engine, self.name)
        if store.is_paused:
            return False
        if table.source.files:
            has_news = bool(waiting_files(store, table, project.settings.sensors.file_settle))
        else:
            states = land.topic_states(store, table, kafka)
            land.refuse_gaps(store, table, states)
            has_news = bool(land.unread_ranges(store, states))
        return has_news or silver_is_due(TableContext(store, table))

    def _sync(self, engine: Engine, intake: Intake) -> Synced:
        synced, settle = Synced(), engine.project.settings.sensors.file_settle
        with self.slots:
            catch_up(
                engine,
                engine.project.table(self.name),
                intake,
                synced,
                settle_seconds=settle,
                stop=self.stopping.is_set,
            )
        self._tell(engine, synced)
        return synced

    def _tell(self, engine: Engine, synced: Synced) -> None:
        self.report(engine, self.name, synced)
        problem = engine.project.redact("\n".join(map(str, synced.errors)))
        if problem and problem != self._last_problem:
            log.error("%s", problem)
        # A blocked table goes on landing at full pace.
        self._last_problem, self._has_failed = problem, len(synced.errors) > bool(synced.applied.blocked)
        self._failures *= self._has_failed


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
