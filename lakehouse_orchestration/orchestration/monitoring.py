"""The sensor that measures, and that sees how the daemon's runs end."""

import datetime
import json
import time

import dagster as dg

from lakehouse_orchestration.monitoring import alerts
from lakehouse_orchestration.monitoring.metrics import Meter
from lakehouse_orchestration.monitoring.rounds import take_round
from lakehouse_orchestration.project.loading import Project
from lakehouse_orchestration.project.watching import ProjectWatcher

_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]


def _cause(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    kinds = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    for record in instance.get_records_for_run(run.run_id, of_type=kinds).records:
        event = record.event_log_entry.get_dagster_event()
        told = getattr(event.event_specific_data, "user_failure_data", None)
        return f"{told.description if told else event.message} (run {run.run_id})"
    return f"See run {run.run_id}."


def _tell_of_runs(project: Project, instance: dg.DagsterInstance, since: float) -> bool:
    after, is_told = datetime.datetime.fromtimestamp(since, datetime.UTC), True
    for record in instance.get_run_records(dg.RunsFilter(statuses=_ENDED, updated_after=after), ascending=True):
        run = record.dagster_run
        # A command tells of its own runs at once.
        if run.remote_job_origin:
            is_told &= alerts.run_ended(project, run.job_name, None if run.is_success else _cause(instance, run))
    return is_told


def monitoring_definitions(watcher: ProjectWatcher) -> dg.Definitions:
    project, meter = watcher.current(), Meter()
    if not project.settings.monitoring.is_on:
        return dg.Definitions()

    @dg.sensor(
        name="monitoring",
        minimum_interval_seconds=project.settings.monitoring.interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Sends metrics to Datadog, and calls the webhook for a failed run, a blocked table or lag.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        started = time.time()
        if _tell_of_runs(project, context.instance, json.loads(context.cursor or str(started))):
            context.update_cursor(json.dumps(started))
        take_round(project, meter, wants_samples=False)
        return dg.SkipReason("Measured.")

    return dg.Definitions(sensors=[sensor])
