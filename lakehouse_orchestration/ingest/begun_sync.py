"""A sync that is under way before the Dagster run that reports it."""

from __future__ import annotations

import contextlib
import threading
import uuid
from concurrent.futures import Future

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest.sync import Synced, sync
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.store import TableStore


class BegunSync:
    """`run` is the id that its run must have. `outcome` is None for a paused table."""

    def __init__(self, project: Project, table: Table) -> None:
        self.run, self.outcome = str(uuid.uuid4()), Future[Synced | None]()
        # A daemon, so that Ctrl-C ends it as it would end the run.
        threading.Thread(target=self._sync, args=(project, table), daemon=True).start()

    def _sync(self, project: Project, table: Table) -> None:
        try:
            with contextlib.closing(Engine(project)) as engine:
                engine.run = self.run
                synced = None if TableStore(engine, table.name).is_paused else sync(engine, table)
        except BaseException as error:  # The run raises it.
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(synced)
