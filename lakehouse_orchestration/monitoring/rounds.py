"""One look at all tables, as the sensor and `lakehouse monitor` take it."""

from __future__ import annotations

from lakehouse_orchestration.monitoring import alerts, exporters
from lakehouse_orchestration.monitoring.metrics import Meter, Sample
from lakehouse_orchestration.operations.status import statuses_of
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project


def take_round(project: Project, meter: Meter, *, wants_samples: bool) -> list[Sample]:
    settings, statuses = project.settings.monitoring, statuses_of(Engine(project), project.select(None))
    if settings.is_on:
        alerts.review(project, statuses)
    samples = meter.measure(project, statuses) if wants_samples or settings.dogstatsd else []
    if settings.dogstatsd:
        with alerts.tolerated("Sending to Datadog"):
            exporters.to_dogstatsd(settings.dogstatsd, samples)
    return samples
