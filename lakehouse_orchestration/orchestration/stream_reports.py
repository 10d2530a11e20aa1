"""Tells Dagster what a stream does, a few batches at a time, so that the UI stays true."""

from __future__ import annotations

import logging
import threading

from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.orchestration.launching import instance_of, report_sync
from lakehouse_orchestration.pipeline.syncing import Synced

log = logging.getLogger(__name__)
_SECONDS = 10


class StreamReporter(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._unsent: dict[str, tuple[Engine, Synced]] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def add(self, engine: Engine, name: str, synced: Synced) -> None:
        with self._lock:
            total = self._unsent.setdefault(name, (engine, Synced()))[1]
            total.landed.records += synced.landed.records
            total.landed.batches += synced.landed.batches
            total.applied.wrote(synced.applied.written if synced.applied.changed else None)
            total.applied.outcomes += synced.applied.outcomes
            total.applied.extents += synced.applied.extents
            total.applied.found(synced.applied.checks.values())
            total.errors = synced.errors

    def run(self) -> None:
        while not self._closing.wait(_SECONDS):
            self._send()
        self._send()

    def close(self) -> None:
        self._closing.set()
        self.join()

    def _send(self) -> None:
        with self._lock:
            unsent, self._unsent = self._unsent, {}
        for name, (engine, synced) in unsent.items():
            try:
                # Opened each time, since Dagster's storage may have been wiped.
                with instance_of(engine.project) as instance:
                    report_sync(instance, engine, engine.project.table(name), synced)
            except Exception as error:  # Whatever is wrong with Dagster, ingest goes on.
                log.warning("%s: could not report to Dagster: %s", name, error)
