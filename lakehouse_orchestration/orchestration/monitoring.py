"""The sensor that measures, and that sees how the daemon's runs end."""

import datetime
import time

import dagster as dg

from lakehouse_orchestration.monitoring import alerts
from lakehouse_orchestration.monitoring.metrics import Meter
from lakehouse_orchestration.monitoring.rounds import take_round
from lakehouse_orchestration.orchestration.naming import named
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]


def _tell_of_runs(project: Project, instance: dg.DagsterInstance, since: float) -> float:
    """Returns the time up to which all is told."""
    ended = dg.RunsFilter(statuses=_ENDED, updated_after=datetime.datetime.fromtimestamp(since, datetime.UTC))
    for record in instance.get_run_records(ended, order_by="update_timestamp", ascending=True):
        run = record.dagster_run
        # A command tells of its own runs at once.
        job, prefix = run.job_name, f"{own}_" if (own := project.settings.dagster.key_prefix) else ""
        is_owed = run.remote_job_origin and job.startswith(prefix)
        if is_owed and not alerts.run_ended(
            project, job.removeprefix(prefix), has_failed=run.is_failure, run=run.run_id
        ):
            break
        since = record.update_timestamp.replace(tzinfo=datetime.UTC).timestamp()
    return since


def monitoring_definitions(watcher: ProjectWatcher) -> dg.Definitions:
    project, meter = watcher.current(), Meter()
    if not project.settings.monitoring.is_on:
        return dg.Definitions()

    @dg.sensor(
        name=named(project, "monitoring"),
        minimum_interval_seconds=project.settings.monitoring.interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Sends metrics to Datadog, and calls the webhook for a failed run, a blocked table or lag.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        context.update_cursor(str(_tell_of_runs(project, context.instance, float(context.cursor or time.time()))))
        take_round(project, meter, wants_samples=False)
        return dg.SkipReason("Measured.")

    return dg.Definitions(sensors=[sensor])
