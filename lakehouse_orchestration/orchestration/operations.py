"""Replay, backfill and rebuild as jobs, for the UI's launchpad and the command line alike."""

import datetime
from collections.abc import Callable
from typing import Any

import dagster as dg

from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.orchestration import events
from lakehouse_orchestration.orchestration.resources import LakehouseSpark, reporting
from lakehouse_orchestration.pipeline import backfilling, redo
from lakehouse_orchestration.pipeline.applying import Applied, after_writing, apply_pending
from lakehouse_orchestration.pipeline.opening import opened
from lakehouse_orchestration.pipeline.rebuild import rebuild
from lakehouse_orchestration.pipeline.syncing import Synced
from lakehouse_orchestration.project.errors import UsageError
from lakehouse_orchestration.project.loading import Project
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality.results import keep_results


class OfTable(dg.Config):
    table: str


class OfDays(OfTable):
    first_day: str
    last_day: str


def _replay(engine: Engine, table: Table, _: OfTable, applied: Applied) -> str:
    with opened(engine, table) as work:
        before = work.store["quarantine"].log.rows
        if before:
            applied.wrote(redo.replay(work)[1])
        after = work.store["quarantine"].log.rows
    return f"{max(0, before - after):,} records released, {after:,} still held"


def _backfill(engine: Engine, table: Table, config: OfDays, applied: Applied) -> str:
    try:
        first, last = (datetime.date.fromisoformat(config.first_day), datetime.date.fromisoformat(config.last_day))
    except ValueError as error:
        raise UsageError(f"A day is written as 2026-03-01: {error}") from None
    days = records = 0
    for chunk, count, written in backfilling.backfill(engine, table, first, last):
        days, records = days + len(chunk), records + count
        applied.wrote(written)
    return f"{records:,} records of {days:,} days redone"


def _rebuild(engine: Engine, table: Table, _: OfTable, applied: Applied) -> str:
    with opened(engine, table, for_rebuild=True) as work:
        was_lost = work.progress.declaration is None
        applied.wrote(rebuild(work))
    if was_lost:
        apply_pending(engine, table, applied=applied)
    return "rebuilt from bronze"


REPLAY, BACKFILL, REBUILD = "replay_quarantine", "backfill_days", "rebuild_table"
_OPERATIONS: dict[str, tuple[Callable[[Engine, Table, Any, Applied], str], type[OfTable], str]] = {
    REPLAY: (_replay, OfTable, "Tries a table's held records again under today's declaration."),
    BACKFILL: (_backfill, OfDays, "Redoes a table's days (Kafka time, UTC) from bronze."),
    REBUILD: (_rebuild, OfTable, "Makes a table again from bronze."),
}


def job(project: Project, name: str) -> dg.JobDefinition:
    operation, config_type, description = _OPERATIONS[name]

    @dg.op(name=f"{name}_step", out=dg.Out(dg.Nothing))
    def step(context: dg.OpExecutionContext, config: config_type, lakehouse_spark: LakehouseSpark) -> None:  # type: ignore[valid-type]
        engine, applied = lakehouse_spark.engine(project), Applied()
        with reporting(context.log):
            table = project.table(vars(config)["table"])
            summary = operation(engine, table, config, applied)
            with opened(engine, table) as work:
                keep_results(work.store, results := after_writing(work, was_redone=True))
        for key, metadata, version in events.materializations(engine, table, Synced(applied=applied)):
            if key.path[0] != "bronze":
                context.log_event(
                    dg.AssetMaterialization(
                        key, summary, metadata | {"summary": summary}, tags={"dagster/data_version": version}
                    )
                )
        for result in results:
            context.instance.report_runless_asset_event(
                dg.AssetCheckEvaluation(**events.check_fields(table.name, result))
            )

    @dg.job(name=name, description=description)
    def made() -> None:
        step()

    return made


def jobs(project: Project) -> list[dg.JobDefinition]:
    return [job(project, name) for name in _OPERATIONS]
