"""A table's state at a glance. Needs no JVM."""

from __future__ import annotations

import logging
from dataclasses import astuple
from typing import Any

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest.context import ReadContext, TableContext
from lakehouse_orchestration.ingest.last_batch import LastBatch, last_batch
from lakehouse_orchestration.ingest.open_table import refusal
from lakehouse_orchestration.operations.backlog import Backlog, backlog_now, backlog_of, freshness
from lakehouse_orchestration.operations.preflight import SHUTS_OUT
from lakehouse_orchestration.quality import catalogue, status_checks
from lakehouse_orchestration.quality.results import CheckResult, latest_results
from lakehouse_orchestration.sources.broker import broker_server
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.tables import version_limits
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.choice import choice_for

log = logging.getLogger(__name__)


class Status(BaseModel):
    table: str
    state: str = "ok"
    problem: str | None = None
    source_problem: str | None = None
    rows: dict[str, int] = {}
    unread: int | None = None
    waiting: int = 0
    lag_seconds: float | None = None
    order: str | None = None
    engine: str | None = None
    engine_reason: str | None = None
    advice: str | None = None
    version: int | None = None
    offsets: dict[str, dict[int, int]] = {}
    gaps: list[dict[str, Any]] = []
    checks: list[CheckResult] = []
    records: int = 0
    last_batch: LastBatch | None = None

    @property
    def is_stopped(self) -> bool:
        return self.state in ("stopped", "blocked", "failed")

    @property
    def urgency(self) -> int:
        """Above 0, the table needs a person."""
        has_failed = any(not check.passed for check in self.checks)
        return 2 if self.is_stopped else int(has_failed or self.state in ("held", "paused"))


def statuses_of(engine: Engine, tables: list[Table]) -> list[Status]:
    """Starts no broker. Without one, the lag of a topic is not known."""
    project, kafka = engine.project, Kafka(engine.project)
    has_broker = bool(project.settings.kafka or broker_server(project).running())
    asks_kafka = has_broker and any(table.source.topic for table in tables)
    problem = None
    try:
        if asks_kafka:
            kafka.topic_names()
    except Unavailable as error:
        log.warning("%s", error)
        asks_kafka, problem = False, str(error)
    statuses = [status_of(engine, table, kafka, asks_kafka=asks_kafka) for table in tables]
    for status, table in zip(statuses, tables, strict=True):
        status.source_problem = problem if table.source.topic else None
    return statuses


def status_of(engine: Engine, table: Table, kafka: Kafka, *, asks_kafka: bool) -> Status:
    status, store = Status(table=table.name), TableStore(engine, table.name)
    try:
        backlog = backlog_now(store, table, kafka) if asks_kafka else backlog_of(store, table, kafka, None)
        _fill(status, TableContext(store, table), backlog, is_lag_known=asks_kafka or bool(table.source.files))
    except LakehouseError as error:
        status.state, status.problem = "failed", str(error)
    return status


def _fill(status: Status, context: ReadContext, backlog: Backlog, *, is_lag_known: bool) -> None:
    store, table, progress = context.store, context.table, context.progress
    status.rows = {layer: store[layer].log.rows for layer in table.layers if store.has(layer)}
    status.version = store["silver"].log.version if store.has("silver") else None
    status.offsets = {topic: saved.offsets for topic, saved in store.landed.topics.items()}
    status.gaps = [gap.model_dump(exclude_none=True) for gap in store.landed.gaps]
    status.waiting, status.order = backlog.waiting, _order(context)
    status.records, status.last_batch = progress.records, last_batch(store)
    status.engine, status.engine_reason = astuple(choice_for(store, table))
    status.advice = pacing_advice(store, table)
    results = latest_results(store)
    if is_lag_known:
        status.unread, status.lag_seconds = backlog.unread, backlog.lag_seconds
        results["freshness"] = freshness(table, backlog)
    status.checks = [results[name] for name in catalogue.all_checks(table) | catalogue.COMPARE if name in results]
    if problem := backlog.stopped_by or refusal(context):
        status.state, status.problem = "stopped", problem
    elif progress.blocked:
        status.state, status.problem = "blocked", status_checks.block_message(table, progress.blocked)
    elif store.is_paused:
        status.state, status.problem = "paused", f"Run `lakehouse resume {table.name}` to continue it."
    elif not store.has("silver"):
        status.state = "new"
    elif backlog.unread or backlog.waiting:
        status.state = "behind"
    elif status.rows.get("quarantine"):
        status.state = "held"


def _order(context: ReadContext) -> str | None:
    table, seen = context.table, context.progress.seen
    arrival = "file and line" if table.source.files else "Kafka order"
    if not table.key:
        return None
    if table.order_by:
        return ", ".join(table.order_by)
    if not table.source.has_envelopes or table.source.format == "canal" or table.source.order != "source":
        return arrival
    return f"{arrival}, for records with no known source position" if seen.by_kafka_order else "source position"


def pacing_advice(store: TableStore, table: Table) -> str | None:
    """For a table that waits longer between its batches than it would with deletion vectors."""
    pause, _ = version_limits.pause_after_last_batch(store)
    if pause <= max(1, store.engine.project.settings.ingest.batch_interval_ms / 1000):
        return None
    return (
        f"without deletion vectors each batch copies whole files, so to spare the disk its batches are {pause:.0f} s "
        f"apart, and it may keep every version for only {version_limits.ALWAYS_KEPT_SECONDS // 60} minutes. With "
        f"`delta_features: [{', '.join([*table.delta_features, 'deletion_vectors'])}]` in tables/{table.name}.yaml, "
        f"a batch writes only the rows that it changes. That shuts out {SHUTS_OUT['deletion_vectors']}."
    )
