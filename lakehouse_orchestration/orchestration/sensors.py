"""A table's sensor. It only decides when to run; the run reads from the table what is left to do."""

import json
import time
from typing import Any

import dagster as dg

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest.context import ReadContext, TableContext
from lakehouse_orchestration.ingest.land_files import waiting_files
from lakehouse_orchestration.ingest.open_table import refusal
from lakehouse_orchestration.ingest.stream import stream_lock
from lakehouse_orchestration.ingest.sync import silver_is_due
from lakehouse_orchestration.operations.backlog import Backlog, backlog_now, freshness
from lakehouse_orchestration.orchestration.backoff import reason_to_wait
from lakehouse_orchestration.orchestration.events import check_fields
from lakehouse_orchestration.orchestration.naming import asset_key, named
from lakehouse_orchestration.quality.status_checks import block_message
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.locks import is_locked
from lakehouse_orchestration.storage.watching import ProjectWatcher
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.tables.version_limits import seconds_to_rest

_REPORT_SECONDS = 60


def table_sensor(watcher: ProjectWatcher, kafka: Kafka, declared: Table, job: Any) -> dg.SensorDefinition:
    project = watcher.current()
    # It never connects. It is kept for its logs, so that a tick reads only the commits since the last.
    engine = Engine(project)

    @dg.sensor(
        name=named(project, f"{declared.name}_sensor"),
        job=job,
        minimum_interval_seconds=watcher.current().settings.sensors.interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Starts a sync when {declared.name} has something new, and reports its lag.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        nonlocal engine
        try:
            project = watcher.current()
            engine = engine if engine.project is project else Engine(project)
            state = TableContext(TableStore(engine, declared.name), project.table(declared.name))
            backlog = backlog_now(state.store, state.table, kafka)
        except LakehouseError as error:
            raise dg.Failure(str(error)) from None
        decision = _decide(state, backlog)
        if isinstance(decision, dg.RunRequest):
            mend = f"lakehouse sync {declared.name}"
            decision = (
                reason_to_wait(context.instance, job.name, project.settings.sensors, watcher.changed_at, mend)
                or decision
            )
        events, cursor = _lag_report(state, backlog, context.cursor)
        if isinstance(decision, str):
            return dg.SensorResult(skip_reason=decision, asset_events=events, cursor=cursor)
        return dg.SensorResult(run_requests=[decision], asset_events=events, cursor=cursor)

    return sensor


def _decide(state: ReadContext, backlog: Backlog) -> dg.RunRequest | str:
    store, table, project = state.store, state.table, state.project
    if store.is_paused:
        return f"Paused. Run `lakehouse resume {table.name}` to continue."
    if is_locked(project, stream_lock(table.name)):
        return "`lakehouse stream` follows this table."
    if is_locked(project, table.name):
        return "Another run has this table's lock."
    has_news = backlog.unread > 0 and not backlog.stopped_by
    if table.source.files:
        has_news = bool(waiting_files(store, table, project.settings.sensors.file_settle))
    held = refusal(state) or (
        block_message(table, state.progress.blocked) if state.progress.blocked and not silver_is_due(state) else None
    )
    if held:
        # Bronze goes on, so that Kafka's retention cannot overtake a table that waits for a person.
        return (
            dg.RunRequest(asset_selection=[asset_key(project, table.name, "bronze")], asset_check_keys=[])
            if has_news
            else held
        )
    if has_news and (seconds := seconds_to_rest(store)):
        return f"Waiting {seconds:.0f} s, since each batch of a table without deletion vectors copies whole files."
    if has_news or silver_is_due(state):
        return dg.RunRequest()
    return backlog.stopped_by or ("Waiting for a file to stop growing." if backlog.unread else "Up to date.")


def _lag_report(state: ReadContext, backlog: Backlog, cursor: str | None) -> tuple[list[Any], str | None]:
    """Once a minute while there is lag, and whenever that begins, ends or passes its bound."""
    table, store, project = state.table, state.store, state.project
    result, last = freshness(table, backlog), json.loads(cursor or "{}")
    now = [result.passed, backlog.oldest is None]
    if now == last.get("state") and (backlog.oldest is None or time.time() - last["at"] < _REPORT_SECONDS):
        return [], cursor
    # A plot's line breaks at each event that lacks its number.
    rows = {"dagster/row_count": store["silver"].log.rows} if store.has("silver") else {}
    events = [
        dg.AssetObservation(asset_key(project, table.name), metadata={**result.numbers, **rows}),
        dg.AssetCheckEvaluation(**check_fields(project, table.name, result)),
    ]
    return events, json.dumps({"state": now, "at": time.time()})
