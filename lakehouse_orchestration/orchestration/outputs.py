"""Online features and publications as assets, and the sensor that keeps them behind their tables."""

import contextlib
from typing import Any

import dagster as dg

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.gold.outputs import all_outputs
from lakehouse_orchestration.ingest.stream import stream_lock
from lakehouse_orchestration.monitoring import alerts
from lakehouse_orchestration.orchestration import naming
from lakehouse_orchestration.orchestration.backoff import reason_to_wait
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.events import check_fields, owners_of
from lakehouse_orchestration.orchestration.naming import asset_job, group, named, schedule
from lakehouse_orchestration.orchestration.run_log import failure, reporting
from lakehouse_orchestration.serving.online import CHECK, OnlineFeatures
from lakehouse_orchestration.serving.output import Output
from lakehouse_orchestration.serving.publisher import Publisher
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.locks import is_locked
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher


def output_key(project: Project, output: Output) -> dg.AssetKey:
    return naming.key(project, output.kind, output.name)


def job_name(output: Output) -> str:
    return f"update_{output.kind}_{output.name}"


def _opened(engine: Engine, label: str) -> contextlib.closing[Any]:
    return contextlib.closing(next(each for each in all_outputs(engine) if each.label == label))


def _asset(project: Project, output: Output) -> dg.AssetsDefinition:
    if isinstance(output, Publisher):
        kind, description = "kafka", f"The changes of {output.source}, in the topic `{output.publish.topic}`."
    else:
        assert isinstance(output, OnlineFeatures)
        kind = "redis" if project.settings.serving.url else "sqlite"
        description = output.declared.description or f"Online features over {output.source}."

    @dg.asset(
        key=output_key(project, output),
        deps=[naming.key(project, *output.source.split("."))],
        group_name=group(project, "serving"),
        kinds={kind},
        owners=owners_of(output.table) if output.table else None,
        description=description,
    )
    def updated(context: dg.AssetExecutionContext, lakehouse_spark: LakehouseEngine) -> dg.MaterializeResult[None]:
        with reporting(context.log), _opened(lakehouse_spark.engine(project), output.label) as own:
            return dg.MaterializeResult(metadata=own.update())

    return updated


def _check(project: Project, output: Output) -> dg.AssetChecksDefinition:
    @dg.asset_check(
        asset=output_key(project, output), name=CHECK, description="A sample of its keys has the values of silver."
    )
    def sampled(context: dg.AssetCheckExecutionContext, lakehouse_spark: LakehouseEngine) -> dg.AssetCheckResult:
        with reporting(context.log), _opened(lakehouse_spark.engine(project), output.label) as own:
            own.update()
            return dg.AssetCheckResult(
                **check_fields(project, "", own.check()) | {"asset_key": output_key(project, output)}
            )

    return sampled


def output_definitions(project: Project, watcher: ProjectWatcher) -> dg.Definitions:
    outputs, times = all_outputs(Engine(project)), project.settings.schedules
    if not outputs:
        return dg.Definitions()
    # A job for each, so that one which keeps failing does not make the others back off.
    jobs = [
        asset_job(project, job_name(each), dg.AssetSelection.assets(output_key(project, each)).without_checks())
        for each in outputs
    ]
    checks = [_check(project, each) for each in outputs if isinstance(each, OnlineFeatures)]
    checking = [asset_job(project, "feature_checks", dg.AssetSelection.checks(*checks))] if checks else []
    schedules = [schedule(project, job, times.table_checks) for job in checking]

    @dg.sensor(
        name=named(project, "serving"),
        jobs=jobs,
        minimum_interval_seconds=project.settings.sensors.interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Updates the online features and the publications that are behind, unless a stream keeps them.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        requests, problems = [], list[LakehouseError]()
        for each in outputs:
            try:
                if each.table and is_locked(project, stream_lock(each.table.name)):
                    continue
                waits = (
                    context.instance,
                    named(project, job_name(each)),
                    project.settings.sensors,
                    watcher.changed_at,
                    "lakehouse sync",
                )
                if each.is_due() and not reason_to_wait(*waits):
                    requests.append(dg.RunRequest(job_name=named(project, job_name(each))))
            except LakehouseError as error:
                alerts.run_ended(project, job_name(each), has_failed=True)
                problems.append(error)
        if problems and not requests:
            raise failure(problems)
        return dg.SensorResult(run_requests=requests) if requests else dg.SensorResult(skip_reason="None is due.")

    assets = [_asset(project, each) for each in outputs]
    return dg.Definitions(assets=assets, asset_checks=checks, jobs=jobs, schedules=schedules, sensors=[sensor])
