"""What a table has yet to do, and for how long it has waited. Needs no JVM."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from dataclasses import dataclass

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest import land, land_files
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.sources import offsets
from lakehouse_orchestration.sources.kafka import Kafka, TopicState
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.store import TableStore

FRESHNESS = "freshness"


@dataclass(frozen=True)
class Backlog:
    """`unread` counts offsets or files; `waiting` the records that bronze has and silver has not."""

    unread: int
    waiting: int
    oldest: datetime.datetime | None
    stopped_by: str | None = None

    @property
    def lag_seconds(self) -> float:
        now = datetime.datetime.now(datetime.UTC)
        return round(max(0.0, (now - (self.oldest or now)).total_seconds()), 1)


def backlog_of(store: TableStore, table: Table, kafka: Kafka, states: Mapping[str, TopicState] | None) -> Backlog:
    """With no `states`, only what bronze already has is counted of a topic."""
    parts = bronze.extents(store, store.progress.batch + 1, store.landed.batch) if store.has("bronze") else []
    seconds, stopped_by, unread = [part.oldest.timestamp() for part in parts if part.oldest], None, 0
    if table.source.files:
        files = land_files.waiting_files(store, table)
        unread = len(files)
        seconds += [file.modified / 1e9 for file in files]
    elif states is not None:
        own = {topic: states[topic] for topic in table.source.topic if topic in states}
        try:
            land.refuse_gaps(store, table, own)
        except NeedsDecision as error:
            stopped_by = str(error)
        ranges = land.unread_ranges(store, own)
        unread = offsets.size(ranges)
        seconds += [message.timestamp()[1] / 1000 for message in kafka.sample(ranges, 1) if message.timestamp()[1] > 0]
    now = datetime.datetime.now(datetime.UTC).timestamp()
    oldest = datetime.datetime.fromtimestamp(min(now, *seconds), datetime.UTC) if seconds else None
    return Backlog(unread, sum(part.records for part in parts), oldest, stopped_by)


def backlog_now(store: TableStore, table: Table, kafka: Kafka) -> Backlog:
    return backlog_of(store, table, kafka, land.topic_states(store, table, kafka) if table.source.topic else None)


def freshness(table: Table, backlog: Backlog) -> CheckResult:
    lag, limit = backlog.lag_seconds, table.checks.max_lag
    passed = lag <= limit and not backlog.stopped_by
    message = f"The oldest unapplied record is {lag:,.0f} s old; checks.max_lag is {limit:,} s."
    if not passed:
        message = backlog.stopped_by or f"{message} `lakehouse status` shows what holds {table.name} up."
    elif backlog.oldest is None:
        message = "Every record is applied."
    numbers = {"lag_seconds": lag, "unread": backlog.unread, "waiting": backlog.waiting}
    return CheckResult(name=FRESHNESS, passed=passed, message=message, numbers=dict(numbers))
