"""The embedded engine: one warm Spark Connect server a project."""

import hashlib
import json
import logging
import os
import secrets
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lakehouse_orchestration.engine.files import write_atomically
from lakehouse_orchestration.engine.idle_watch import live_clients, register_client
from lakehouse_orchestration.engine.jars import jars_for
from lakehouse_orchestration.engine.java import find_java, spark_home
from lakehouse_orchestration.engine.servers import LOOPBACK, Server, free_port, listens
from lakehouse_orchestration.project.loading import Project
from lakehouse_orchestration.project.settings import SECRET_KEY

log = logging.getLogger(__name__)
_USUAL_UI_PORT = 4040
_JAVA_OPTIONS = [
    # Outside UTC, Delta checks each commit by rebuilding the table's state.
    "-Duser.timezone=UTC",
    "-XX:+UseParallelGC",
    "-XX:+ExitOnOutOfMemoryError",
    "-Xss16m",
    "-XX:ReservedCodeCacheSize=512m",
    # By default the optimising compiler takes half of a small machine for minutes, mostly on Spark's planner.
    "-XX:Tier4InvocationThreshold=50000",
    "-XX:Tier4MinInvocationThreshold=6000",
    "-XX:Tier4CompileThreshold=150000",
    "-XX:Tier4BackEdgeThreshold=200000",
    "-Dlog4j2.configurationFile=log4j2.properties",
    # A damaged Avro record can claim any length, and the decoder allocates before it reads.
    f"-Dorg.apache.avro.limits.bytes.maxLength={16 << 20}",
    f"-Dorg.apache.avro.limits.string.maxLength={16 << 20}",
    f"-Dorg.apache.avro.limits.collectionItems.maxLength={4 << 20}",
]
# Spark's own main class for the server forces a class loader for each session. So the server runs as a plug-in of this.
_APPLICATION = """\
import os, time, pyspark
jvm, context = os.getppid(), pyspark.SparkContext()
while os.getppid() == jvm:
    time.sleep(1)
os._exit(0)
"""
_LOGGING = """\
rootLogger.level = warn
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{ISO8601} %p %c{1}: %m%n%ex{12}
"""


@dataclass(frozen=True)
class Endpoint:
    url: str
    ui: str | None


def engine_server(project: Project) -> Server:
    return Server("Spark engine", project.runtime / "spark")


def ensure_engine(project: Project, *, wait: bool = True) -> Endpoint:
    """The project's engine. The embedded one is started unless it runs."""
    if remote := project.settings.spark.remote:
        return Endpoint(remote.get_secret_value(), None)
    server = engine_server(project)
    settings = hashlib.sha256(json.dumps([_settings(project), _JAVA_OPTIONS]).encode()).hexdigest()
    with server.lock():
        running = server.running()
        if running and running["settings"] != settings and not live_clients(server):
            log.info("Restarting Spark, whose settings have changed")
            server.stop()
        register_client(server)
        if not server.running():
            _start(project, server, settings)
        record = server.last_record()
    if wait:
        server.wait_until(lambda: listens(record["port"]))
    # PySpark sends a token without TLS only to the name `localhost`.
    return Endpoint(f"sc://localhost:{record['port']}/;token={record['token']}", f"http://{LOOPBACK}:{record['ui']}")


def _settings(project: Project) -> dict[str, str]:
    """What suits one machine. A cluster keeps Spark's defaults."""
    return {
        "spark.master": "local[*]",
        "spark.app.name": f"lakehouse {project.root.name}",
        "spark.driver.memory": project.settings.spark.memory,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.driver.host": LOOPBACK,
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.sources.default": "delta",
        "spark.sql.shuffle.partitions": str(os.cpu_count() or 2),
        "spark.sql.adaptive.enabled": "false",
        "spark.databricks.delta.snapshotPartitions": "1",
        # Hadoop's usual local file system starts a process for each checksum file, and several for each rename.
        "spark.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
        "spark.delta.logStore.file.impl": "io.delta.storage.LocalLogStore",
        # With a class loader for each session, every run would compile its generated code again.
        "spark.sql.artifact.isolation.enabled": "false",
        # Read for each value of each row, and its default is slow to work out.
        "spark.sql.types.framework.enabled": "false",
        # The JVM only interprets a larger method, so Spark had better split it.
        "spark.sql.codegen.hugeMethodLimit": "8000",
        "spark.sql.codegen.cache.maxEntries": "2000",
        # The UI keeps every plan as text.
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.maxPlanStringLength": "20000",
        "spark.sql.ui.retainedExecutions": "100",
        "spark.ui.retainedJobs": "200",
        "spark.ui.retainedStages": "200",
        "spark.ui.showConsoleProgress": "false",
        # A batch's pinned rows are freed when the JVM collects their handle.
        "spark.cleaner.periodicGC.interval": "2min",
        "spark.redaction.regex": f"{SECRET_KEY.pattern}|truststore",
        # The UI shows each Connect request, Kafka's options among them.
        "spark.sql.redaction.string.regex": f'(?:{SECRET_KEY.pattern})[^"\\n]*"\\s+value: ".*',
        **project.settings.spark.conf,
    }


def _property(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n")


def _start(project: Project, server: Server, settings: str) -> None:
    java_home = Path(find_java()).resolve().parent.parent
    jars = jars_for("engine")
    log.info("Starting Spark")
    port, ui, token = (free_port(), free_port(server.last_record().get("ui", _USUAL_UI_PORT)), secrets.token_hex(24))
    shutil.rmtree(server.folder / "scratch", ignore_errors=True)
    conf = {"spark.ui.port": str(ui), "spark.local.dir": "scratch"} | _settings(project)
    conf["spark.connect.grpc.binding.port"] = str(port)
    conf["spark.driver.extraClassPath"] = f"{jars}/*:{conf.get('spark.driver.extraClassPath', '')}".rstrip(":")
    conf["spark.driver.extraJavaOptions"] = " ".join([*_JAVA_OPTIONS, conf.get("spark.driver.extraJavaOptions", "")])
    # In a file, since a command line is there for every user of the machine to read.
    properties = "".join(f"{key}={_property(value)}\n" for key, value in conf.items())
    write_atomically(server.folder / "spark.properties", properties, private=True)
    write_atomically(server.folder / "log4j2.properties", _LOGGING)
    write_atomically(server.folder / "application.py", _APPLICATION)
    command = ["env", "-u", "SPARK_REMOTE", "-u", "SPARK_DAEMON_MEMORY", "-u", "SPARK_CONNECT_MODE"]
    command += ["-u", "SPARK_CONNECT_MODE_ENABLED"]
    command += ["bash", str(spark_home() / "bin" / "spark-submit"), "--properties-file", "spark.properties"]
    command += ["application.py"]
    environment = {
        "JAVA_HOME": os.environ.get("JAVA_HOME") or str(java_home),
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_CONNECT_AUTHENTICATE_TOKEN": token,
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "TZ": "UTC",
    }
    server.start(command, environment, port=port, ui=ui, token=token, settings=settings)
    watch = [sys.executable, "-m", "lakehouse_orchestration.engine.idle_watch"]
    quiet = subprocess.DEVNULL
    subprocess.Popen(
        [*watch, str(server.folder), str(project.settings.spark.idle_stop)],
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    )
