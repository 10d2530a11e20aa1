"""Runs jobs in the calling process, on the project's Dagster instance, so that they show in the UI."""

from __future__ import annotations

import contextlib
import io
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg
from filelock import FileLock

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable, UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.gold.models import Gold, Model
from lakehouse_orchestration.ingest.begun_sync import BegunSync
from lakehouse_orchestration.ingest.sync import Synced
from lakehouse_orchestration.monitoring import alerts
from lakehouse_orchestration.orchestration import build, days, events, operations, outputs, upkeep, windows
from lakehouse_orchestration.orchestration.dagster_internals import NO_CAPTURE, forget_values
from lakehouse_orchestration.orchestration.naming import asset_key, named, sql_name
from lakehouse_orchestration.orchestration.outcome import Ran, counts
from lakehouse_orchestration.orchestration.resources import this_process
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.serving.output import Output
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.dagster_home import dagster_home
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

log = logging.getLogger(__name__)
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextlib.contextmanager
def instance_of(project: Project) -> Iterator[dg.DagsterInstance]:
    home = dagster_home(project)
    # Two first runs would both create the databases.
    with FileLock(home / "instance.lock"):
        try:
            instance = dg.DagsterInstance.local_temp(str(home), overrides=NO_CAPTURE)
        except Exception as error:  # dagster-postgres has a kind of its own.
            if not project.settings.dagster.postgres_url:
                raise
            cause = project.redact(str(error.__cause__ or error).strip().splitlines()[0])
            raise Unavailable(f"Dagster's database did not answer: {cause} Check dagster.postgres_url.") from None
    with instance:
        yield instance


def run_job(
    project: Project,
    instance: dg.DagsterInstance,
    definitions: dg.Definitions,
    job: str,
    config: dict[str, Any] | None = None,
    **options: Any,
) -> Ran:
    resolved = dg.Definitions.merge(build.common(project), definitions).resolve_job_def(named(project, job))
    result = resolved.execute_in_process(
        _QUIET | (config or {}), instance, raise_on_error=False, tags=this_process(), **options
    )
    ran = Ran()
    for event in result.get_asset_materialization_events():
        made = event.step_materialization_data.materialization
        if made.partition:
            continue
        ran.built[sql_name(made.asset_key)] = {
            key: value.value for key, value in made.metadata.items() if isinstance(value.value, int | str)
        }
    for event in result.all_events:
        if event.event_type == dg.DagsterEventType.ASSET_OBSERVATION:
            ran.told += filter(None, [event.asset_observation_data.asset_observation.description])
    for check in result.get_asset_check_evaluations():
        if not check.passed and check.severity == dg.AssetCheckSeverity.WARN:
            ran.warnings.append(f"{sql_name(check.asset_key)}: {check.check_name}: {check.description or 'failed'}")
    if not result.success:
        ran.error = _error_of(project, result)
    alerts.run_ended(project, job, has_failed=not result.success, run=result.run_id)
    return ran


def _error_of(project: Project, result: dg.ExecuteInProcessResult) -> LakehouseError:
    for event in result.all_events:
        data: Any = event.event_specific_data
        if event.is_step_failure and data.user_failure_data:
            code = data.user_failure_data.metadata.get("exit_code")
            return (UsageError if code and code.value == UsageError.exit_code else LakehouseError)(
                data.user_failure_data.description
            )
        if (event.is_step_failure or event.is_run_failure) and data.error:
            if "Interrupted" in (data.error.cls_name or ""):
                raise KeyboardInterrupt
            log.debug("%s", project.redact(data.error.to_string()))
            return LakehouseError(
                project.redact(f"{(data.error.cause or data.error).message.strip()} (--debug shows where)")
            )
    raise KeyboardInterrupt


def sync_table(project: Project, table: Table, begun: BegunSync | None = None) -> Ran:
    with instance_of(project) as instance:
        return run_job(
            project,
            instance,
            build.of_tables(project, [table], begun),
            f"sync_{table.name}",
            run_id=begun and begun.run,
        )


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


def report_checks(project: Project, instance: dg.DagsterInstance, name: str, results: Iterable[CheckResult]) -> None:
    for result in results:
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(**events.check_fields(project, name, result)))


def report_sync(instance: dg.DagsterInstance, engine: Engine, table: Table, synced: Synced) -> None:
    """For work that was done outside a run."""
    project = engine.project
    for key, metadata, version in events.materializations(engine, table, synced):
        instance.report_runless_asset_event(
            dg.AssetMaterialization(key, metadata=metadata, tags={"dagster/data_version": version})
        )
    for day in days.built(
        engine.project, days.days_key(project, table), days.days_of(engine.project, synced.applied.extents)
    ):
        instance.report_runless_asset_event(day)
    report_checks(project, instance, table.name, synced.applied.checks.values())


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
