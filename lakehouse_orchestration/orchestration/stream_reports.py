"""Tells Dagster what a stream does, a few batches at a time, so that the UI stays true."""

from __future__ import annotations

import contextlib
import threading
import time

import dagster as dg

from lakehouse_orchestration.gold.windows import Windowed
from lakehouse_orchestration.governance import registering
from lakehouse_orchestration.ingest.sync import Synced
from lakehouse_orchestration.monitoring import alerts
from lakehouse_orchestration.orchestration.launching import report_sync
from lakehouse_orchestration.orchestration.outputs import job_name, output_key
from lakehouse_orchestration.orchestration.runs import instance_of
from lakehouse_orchestration.orchestration.windows import window_key, window_metadata
from lakehouse_orchestration.serving.output import Output
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project

_SECONDS, _FEW_TABLES = 10, 5


class StreamReporter(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._unsent: dict[str, tuple[Engine, Synced]] = {}
        self._windows: dict[str, Windowed] = {}
        # None for an output whose last update has failed.
        self._outputs: dict[str, tuple[Output, dict[str, int] | None]] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def add(self, engine: Engine, name: str, synced: Synced) -> None:
        with self._lock:
            self._unsent.setdefault(name, (engine, Synced()))[1].add(synced)

    def add_windows(self, windowed: Windowed) -> None:
        alerts.run_ended(windowed.engine.project, f"windows_{windowed.name}", has_failed=False)
        with self._lock:
            self._windows[windowed.name] = windowed

    def windows_failed(self, windowed: Windowed) -> None:
        alerts.run_ended(windowed.engine.project, f"windows_{windowed.name}", has_failed=True)

    def add_output(self, output: Output, numbers: dict[str, int] | None) -> None:
        with self._lock:
            self._outputs[output.label] = output, numbers

    def run(self) -> None:
        while not self._closing.wait(_SECONDS):
            self._send()
        self._send()

    def close(self) -> None:
        self._closing.set()
        self.join()

    def _send(self) -> None:
        """Whatever is wrong with Dagster, ingest goes on. Its storage is opened each time, in case it was wiped."""
        with self._lock:
            unsent, self._unsent, windows, self._windows = self._unsent, {}, self._windows, {}
            outputs, self._outputs = self._outputs, {}
        with contextlib.ExitStack() as opened:
            instances: list[dg.DagsterInstance] = []

            def instance(project: Project) -> dg.DagsterInstance:
                if not instances:
                    instances.append(opened.enter_context(instance_of(project)))
                return instances[0]

            for output, numbers in outputs.values():
                project = output.engine.project
                alerts.run_ended(project, job_name(output), has_failed=numbers is None)
                if numbers:
                    with alerts.tolerated(f"Reporting {output.label}"):
                        made = dg.AssetMaterialization(output_key(project, output), metadata=numbers)
                        instance(project).report_runless_asset_event(made)
            for name, (engine, synced) in unsent.items():
                project, started = engine.project, time.monotonic()
                if name not in project.tables:
                    continue
                alerts.run_ended(project, f"sync_{name}", has_failed=bool(synced.errors))
                with alerts.tolerated(f"Reporting {name}"):
                    registering.follow_table(project, project.table(name))
                with alerts.tolerated(f"Reporting {name}"):
                    report_sync(instance(project), engine, project.table(name), synced)
                # Dagster takes a fifth of a second for each table, and ingest needs the same processor.
                self._closing.wait(5 * (time.monotonic() - started) if len(unsent) > _FEW_TABLES else 0)
            for name, windowed in windows.items():
                project = windowed.engine.project
                registering.follow(project, [f"gold.{name}"])
                with alerts.tolerated(f"Reporting {name}"):
                    made = dg.AssetMaterialization(window_key(project, name), metadata=window_metadata(windowed))
                    instance(project).report_runless_asset_event(made)
