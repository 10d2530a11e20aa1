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

from lakehouse_orchestration.config import aws
from lakehouse_orchestration.spark import spark_settings
from lakehouse_orchestration.spark.idle_watch import live_clients, register_client
from lakehouse_orchestration.spark.java import find_java, spark_home
from lakehouse_orchestration.spark.servers import LOOPBACK, Server, free_port, listens
from lakehouse_orchestration.spark.spark_settings import JAVA_OPTIONS
from lakehouse_orchestration.spark.trust_store import trust_options
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)
_USUAL_UI_PORT = 4040
# Spark's own main class for the server forces a class loader for each session. So the server runs as a plug-in of this.
_APPLICATION = """\
import os, time, pyspark.sql
jvm, session = os.getppid(), pyspark.sql.SparkSession(pyspark.SparkContext())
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
    # It keeps the credentials that it started with.
    account = aws.environment() if project.settings.is_on_s3 else ()
    settings = hashlib.sha256(json.dumps([_settings(project), JAVA_OPTIONS, account]).encode()).hexdigest()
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
    return spark_settings.anywhere(project) | spark_settings.ONE_MACHINE | project.settings.spark.conf


def _property(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n")


def submission(project: Project, folder: Path, conf: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command that runs a Connect server in `folder`, and what it adds to the environment."""
    conf, jars = dict(conf), list(map(str, spark_settings.jars(with_s3=project.settings.is_on_s3)))

    def extend(key: str, own: list[str], separator: str) -> None:
        conf[key] = separator.join(filter(None, [*own, conf.get(key)]))

    extend("spark.driver.extraClassPath", jars, ":")
    authority = os.environ.get("AWS_CA_BUNDLE") if project.settings.is_on_s3 else None
    trusted = [f'"{option}"' for option in trust_options(folder, authority)] if authority else []
    extend("spark.driver.extraJavaOptions", [*JAVA_OPTIONS, *trusted], " ")
    if not conf["spark.master"].startswith("local"):
        # The driver serves them, so the workers need no copy.
        extend("spark.jars", jars, ",")
        extend("spark.executor.extraJavaOptions", [each for each in JAVA_OPTIONS if "log4j" not in each], " ")
    # In a file, since a command line is there for every user of the machine to read.
    properties = "".join(f"{key}={_property(value)}\n" for key, value in conf.items())
    write_atomically(folder / "spark.properties", properties, private=True)
    write_atomically(folder / "log4j2.properties", _LOGGING)
    write_atomically(folder / "application.py", _APPLICATION)
    command = ["env", "-u", "SPARK_REMOTE", "-u", "SPARK_DAEMON_MEMORY", "-u", "SPARK_CONNECT_MODE"]
    command += ["-u", "SPARK_CONNECT_MODE_ENABLED"]
    command += ["bash", str(spark_home() / "bin" / "spark-submit"), "--properties-file", "spark.properties"]
    environment = {
        "JAVA_HOME": str(Path(find_java()).resolve().parent.parent),
        "SPARK_HOME": str(spark_home()),
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "TZ": "UTC",
    }
    return [*command, "application.py"], environment


def _start(project: Project, server: Server, settings: str) -> None:
    port, ui, token = (
        free_port(),
        server.choose_port(server.last_record().get("ui", _USUAL_UI_PORT)),
        secrets.token_hex(24),
    )
    shutil.rmtree(server.folder / "scratch", ignore_errors=True)
    conf = {"spark.ui.port": str(ui), "spark.local.dir": "scratch"} | _settings(project)
    command, environment = submission(project, server.folder, conf | {"spark.connect.grpc.binding.port": str(port)})
    environment |= {"SPARK_LOCAL_IP": LOOPBACK, "SPARK_CONNECT_AUTHENTICATE_TOKEN": token}
    log.info("Starting Spark")
    server.start(command, environment, port=port, ui=ui, token=token, settings=settings)
    watch = [sys.executable, "-m", "lakehouse_orchestration.spark.idle_watch"]
    quiet = subprocess.DEVNULL
    subprocess.Popen(
        [*watch, str(server.folder), str(project.settings.spark.idle_stop)],
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    )
