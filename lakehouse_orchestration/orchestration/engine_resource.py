"""What the built-in steps need of the resource `lakehouse_spark`. A command's run gets only this, and no PySpark."""

import contextlib
import os
import socket
import threading
from typing import Any

import dagster as dg
from pydantic import PrivateAttr

from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.processes import identify
from lakehouse_orchestration.storage.project import Project, load_project
from lakehouse_orchestration.tables import audit_trail

PROCESS_TAG = "lakehouse/process"


def this_process() -> dict[str, str]:
    """Dagster does not notice every killed run; with this tag a sensor can."""
    return {PROCESS_TAG: f"{identify(os.getpid())}@{socket.gethostname()}"}


def _keep_alive(instance: dg.DagsterInstance, run: str, ended: threading.Event) -> None:
    """A new tag moves the time of the run's last update, by which other hosts see that it is alive."""
    while not ended.wait(30):
        with contextlib.suppress(Exception):  # Dagster's database may be down for a moment.
            instance.add_run_tags(run, {"lakehouse/alive_at": audit_trail.now().isoformat(timespec="seconds")})


def _started_by(run: dg.DagsterRun) -> str:
    for kind in ("sensor", "schedule"):
        if name := run.tags.get(f"dagster/{kind}_name"):
            return f"{kind} {name}"
    return "Dagster's UI" if run.remote_job_origin else "command"


class LakehouseEngine(dg.ConfigurableResource[Any]):
    project_dir: str
    environment: str | None = None
    _engine: Engine | None = PrivateAttr(default=None)
    _run: str | None = PrivateAttr(default=None)
    _via: str = PrivateAttr(default="command")
    _ended: Any = PrivateAttr(default=None)
    _heartbeat: threading.Thread | None = PrivateAttr(default=None)

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        self._run = context.run.run_id if context.run else None
        self._via = _started_by(context.run) if context.run else "command"
        if context.instance and context.run and context.instance.has_run(context.run.run_id):
            context.instance.add_run_tags(context.run.run_id, this_process())
            self._ended = threading.Event()
            arguments = (context.instance, context.run.run_id, self._ended)
            self._heartbeat = threading.Thread(target=_keep_alive, args=arguments, daemon=True)
            self._heartbeat.start()

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        if self._heartbeat:
            self._ended.set()
            self._heartbeat.join()
        if self._engine:
            self._engine.close()
        self._engine = None

    def engine(self, project: Project | None = None) -> Engine:
        if self._engine and project and project.root != self._engine.project.root:
            # One run can have the assets of several lakehouses.
            self._engine.close()
            self._engine = None
        self._engine = self._engine or Engine(project or load_project(self.project_dir, self.environment))
        self._engine.run, self._engine.via = self._run, self._via
        return self._engine


def running_on(resource: type[LakehouseEngine], project: Project) -> dg.Definitions:
    spark = resource(project_dir=str(project.root), environment=project.environment)
    return dg.Definitions(resources={"lakehouse_spark": spark}, executor=dg.in_process_executor)
