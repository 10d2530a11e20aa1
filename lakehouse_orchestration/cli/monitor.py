from __future__ import annotations

import contextlib
import logging
import time
from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import project_of
from lakehouse_orchestration.config.errors import UsageError

log = logging.getLogger(__name__)


def monitor(
    context: typer.Context,
    once: Annotated[bool, typer.Option("--once", help="Measure once, and print it in Prometheus's format.")] = False,
) -> None:
    """Serve metrics to Prometheus, send them to Datadog, and call the webhook, until stopped.

    Example: lakehouse monitor --once
    """
    from lakehouse_orchestration.monitoring import alerts
    from lakehouse_orchestration.monitoring.exporters import Prometheus
    from lakehouse_orchestration.monitoring.metrics import Meter
    from lakehouse_orchestration.monitoring.rounds import take_round
    from lakehouse_orchestration.storage.watching import ProjectWatcher

    project, meter, prometheus = project_of(context), Meter(), Prometheus()
    settings, watcher = project.settings.monitoring, ProjectWatcher(project)
    if once:
        prometheus.samples = take_round(project, meter, wants_samples=True)
        print(prometheus.text(), end="")
        return
    if not settings.is_on:
        raise UsageError("Give monitoring.prometheus, dogstatsd or webhook in lakehouse.yaml, or add --once.")
    with prometheus.serving(settings.prometheus) if settings.prometheus else contextlib.nullcontext():
        log.info("Measuring every %s s", settings.interval)
        while True:
            samples = []
            with alerts.tolerated("Measuring"):
                samples = take_round(watcher.current(), meter, wants_samples=bool(settings.prometheus))
            prometheus.samples = samples
            time.sleep(settings.interval)
