"""The metrics, measured from the stored tables, Kafka's offsets and Spark's REST API. Needs no JVM."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from lakehouse_orchestration.config import urls
from lakehouse_orchestration.monitoring import alerts
from lakehouse_orchestration.operations.mirrors.status import MirrorStatus, mirror_statuses
from lakehouse_orchestration.operations.status import Status
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.upkeep import targets
from lakehouse_orchestration.upkeep.health import Health, health_of

METRICS = {
    "lag_seconds": "The age of the oldest record that silver has not applied.",
    "unread": "Offsets or files that bronze does not have yet.",
    "waiting": "Records in bronze that silver has not applied.",
    "applied_records": "The total number of records that silver has processed.",
    "batch_seconds": "How long the last sync with records took.",
    "batch_records": "How many records that was.",
    "rows": "Rows, by layer.",
    "quarantined_share": "The share of records that are in quarantine.",
    "failed_checks": "Checks whose latest result is a failure.",
    "stopped": "1 while the table is blocked, stopped at a gap, unreadable, or cut off from Kafka.",
    "paused": "1 while the table is paused.",
    "connector_up": "1 while a mirror's connector is running.",
    "slot_bytes": "The log that a mirror's replication slot keeps in the database.",
    "waiting_topics": "The topics of a mirror that have no table yet.",
    "failed_jobs": "Jobs whose last run failed.",
    "files": "Data files of a stored table.",
    "small_files": "Files that compaction would merge.",
    "deleted_share": "The share of stored rows that deletion vectors hide.",
    "log_bytes": "The size of the Delta log.",
    "log_damaged": "1 while the Delta log cannot be read.",
    "spark_up": "1 while Spark's UI answers.",
    "spark_heap_peak_bytes": "The sum of the peak heap use of the driver and each executor.",
    "spark_storage_bytes": "Spark's memory that holds cached rows.",
    "spark_shuffle_read_bytes": "Shuffle bytes read since the engine started.",
    "spark_shuffle_write_bytes": "Shuffle bytes written since the engine started.",
    "spark_failed_tasks": "Tasks that have failed since the engine started.",
}
# A stats lists a table's whole log, so each round takes only the stalest.
_HEALTH_SECONDS, _SURVEY_SECONDS = 300, 10


@dataclass(frozen=True)
class Sample:
    name: str
    value: float
    labels: dict[str, str]


def _samples(values: dict[str, float | None], **labels: str) -> Iterator[Sample]:
    return (Sample(name, float(value), labels) for name, value in values.items() if value is not None)


def _of_table(status: Status) -> Iterator[Sample]:
    table, held, batch = status.table, status.rows.get("quarantine", 0), status.last_batch
    yield from _samples(
        {"stopped": status.is_stopped or bool(status.source_problem), "paused": status.state == "paused"}, table=table
    )
    if status.state == "failed":
        return
    values = {"lag_seconds": status.lag_seconds, "unread": status.unread, "waiting": status.waiting}
    values |= {"applied_records": status.records, "quarantined_share": held / max(1, status.records)}
    values |= {"batch_seconds": batch.seconds, "batch_records": batch.records} if batch else {}
    yield from _samples(values | {"failed_checks": sum(not check.passed for check in status.checks)}, table=table)
    for layer, rows in status.rows.items():
        yield from _samples({"rows": rows}, table=table, layer=layer)


def _of_mirror(status: MirrorStatus) -> Iterator[Sample]:
    is_up = None if status.connector is None else status.connector == "running"
    values = {"connector_up": is_up, "slot_bytes": status.slot_bytes, "waiting_topics": len(status.waiting)}
    return _samples({**values}, mirror=status.mirror)


def _of_files(name: str, health: Health) -> Iterator[Sample]:
    values = {"files": health.files, "small_files": health.small_files, "deleted_share": health.deleted_share}
    known = {} if health.problem else values | {"log_bytes": health.log_bytes}
    return _samples({**known, "log_damaged": bool(health.problem)}, stored=name)


def _of_spark(ui: str) -> Iterator[Sample]:
    def ask(path: str) -> Any:
        return json.loads(urls.request(f"{ui.rstrip('/')}/api/v1/applications{path}", timeout=5))

    values: dict[str, float | None] = {"spark_up": 0}
    with contextlib.suppress(OSError, ValueError, LookupError):
        executors = ask(f"/{quote(ask('')[0]['id'])}/allexecutors")
        live = [each for each in executors if each["isActive"]]
        values = {
            "spark_up": 1,
            "spark_heap_peak_bytes": sum(each.get("peakMemoryMetrics", {}).get("JVMHeapMemory", 0) for each in live),
            "spark_storage_bytes": sum(each["memoryUsed"] for each in live),
            "spark_shuffle_read_bytes": sum(each["totalShuffleRead"] for each in executors),
            "spark_shuffle_write_bytes": sum(each["totalShuffleWrite"] for each in executors),
            "spark_failed_tasks": sum(each["failedTasks"] for each in executors),
        }
    return _samples(values)


class Meter:
    def __init__(self) -> None:
        self._health: dict[str, tuple[float, Health]] = {}

    def measure(self, project: Project, statuses: list[Status]) -> list[Sample]:
        samples = [sample for status in statuses for sample in _of_table(status)]
        samples += [sample for status in mirror_statuses(project) for sample in _of_mirror(status)]
        if ui := Engine(project).ui:
            samples += _of_spark(ui)
        # With the storage down, the rest is still worth telling.
        with alerts.tolerated("Measuring the files"):
            samples += _samples({"failed_jobs": alerts.failed_jobs(project)})
            samples += [sample for name, health in self._surveyed(project) for sample in _of_files(name, health)]
        own = {"environment": project.environment or "default"}
        return [Sample(each.name, each.value, each.labels | own) for each in samples]

    def _surveyed(self, project: Project) -> list[tuple[str, Health]]:
        stored, started = targets.all_targets(project), time.time()
        ages = {target.name: started - self._health.get(target.name, (0.0,))[0] for target in stored}
        for target in sorted(stored, key=lambda target: -ages[target.name]):
            if ages[target.name] > _HEALTH_SECONDS and time.time() - started < _SURVEY_SECONDS:
                self._health[target.name] = started, health_of(project, target)
        return [(name, health) for name, (_, health) in self._health.items() if name in ages]
