"""Replay, backfill, rebuild and rewind as jobs, for the UI's launchpad and the command line alike."""

import contextlib
import datetime
from collections.abc import Callable
from typing import Any

import dagster as dg
from pydantic import Field

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.governance import registering
from lakehouse_orchestration.ingest import redo
from lakehouse_orchestration.ingest.apply import Applied, after_writing, apply_pending
from lakehouse_orchestration.ingest.open_table import open_for_write
from lakehouse_orchestration.ingest.rebuild import rebuild
from lakehouse_orchestration.ingest.sync import Synced
from lakehouse_orchestration.operations import backfill
from lakehouse_orchestration.orchestration import days, events
from lakehouse_orchestration.orchestration.describing import layers_made
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.naming import asset_key, group, named
from lakehouse_orchestration.orchestration.run_log import reporting
from lakehouse_orchestration.quality.results import keep_results
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.upkeep import rewinding


class OfTable(dg.Config):
    table: str = Field(description="The name of its file in tables/.")


class OfDays(OfTable):
    first_day: str = Field(description="Such as 2026-03-01.")
    last_day: str = Field(description="Included.")


class ToVersion(OfTable):
    to: str = Field(description="A version, in quotes, or a time. `lakehouse versions TABLE` lists them.")


def _replay(engine: Engine, table: Table, _: OfTable, applied: Applied) -> str:
    with open_for_write(engine, table) as writing:
        before = writing.store["quarantine"].log.rows
        if before:
            applied.wrote(redo.replay(writing))
        after = writing.store["quarantine"].log.rows
    return f"{counted(max(0, before - after), 'record')} released, {after:,} still held"


def _days(config: OfDays) -> tuple[datetime.date, datetime.date]:
    try:
        return datetime.date.fromisoformat(config.first_day), datetime.date.fromisoformat(config.last_day)
    except ValueError as error:
        raise UsageError(f"A day is written as 2026-03-01: {error}") from None


def _rewind(engine: Engine, table: Table, config: ToVersion, applied: Applied) -> str:
    version = rewinding.rewind(engine, table, config.to)
    applied.changed = True
    return f"back at version {version}, and paused until `lakehouse resume {table.name}`"


def _backfill(engine: Engine, table: Table, config: OfDays, applied: Applied) -> str:
    first, last = _days(config)
    count_of_days = records = 0
    for chunk, count, written in backfill.backfill(engine, table, first, last):
        count_of_days, records = count_of_days + len(chunk), records + count
        applied.wrote(written)
    return f"{counted(records, 'record')} of {counted(count_of_days, 'day')} redone"


def _rebuild(engine: Engine, table: Table, _: OfTable, applied: Applied) -> str:
    with open_for_write(engine, table, for_rebuild=True) as writing:
        applied.wrote(rebuild(writing))
        has_waiting = writing.progress.batch < writing.store.landed.batch
    if has_waiting:
        apply_pending(engine, table, applied=applied)
    return "rebuilt from bronze"


_EXAMPLES = {"table": "TABLE", "first_day": "YYYY-MM-DD", "last_day": "YYYY-MM-DD", "to": "VERSION OR TIME"}
REPLAY, BACKFILL, REBUILD, REWIND = "replay_quarantine", "backfill_days", "rebuild_table", "rewind_table"
_OPERATIONS: dict[str, tuple[Callable[[Engine, Table, Any, Applied], str], type[OfTable], str]] = {
    REPLAY: (_replay, OfTable, "Tries a table's quarantined records again under its current table file."),
    BACKFILL: (_backfill, OfDays, "Redoes a table's days (Kafka time, UTC) from bronze."),
    REBUILD: (_rebuild, OfTable, "Rebuilds a table from bronze."),
    REWIND: (_rewind, ToVersion, "Takes a table back to a version or a time of silver, and pauses it."),
}


def perform(engine: Engine, name: str, given: dict[str, str], applied: Applied) -> str:
    """Needs no Dagster run. Says what it did."""
    function, config_type, _ = _OPERATIONS[name]
    table = engine.project.table(given["table"])
    asked = ", ".join(f"{key} {value}" for key, value in given.items() if key != "table")
    with audited(engine, name.partition("_")[0], table.name, asked or None) as entry:
        summary = function(engine, table, config_type(**given), applied)
        entry.detail = f"{asked}: {summary}" if asked else summary
    return summary


def _is_for_emr(engine: Engine, table: Table, name: str, config: OfTable) -> bool:
    settings, store = engine.project.settings.emr_serverless, TableStore(engine, table.name)
    if settings is None or name not in (BACKFILL, REBUILD) or not store.has("bronze"):
        return False
    if isinstance(config, OfDays):
        return sum(backfill.records_by_day(store, *_days(config)).values()) >= settings.min_records
    return store["bronze"].log.rows >= settings.min_records


def _in_run(
    context: dg.OpExecutionContext | dg.AssetExecutionContext, engine: Engine, name: str, config: OfTable
) -> str:
    applied, project = Applied(), engine.project
    with reporting(context.log):
        table = engine.project.table(config.table)
        if _is_for_emr(engine, table, name, config):
            # Importing dagster-aws takes over a second.
            from lakehouse_orchestration.orchestration import emr

            summary, written = emr.run(context, engine.project, table, name, config.model_dump())
            applied.wrote(written)
        else:
            summary = perform(engine, name, config.model_dump(), applied)
        registering.follow_table(engine.project, table)
        # A rewind may go back to rows that today's declaration cannot carry on from.
        with contextlib.suppress(*([UsageError] if name == REWIND else [])), open_for_write(engine, table) as writing:
            keep_results(writing.store, results := after_writing(writing, was_redone=True))
            events.report_checks(project, context.instance, table.name, results)
    for key, metadata, version in events.materializations(
        project, table, layers_made(engine, table, Synced(applied=applied))
    ):
        if key.path[-2] != "bronze":
            tags = {"dagster/data_version": version}
            context.log_event(dg.AssetMaterialization(key, summary, metadata | {"summary": summary}, tags=tags))
    return summary


def job(project: Project, name: str) -> dg.JobDefinition:
    _, config_type, description = _OPERATIONS[name]

    @dg.op(name=named(project, f"{name}_step"), out=dg.Out(dg.Nothing))
    def step(context: dg.OpExecutionContext, config: config_type, lakehouse_spark: LakehouseEngine) -> None:  # type: ignore[valid-type]
        given: OfTable = config
        _in_run(context, lakehouse_spark.engine(project), name, given)
        if isinstance(given, OfDays):
            redone = days.between(*_days(given))
            for day in days.built(project, days.days_key(project, project.table(given.table)), redone):
                context.log_event(day)

    # What the launchpad opens with.
    example = {"ops": {step.name: {"config": {key: _EXAMPLES[key] for key in config_type.model_fields}}}}

    @dg.job(name=named(project, name), description=description, config=example, executor_def=dg.in_process_executor)
    def made() -> None:
        step()

    return made


def days_asset(project: Project, table: Table) -> dg.AssetsDefinition:
    @dg.asset(
        key=days.days_key(project, table),
        deps=[asset_key(project, table.name)],
        partitions_def=days.daily(project),
        backfill_policy=dg.BackfillPolicy.single_run(),
        group_name=group(project, "days"),
        kinds={"spark"},
        owners=events.owners_of(table),
        description=f"The days (Kafka time, UTC) that silver.{table.name} has applied. Materialize some to redo them.",
    )
    def redone(context: dg.AssetExecutionContext, lakehouse_spark: LakehouseEngine) -> dg.MaterializeResult[None]:
        chosen = days.chosen_days(context)
        if not chosen:
            return dg.MaterializeResult(metadata={"summary": "No day was chosen, so none was redone."})
        config = OfDays(table=table.name, first_day=str(chosen[0]), last_day=str(chosen[-1]))
        summary = _in_run(context, lakehouse_spark.engine(project), BACKFILL, config)
        return dg.MaterializeResult(metadata={"summary": summary})

    return redone


def jobs(project: Project) -> list[dg.JobDefinition]:
    return [job(project, name) for name in _OPERATIONS]
