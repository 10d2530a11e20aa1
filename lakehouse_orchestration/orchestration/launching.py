"""The jobs that commands run, and the events that they report outside a run."""

from __future__ import annotations

import contextlib
import io
import logging

import dagster as dg

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.gold.models import Gold, Model
from lakehouse_orchestration.ingest.sync import Synced
from lakehouse_orchestration.orchestration import days, events, operations, outputs, upkeep, windows
from lakehouse_orchestration.orchestration.dagster_internals import forget_values
from lakehouse_orchestration.orchestration.describing import layers_made, spans_of
from lakehouse_orchestration.orchestration.naming import asset_key, named
from lakehouse_orchestration.orchestration.outcome import Ran, counts
from lakehouse_orchestration.orchestration.runs import instance_of, run_job
from lakehouse_orchestration.serving.output import Output
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

log = logging.getLogger(__name__)


def build_models(instance: dg.DagsterInstance, loaded: Gold, models: list[Model]) -> Ran:
    from lakehouse_orchestration.orchestration import gold

    assets, project = gold.gold_assets(loaded), loaded.project
    selection = [gold.model_key(project, model) for model in models] if len(models) < len(loaded.models) else None
    definitions = dg.Definitions(assets=[assets], jobs=[gold.gold_job(project, assets)])
    # dagster-dbt prints dbt's log, and standard output is for results.
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ran = run_job(loaded.project, instance, definitions, gold.JOB, asset_selection=selection)
    log.debug("%s", loaded.project.redact(printed.getvalue()))
    return ran


def build_windows(project: Project, names: list[str]) -> Ran:
    definitions = windows.window_definitions(project, ProjectWatcher(project))
    with instance_of(project) as instance:
        return run_job(
            project,
            instance,
            definitions,
            windows.JOB,
            asset_selection=[windows.window_key(project, name) for name in names],
        )


def update_output(project: Project, output: Output) -> Ran:
    with instance_of(project) as instance:
        return run_job(
            project, instance, outputs.output_definitions(project, ProjectWatcher(project)), outputs.job_name(output)
        )


def maintain(project: Project, tables: list[str]) -> Ran:
    config = {"ops": {named(project, f"{upkeep.MAINTAIN}_step"): {"config": {"tables": tables}}}}
    with instance_of(project) as instance:
        return run_job(project, instance, upkeep.upkeep_definitions(project), upkeep.MAINTAIN, config)


def report_sync(instance: dg.DagsterInstance, engine: Engine, table: Table, synced: Synced) -> None:
    """For work that was done outside a run."""
    project = engine.project
    for key, metadata, version in events.materializations(project, table, layers_made(engine, table, synced)):
        instance.report_runless_asset_event(
            dg.AssetMaterialization(key, metadata=metadata, tags={"dagster/data_version": version})
        )
    for day in days.applied(project, table, spans_of(synced)):
        instance.report_runless_asset_event(day)
    events.report_checks(project, instance, table.name, synced.applied.checks.values())


def operate(project: Project, name: str, table: Table, **config: str) -> str:
    """Run one of `operations`, and say what it did."""
    with instance_of(project) as instance:
        definitions = dg.Definitions(jobs=[operations.job(project, name)])
        ran = run_job(
            project,
            instance,
            definitions,
            name,
            {"ops": {named(project, f"{name}_step"): {"config": {"table": table.name} | config}}},
        )
    if ran.error:
        raise ran.error
    silver = ran.built[f"silver.{table.name}"]
    return f"silver.{table.name}: {silver['summary']}" + ("" if name == operations.REWIND else f"; {counts(silver)}")


def forget_samples(project: Project, tables: list[str]) -> None:
    """Takes rows and observed values out of the check results that Dagster has stored."""
    with instance_of(project) as instance:
        forget_values(instance, [asset_key(project, name) for name in tables])
