"""A client's session on the project's engine."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import re
import time
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable
from lakehouse_orchestration.spark import remote_engine
from lakehouse_orchestration.spark.active_session import activate
from lakehouse_orchestration.spark.connect_server import Endpoint, engine_server, ensure_engine
from lakehouse_orchestration.spark.servers import LOOPBACK
from lakehouse_orchestration.storage.bucket import is_store_error
from lakehouse_orchestration.storage.object_path import Location, ObjectPath, fences
from lakehouse_orchestration.storage.project import Project

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from lakehouse_orchestration.storage.delta_log import DeltaLog

log = logging.getLogger(__name__)

DELTA = "spark.databricks.delta."

# Results rest on these, so they are set in each session, on a remote engine too.
_SESSION = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    # Spark fails with "key not found" when it carries a pinned frame's constraints through a union.
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInWrite": "CORRECTED",
    # Spark's default, INT96, has no statistics.
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.compression.codec": "zstd",
    # Each change is written three times, so speed counts for more than the last few per cent of size.
    "parquet.compression.codec.zstd.level": "1",
    # Every source of a MERGE is staged in files, or pinned.
    "spark.databricks.delta.merge.materializeSource": "none",
    # An unfinished step is undone by RESTORE, however long ago it was killed.
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
}


class Engine:
    """Connects on first use, so that work with nothing to do starts no JVM."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.session_id = str(uuid.uuid4())
        self._spark: SparkSession | None = None
        self._endpoint: Endpoint | None = None
        # The Dagster run that it works for.
        self.run: str | None = None
        # What started that work, for the audit table.
        self.via = "command"
        # Set once it has taken a lock, since an engine that writes must pass more checks.
        self.is_writer = False
        self._checked_as_writer: bool | None = None
        # Each Delta log as it was last seen, so that the next look reads only what is new.
        self.logs: dict[Location, DeltaLog] = {}
        # After tasks have failed on the executors, their work stays in this process until then.
        self.tasks_not_before = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process has no session."""
        return Engine, (self.project,)

    @property
    def is_unattended(self) -> bool:
        return self.via.startswith(("sensor", "schedule"))

    @property
    def endpoint(self) -> Endpoint:
        self._endpoint = self._endpoint or ensure_engine(self.project)
        return self._endpoint

    @property
    def ui(self) -> str | None:
        """Spark's own UI, where that is known without starting anything."""
        settings = self.project.settings.spark
        running = None if settings.remote else engine_server(self.project).running()
        return settings.ui_url or (f"http://{LOOPBACK}:{running['ui']}" if running else None)

    @property
    def spark(self) -> SparkSession:
        fences.check()
        if self._spark is None:
            self._checked_as_writer = None
            settings = self.project.settings.spark
            own = {key: value for key, value in _SESSION.items() if key not in settings.conf}
            self._spark = self._connect(self.session_id, own | (settings.conf if settings.remote else {}))
            # A pinned DataFrame that is collected at exit, with its session open, hangs the interpreter.
            atexit.register(self.close)
        activate(self._spark)
        if self._checked_as_writer != self.is_writer:
            if self.project.settings.spark.remote or isinstance(self.project.storage, ObjectPath):
                facts = _set_values(self._spark, remote_engine.FACTS)
                remote_engine.check(self._spark, self.project, facts, writes=self.is_writer)
            self._checked_as_writer = self.is_writer
        return self._spark

    def _connect(self, session_id: str, conf: dict[str, str]) -> SparkSession:
        from pyspark.sql.connect.client.core import DefaultChannelBuilder
        from pyspark.sql.connect.client.retries import DefaultPolicy
        from pyspark.sql.connect.session import SparkSession as ConnectSession

        # Without it, `pyspark.sql.functions` looks for a JVM in this process.
        os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
        # These log each failure with its stack, and unredacted, before it is raised.
        for name in ("pyspark.sql.connect.logging", "DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            logging.getLogger(name).disabled = True
        channel = DefaultChannelBuilder(self.endpoint.url)
        channel.set("session_id", session_id)
        spark = ConnectSession.builder.channelBuilder(channel).create()
        # By default a client waits ten minutes for an engine that is gone.
        spark.client.set_retry_policies([DefaultPolicy(max_retries=4, max_backoff=2000)])
        deadline = time.monotonic() + 60
        while True:
            try:
                # Silent about the settings of the cluster itself, which a session cannot change.
                _set(spark, conf, silent=True)
                return cast("SparkSession", spark)
            except Exception as error:
                # A server of Spark 4.1 listens some seconds before it can make a session.
                if "No active or default Spark session" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def end_session(self, session_id: str) -> None:
        """Cancel what a killed client left running in the engine, and wait until it has stopped."""
        if not self.project.settings.spark.remote and not engine_server(self.project).running():
            return
        # The engine refuses a session that has already ended, which is as good.
        with contextlib.suppress(Exception):
            abandoned = self._connect(session_id, {})
            deadline = time.monotonic() + 30
            while abandoned.interruptAll() and time.monotonic() < deadline:
                time.sleep(0.5)
            abandoned.stop()

    def close(self) -> None:
        """End the session. The next use opens another, and starts the engine again if it is gone."""
        if self._spark is not None:
            atexit.unregister(self.close)
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                self._spark.stop()
        self._spark, self._endpoint, self.session_id = None, None, str(uuid.uuid4())

    @contextlib.contextmanager
    def explaining(self, doing: str) -> Iterator[None]:
        """Turn Spark's failures into errors with no stack trace and no secret."""
        try:
            yield
        except Exception as error:
            storage = self.project.storage
            if isinstance(storage, ObjectPath) and is_store_error(error):
                raise storage.bucket.failure(error) from None
            if not is_spark_error(error):
                raise
            cause = self.project.redact(brief(error))
            if re.search(r"RETRIES_EXCEEDED|UNAVAILABLE|INVALID_HANDLE|SparkContext|Socket closed", cause):
                self.close()
                advice = (
                    "Check spark.remote in lakehouse.yaml."
                    if self.project.settings.spark.remote
                    else f"The next run starts it again; its log is {engine_server(self.project).log}"
                )
                raise Unavailable(f"{doing}: the Spark engine does not answer. {advice}") from None
            kind = (
                Unavailable
                if re.search(r"(?i)concurrent|timeout|Unable to execute HTTP|fs\.s3a\.", cause)
                else LakehouseError
            )
            log.debug("%s", self.project.redact(str(error)))
            raise kind(f"{doing}: {cause}") from None


@contextlib.contextmanager
def configured(spark: SparkSession, settings: Mapping[str, str]) -> Iterator[None]:
    """Session settings for the length of a block. PySpark's own calls would make a round trip for each key."""
    from pyspark.sql.connect.proto import ConfigRequest

    client, keys = cast("Any", spark).client, list(settings)
    before = _set_values(spark, keys)
    _set(spark, settings)
    try:
        yield
    finally:
        client.config(ConfigRequest.Operation(unset=ConfigRequest.Unset(keys=keys)))
        if before:
            _set(spark, before)


def _set(spark: Any, settings: Mapping[str, str], *, silent: bool = False) -> None:
    from pyspark.sql.connect.proto import ConfigRequest, KeyValue

    pairs = [KeyValue(key=key, value=value) for key, value in settings.items()]
    spark.client.config(ConfigRequest.Operation(set=ConfigRequest.Set(pairs=pairs, silent=silent)))


def _set_values(spark: SparkSession, keys: Sequence[str]) -> dict[str, str]:
    from pyspark.sql.connect.proto import ConfigRequest

    asked = ConfigRequest.Operation(get_option=ConfigRequest.GetOption(keys=keys))
    return {key: value for key, value in cast("Any", spark).client.config(asked).pairs if value is not None}


def is_spark_error(error: BaseException) -> bool:
    return type(error).__module__.startswith(("pyspark", "grpc"))


def brief(error: BaseException, limit: int | None = 1500) -> str:
    """Spark's message without its stack trace and query plan."""
    text = re.split(r"\n+JVM stacktrace|\n\s+at |;\n|\nDriver stacktrace", str(error))[0]
    text = re.sub(r"^.*Lost task .*? executor \w+\): ", "", text, flags=re.DOTALL)
    return re.sub(r" ?SQLSTATE: \w+", "", text).strip()[:limit]
