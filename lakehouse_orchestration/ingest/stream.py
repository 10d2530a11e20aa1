"""Always-on ingest: the tables of one process take turns, first come first served."""

from __future__ import annotations

import contextlib
import errno
import logging
import threading
import time
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable
from lakehouse_orchestration.ingest.follower import Follower, Report, States, stream_problem
from lakehouse_orchestration.ingest.intake import Intake
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.02
# An idle table is looked at once a second; more of them than this share that.
_LOOKS_A_SECOND = 20


def stream_lock(name: str) -> str:
    return f"{name}.stream"


@dataclass(frozen=True)
class Share:
    """The part of a stream that is the work of one of its `count` processes."""

    number: int = 0
    count: int = 1

    def has(self, table: str) -> bool:
        return zlib.crc32(table.encode()) % self.count == self.number

    def of(self, turns: int) -> int:
        return len(range(self.number, turns, self.count))


class _Stream(contextlib.ExitStack):
    """`spark.tables_at_once` turns run at a time. There is one consumer for each of them, however many tables."""

    def __init__(self, project: Project, stopping: threading.Event, report: Report, share: Share) -> None:
        super().__init__()
        self._share = share
        self._project, self._stopping, self._report = project, stopping, report
        self._kafka, self._slots = Kafka(project), share.of(project.settings.spark.tables_at_once)
        self._followers: dict[str, Follower] = {}
        self._turns: dict[str, Future[None]] = {}
        # The consumers that are free, each with the table that it last read.
        self._free, self._lock = [("", Intake(self._kafka)) for _ in range(self._slots)], threading.Lock()
        for _, intake in self._free:
            self.callback(intake.close)
        # By table: what closes its follower and frees its lock.
        self._held: dict[str, contextlib.ExitStack] = {}
        self.callback(self._let_go_of_all)
        self._threads = self.enter_context(ThreadPoolExecutor(self._slots, "turn"))

    def follow(self, project: Project, names: list[str]) -> None:
        self._project = self._kafka.project = project
        for name in self._followers.keys() - project.tables.keys() - self._turns.keys():
            self._let_go(name)
            log.info("No longer following %s, which is not declared any more. Its tables stay.", name)
        for name in names:
            if name in project.tables and name not in self._followers and self._share.has(name):
                refusal, held = f"Another `lakehouse stream` already follows {name}.", contextlib.ExitStack()
                held.enter_context(claimed(project, stream_lock(name), refusal))
                self._held[name], self._followers[name] = held, Follower(project, name, self._report)
                held.callback(self._followers[name].close)

    def _let_go(self, name: str) -> None:
        del self._followers[name]
        self._held.pop(name).close()

    def _let_go_of_all(self) -> None:
        for name in list(self._held):
            self._let_go(name)

    def give_turns(self) -> float:
        """Returns how long to wait. The longer the tables have been quiet, the less often Kafka is asked."""
        project, started = self._project, time.monotonic()
        self._turns = {name: turn for name, turn in self._turns.items() if not turn.done() or turn.result()}
        resting = [each for name, each in self._followers.items() if name not in self._turns and name in project.tables]
        states = self._states([topic for each in resting for topic in project.tables[each.name].source.topic])
        for follower in resting:
            topics = project.tables[follower.name].source.topic
            own = (
                None if states is None or not topics else {topic: states[topic] for topic in topics if topic in states}
            )
            quiet = min(1.0, _POLL_SECONDS + (started - follower.worked_at) / 100)
            if follower.wants_turn(own, max(1.0 if own else quiet, len(self._followers) / _LOOKS_A_SECOND)):
                self._turns[follower.name] = self._threads.submit(self._turn, project, follower, own)
        worked_at = max((each.worked_at for each in self._followers.values()), default=0)
        asking = 5 * (time.monotonic() - started) if len(self._followers) > self._slots else 0
        return min(1.0, _POLL_SECONDS + asking + (started - worked_at) / 100)

    def _states(self, topics: list[str]) -> States | None:
        """None if Kafka does not answer for all. Each table then asks for itself, and reports its own failure."""
        with contextlib.suppress(LakehouseError, OSError):
            return self._kafka.describe(sorted(set(topics))) if topics else {}
        return None

    def _turn(self, project: Project, follower: Follower, states: States | None) -> None:
        def should_stop() -> bool:
            return self._stopping.is_set() or len(self._turns) > self._slots

        with self._lock:
            # The one that read this table last is already fetching its next records.
            self._free.sort(key=lambda free: (free[0] != follower.name, free[0] != ""))
            _, intake = self._free.pop(0)
        intake.is_shared = len(self._turns) > self._slots
        try:
            if not self._stopping.is_set():
                follower.take_turn(project, states, intake, should_stop)
        finally:
            with self._lock:
                self._free.append((follower.name, intake))


def stream(
    project: Project,
    names: list[str] | None,
    stopping: threading.Event,
    report: Report,
    share: Share | None = None,
) -> None:
    """With no `names` it follows every table, also those that are declared later.

    It returns when `stopping` is set and each table has finished its batch.
    """
    watcher, problem, has_begun = ProjectWatcher(project), "", False
    with _Stream(project, stopping, report, share or Share()) as running:
        while not stopping.is_set():
            try:
                project = watcher.recent()
                running.follow(project, names or list(project.tables))
            except (LakehouseError, OSError) as error:
                # A wrong start ends it, but an outage or a full disk is waited for.
                is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
                if not (has_begun or is_full or isinstance(error, Unavailable)):
                    raise
                if problem != (problem := stream_problem(str(error), project)):
                    log.error("%s", problem)
                stopping.wait(1)
                continue
            problem, has_begun = "", True
            stopping.wait(running.give_turns())
