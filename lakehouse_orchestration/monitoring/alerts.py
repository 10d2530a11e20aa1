"""Calls the webhook when a trouble begins, and not again until it has ended.

An open trouble is a file in the storage, which all machines see. While that is down, a file on this machine stands in.
"""

from __future__ import annotations

import contextlib
import logging
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from lakehouse_orchestration.config import urls
from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.operations.status import Status, status_of
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.files import entries, write_atomically, write_new
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.audit_trail import now

log = logging.getLogger(__name__)

FAILED, BLOCKED, LAG, OUTAGE = "run_failed", "table_blocked", "lag", "outage"
_IN_OUTAGE = "told while the storage was down"
_TIMEOUT_SECONDS = 5


@contextlib.contextmanager
def tolerated(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Monitoring never fails a run.
        log.warning("%s failed: %s", doing, error)


def _marks(project: Project, kind: str, subject: str) -> tuple[Location, Path]:
    return project.state / "alerts" / f"{kind}.{subject}", project.runtime / "alerts" / f"{kind}.{subject}"


def failed_jobs(project: Project) -> int:
    return len(entries(project.state / "alerts", f"{FAILED}.*"))


def _begin(project: Project, kind: str, subject: str, message: str) -> None:
    shared, own = _marks(project, kind, subject)
    told_in_outage = own.exists() and own.read_text().startswith(_IN_OUTAGE)
    try:
        is_new = write_new(shared, f"open {uuid.uuid4()}".encode()) and not told_in_outage
        write_atomically(own, "open")
    except (LakehouseError, OSError):
        is_new = write_new(own, f"{_IN_OUTAGE} {uuid.uuid4()}".encode())
    try:
        if is_new:
            _call(project, kind, subject, message)
    except Exception:
        # So that the next round tries again.
        _end(project, kind, subject)
        raise


def _end(project: Project, kind: str, subject: str) -> None:
    for mark in reversed(_marks(project, kind, subject)):
        mark.unlink(missing_ok=True)


def _call(project: Project, kind: str, subject: str, message: str) -> None:
    if not (webhook := project.settings.monitoring.webhook):
        return
    url, environment = webhook.get_secret_value(), project.environment or "default"
    # Slack shows `text`, and would take < and & for markup.
    text = project.redact(f"[{project.root.name}, {environment}] {message}")[:1500]
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    body = {"text": text, "kind": kind, "subject": subject, "environment": environment, "at": now().isoformat()}
    urls.request(url, body, timeout=_TIMEOUT_SECONDS)


def run_ended(project: Project, job: str, *, has_failed: bool, run: str | None = None) -> bool:
    """False if the webhook is still owed a call. The error itself is not sent, since it may quote a row."""
    if not project.settings.monitoring.is_on:
        return True
    with tolerated("The webhook"):
        table, status = project.tables.get(job.removeprefix("sync_")) if job.startswith("sync_") else None, None
        if table:
            status = status_of(Engine(project), table, Kafka(project), asks_kafka=has_failed)
        if status and status.state in ("blocked", "stopped"):
            # That fails its runs too, and is told only as what it is.
            _begin(project, BLOCKED, status.table, status.problem or "")
        elif has_failed:
            _begin(
                project,
                FAILED,
                job,
                f"{job} failed. See {f'the run {run} in Dagster' if run else 'the log of the stream'}.",
            )
        else:
            _end(project, FAILED, job)
            # Without asking Kafka, nothing shows that a gap was accepted; but a run at a gap fails.
            if table:
                _end(project, BLOCKED, table.name)
        return True
    return False


def review(project: Project, statuses: Sequence[Status]) -> None:
    """Lag ends at half its bound, so that a table which hovers there is told of once."""
    unreadable = [status for status in statuses if status.state == "failed" or status.source_problem]
    with tolerated("The webhook"):
        # No run starts then, so none fails. One call stands for all the tables.
        if unreadable:
            cause = unreadable[0].source_problem or unreadable[0].problem
            _begin(
                project, OUTAGE, "tables", f"{', '.join(each.table for each in unreadable)} cannot continue: {cause}"
            )
        else:
            _end(project, OUTAGE, "tables")
    for status in (each for each in statuses if each not in unreadable):
        name, lag, bound = status.table, status.lag_seconds, project.tables[status.table].checks.max_lag
        with tolerated("The webhook"):
            if status.is_stopped:
                _begin(project, BLOCKED, name, status.problem or "")
                continue
            _end(project, BLOCKED, name)
            if lag is not None and lag > bound and status.state != "paused":
                _begin(project, LAG, name, f"{name} is {lag:,.0f} s behind; checks.max_lag is {bound:,} s.")
            elif lag is not None and lag <= bound / 2:
                _end(project, LAG, name)
