"""One table of a stream: when it wants a turn, and what it does in one."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Mapping

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest import land
from lakehouse_orchestration.ingest.context import TableContext
from lakehouse_orchestration.ingest.intake import Intake
from lakehouse_orchestration.ingest.land_files import waiting_files
from lakehouse_orchestration.ingest.sync import Synced, catch_up, on_record, silver_is_due
from lakehouse_orchestration.sources.kafka import TopicState
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.full_disk import full_disk_message
from lakehouse_orchestration.storage.locks import is_locked
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.tables.version_limits import seconds_to_rest

log = logging.getLogger(__name__)
_MAX_WAIT_SECONDS = 30
_AUDIT_SECONDS, _SESSION_SECONDS = 60, 300
Report = Callable[[Engine, str, Synced], None]
States = Mapping[str, TopicState]


def stream_problem(problem: str, project: Project) -> str:
    """As the log gives it."""
    if full_disk := full_disk_message(problem, project):
        problem += f"\n{full_disk} The stream goes on by itself once there is room."
    return project.redact(problem)


class Follower:
    """It has a Spark session of its own, since a commit's guard is a session setting."""

    def __init__(self, project: Project, name: str, report: Report) -> None:
        self.name, self._report = name, report
        self._engine = Engine(project)
        self._engine.via = "stream"
        self.worked_at = self._session_began = time.monotonic()
        self._looked_at = self._not_before = 0.0
        self._failures, self._last_problem = 0, ""
        # The topics as they were when the table last had nothing to do.
        self._caught_up_with: States | None = None
        # All batches of a minute are one entry of the audit table.
        self._entry, self._entry_ends = contextlib.ExitStack(), 0.0
        self._total: Synced | None = None

    def wants_turn(self, states: States | None, idle_seconds: float) -> bool:
        """Without new offsets it looks every `idle_seconds`, since a file, a decision or its declaration may be new."""
        now = time.monotonic()
        has_news = states is not None and states != self._caught_up_with
        return now >= self._not_before and (has_news or now - self._looked_at >= idle_seconds)

    def take_turn(self, project: Project, states: States | None, intake: Intake, stop: Callable[[], bool]) -> None:
        """It goes on from batch to batch until it has caught up, or `stop` says that another table is waiting."""
        engine, started = self._engine, time.monotonic()
        engine.project, self._looked_at = project, started
        try:
            table = project.table(self.name)
            if self._is_due(table, states, intake):
                records = self._sync(table, intake, stop)
                self.worked_at = time.monotonic()
                interval = project.settings.ingest.batch_interval(records, has_features=bool(table.features))
                rested_at = self.worked_at + seconds_to_rest(TableStore(engine, self.name))
                self._not_before = max(self._not_before, started + interval, rested_at)
            if started > self._entry_ends:
                self._end_entry()
            if started - self._session_began > _SESSION_SECONDS:
                self._session_began = started
                # Spark keeps what a session has planned until it ends.
                engine.close()
        except Exception as error:  # One table's failure leaves the others running.
            self._tell(Synced(errors=[LakehouseError(str(error))]))

    def _is_due(self, table: Table, states: States | None, intake: Intake) -> bool:
        store, project = TableStore(self._engine, self.name), self._engine.project
        # A turn that waited for the lock would keep the other tables waiting too.
        if store.is_paused or is_locked(project, self.name):
            return False
        if table.source.files:
            has_news = bool(waiting_files(store, table, project.settings.sensors.file_settle))
        else:
            known = land.topic_states(store, table, intake.kafka) if states is None else states
            # Another run may have landed past `states`, so landing itself has the last word on a gap.
            started = {
                topic for topic, saved in store.landed.topics.items() if saved.id and topic in table.source.topic
            }
            has_news = bool(land.unread_ranges(store, known) or land.gaps_of(store, known) or started - known.keys())
        if has_news or silver_is_due(TableContext(store, table)):
            return True
        self._caught_up_with = states
        return False

    def _sync(self, table: Table, intake: Intake, stop: Callable[[], bool]) -> int:
        """Returns how many records landed."""
        engine, synced = self._engine, Synced()
        if self._total is None:
            self._total = self._entry.enter_context(on_record(engine, self.name))
            self._entry_ends = time.monotonic() + _AUDIT_SECONDS
        catch_up(engine, table, intake, synced, settle_seconds=engine.project.settings.sensors.file_settle, stop=stop)
        self._total.add(synced)
        self._tell(synced)
        return synced.landed.records

    def _tell(self, synced: Synced) -> None:
        self._report(self._engine, self.name, synced)
        problem = stream_problem("\n".join(map(str, synced.errors)), self._engine.project) if synced.errors else ""
        if problem and problem != self._last_problem:
            log.error("%s", problem)
        # A blocked table goes on landing at full pace.
        self._last_problem, has_failed = problem, len(synced.errors) > bool(synced.applied.blocked)
        self._failures = self._failures + 1 if has_failed else 0
        if has_failed:
            self._not_before = time.monotonic() + min(_MAX_WAIT_SECONDS, 2 ** min(10, self._failures - 2))
            self.close()

    def _end_entry(self) -> None:
        self._total = None
        self._entry.close()

    def close(self) -> None:
        self._end_entry()
        self._engine.close()
