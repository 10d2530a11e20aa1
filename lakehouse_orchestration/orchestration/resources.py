"""The Spark resource: dagster-pyspark's lazy one, on the project's warm engine."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any

import dagster as dg
from dagster_pyspark import LazyPySparkResource
from pydantic import PrivateAttr

from lakehouse_orchestration.config.errors import Busy, LakehouseError
from lakehouse_orchestration.spark import catalog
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


class LakehouseSpark(LazyPySparkResource):
    """Its config names only the project's folder, so that no secret reaches a run's config."""

    project_dir: str
    environment: str | None = None
    spark_config: dict[str, Any] = {}
    _engine: Engine | None = PrivateAttr(default=None)
    _run: str | None = PrivateAttr(default=None)
    _via: str = PrivateAttr(default="command")
    _ended: Any = PrivateAttr(default=None)
    _heartbeat: threading.Thread | None = PrivateAttr(default=None)
    _spark_session: Any = PrivateAttr(default=None)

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
        self._engine = self._spark_session = None

    def engine(self, project: Project | None = None) -> Engine:
        if self._engine and project and project.root != self._engine.project.root:
            # One run can have the assets of several lakehouses.
            self._engine.close()
            self._engine = None
        self._engine = self._engine or Engine(project or load_project(self.project_dir, self.environment))
        self._engine.run, self._engine.via = self._run, self._via
        return self._engine

    def _init_session(self) -> None:
        """For users' own assets, which can then name `silver.orders`."""
        if self._spark_session is None:
            self._spark_session = self.engine().spark
            for key, value in self.spark_config.items():
                self._spark_session.conf.set(key, value)
            catalog.register(self._spark_session, self.engine().project)


class _ToRunLog(logging.Handler):
    def __init__(self, run_log: logging.Logger) -> None:
        super().__init__(logging.INFO)
        self.run_log = run_log

    def emit(self, record: logging.LogRecord) -> None:
        self.run_log.log(record.levelno, record.getMessage())


@contextlib.contextmanager
def logging_to(run_log: logging.Logger) -> Iterator[None]:
    logger, handler = logging.getLogger("lakehouse_orchestration"), _ToRunLog(run_log)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def reporting(run_log: logging.Logger) -> Iterator[None]:
    """Put the package's log in the run's, and its errors without their stack."""
    with logging_to(run_log):
        try:
            yield
        except LakehouseError as error:
            raise failure([error]) from None


@contextlib.contextmanager
def unless_busy() -> Iterator[None]:
    """A sensor or a schedule comes back by itself, so a table that is locked for long is no failure."""
    try:
        yield
    except Busy as error:
        logging.getLogger(__name__).warning("%s", error)


def failure(errors: list[LakehouseError]) -> dg.Failure:
    return dg.Failure("\n".join(map(str, errors)), metadata={"exit_code": max(error.exit_code for error in errors)})
