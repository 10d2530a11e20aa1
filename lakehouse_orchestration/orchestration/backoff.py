"""When a sensor may launch a job again: not beside an active run, and ever later after failures."""

from __future__ import annotations

import datetime
import itertools
import socket
import time

import dagster as dg

from lakehouse_orchestration.config.settings import SensorSettings
from lakehouse_orchestration.orchestration.engine_resource import PROCESS_TAG
from lakehouse_orchestration.storage.processes import live_process

_STATUS = dg.DagsterRunStatus
_ACTIVE = [_STATUS.QUEUED, _STATUS.NOT_STARTED, _STATUS.STARTING, _STATUS.STARTED, _STATUS.CANCELING]
_LONGEST_SILENCE = datetime.timedelta(minutes=3)
# A cluster may first have to start a machine and pull an image.
_LONGEST_START = datetime.timedelta(hours=1)
_MAX_BACKOFF_SECONDS = 600
_STOPPED_SECONDS = 3600


def _is_dead(record: dg.RunRecord) -> bool:
    """A run on this host is known by its process. One on another says every half minute that it is alive."""
    run = record.dagster_run
    process, _, host = run.tags.get(PROCESS_TAG, "").partition("@")
    silent_for = datetime.datetime.now(datetime.UTC) - record.update_timestamp.replace(tzinfo=datetime.UTC)
    # Until it starts, a run that repeats another has that one's tags.
    if not process or run.status in (_STATUS.QUEUED, _STATUS.STARTING):
        return run.status != _STATUS.QUEUED and silent_for > _LONGEST_START
    return live_process(process) is None if host == socket.gethostname() else silent_for > _LONGEST_SILENCE


def reason_to_wait(
    instance: dg.DagsterInstance, job: str, settings: SensorSettings, changed_at: float, mend: str
) -> str | None:
    """Failures from before `changed_at`, when the project's files last changed, are forgiven."""
    is_active = False
    # A dead run of any of the project's jobs would keep its slot for ever.
    for record in instance.get_run_records(dg.RunsFilter(statuses=_ACTIVE)):
        is_own = record.dagster_run.job_name == job
        if not ((is_own or PROCESS_TAG in record.dagster_run.tags) and _is_dead(record)):
            is_active |= is_own
        elif (run := instance.get_run_by_id(record.dagster_run.run_id)) and not run.is_finished:
            instance.report_run_failed(run, "Its process is gone.")
    if is_active:
        return "A run is active."
    recent = instance.get_run_records(dg.RunsFilter(job_name=job), limit=settings.retries + 1)
    failed = list(
        itertools.takewhile(
            lambda each: each.dagster_run.status == _STATUS.FAILURE and (each.end_time or 0) > changed_at, recent
        )
    )
    if not failed:
        return None
    has_stopped = len(failed) > settings.retries
    pause = _STOPPED_SECONDS if has_stopped else min(_MAX_BACKOFF_SECONDS, settings.backoff * 2 ** (len(failed) - 1))
    left = (failed[0].end_time or 0) + pause - time.time()
    if left <= 0:
        return None
    if has_stopped:
        return (
            f"Stopped after {len(failed)} failed runs; it now tries once an hour. Fix the cause that the last "
            f"run shows, and run `{mend}`."
        )
    return f"The last run failed; trying again in {left:.0f} s."
