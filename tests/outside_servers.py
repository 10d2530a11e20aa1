"""Real servers for the `services` tests, on loopback. They need Maven and PostgreSQL's programs."""

import contextlib
import os
import pathlib
import shutil
import signal
import subprocess
import tarfile
import tempfile

import psutil

from lakehouse_orchestration.spark.java import cache_folder
from lakehouse_orchestration.spark.servers import free_port, listens

from lake import wait_for

JAVA = ["java", "-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
CONNECT = [
    "org.apache.kafka:connect-runtime:4.3.1",
    "org.apache.kafka:connect-json:4.3.1",
    "io.debezium:debezium-connector-postgres:3.6.1.Final",
    "org.slf4j:slf4j-simple:1.7.36",
]
APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final"


def from_maven(name, *goal, dependencies=()):
    folder = cache_folder() / name
    if not folder.exists():
        assert shutil.which("mvn"), "install Maven: apt install maven"
        with tempfile.TemporaryDirectory() as scratch:
            tags = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
            listed = "".join(tags.format(*each.split(":")) for each in dependencies)
            pathlib.Path(scratch, "pom.xml").write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>test</artifactId>"
                f"<version>1</version><dependencies>{listed}</dependencies></project>"
            )
            subprocess.run(["mvn", "-q", *goal, "-DoutputDirectory=fetched"], cwd=scratch, check=True)
            folder.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(pathlib.Path(scratch, "fetched"), folder)
    return folder


@contextlib.contextmanager
def running(command, folder, ready, **environment):
    log = folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, env=os.environ | environment) as server,
    ):
        try:
            wait_for(lambda: server.poll() is not None or ready in log.read_text(), 180)
            assert server.poll() is None, log.read_text()[-3000:]
            yield
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]:
                    process.kill()


def connect(folder, **environment):
    """Leaving the block is a SIGKILL."""
    jars = from_maven("connect-3.6.1", "dependency:copy-dependencies", "-DincludeScope=runtime", dependencies=CONNECT)
    settings = pathlib.Path(__file__).parents[1] / "deploy" / "connect"
    command = [*JAVA, "-cp", f"{jars}/*", "org.apache.kafka.connect.cli.ConnectStandalone"]
    command += [settings / "worker.properties", settings / "postgres.properties"]
    return running(command, folder, "Processing messages", CONNECT_PORT=str(free_port()), **environment)


@contextlib.contextmanager
def apicurio(folder):
    with tarfile.open(
        next(from_maven("apicurio-2.3.1", "dependency:copy", f"-Dartifact={APICURIO}:tar.gz:all").iterdir())
    ) as archive:
        archive.extractall(folder, filter="data")
    port = free_port()
    options = [
        "-Dquarkus.http.host=127.0.0.1",
        f"-Dquarkus.http.port={port}",
        f"-DCoreEnvironmentBean.socketProcessIdPort={free_port()}",
    ]
    with running([*JAVA, *options, "-jar", next(folder.rglob("*-runner.jar"))], folder, "started in"):
        yield f"http://127.0.0.1:{port}/apis/ccompat/v6"


@contextlib.contextmanager
def postgres():
    found = shutil.which("initdb") or max(pathlib.Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert found, "install PostgreSQL: apt install postgresql"
    programs, port = pathlib.Path(found).resolve().parent, free_port()
    # PostgreSQL refuses to run as root.
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, "postgres")
        quietly = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **user}
        subprocess.run(
            [programs / "initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "-D", "data"], check=True, **quietly
        )
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "wal_level=logical",
            "fsync=off",
            "deadlock_timeout=50",
        ]
        command = [programs / "postgres", "-D", "data", "-p", str(port), *(f"--{each}" for each in settings)]
        with subprocess.Popen(command, **quietly) as server:
            try:
                wait_for(
                    lambda: (
                        listens(port)
                        and not subprocess.run(
                            [programs / "pg_isready", "-qh", "127.0.0.1", "-p", str(port)]
                        ).returncode
                    )
                )
                yield port
            finally:
                server.send_signal(signal.SIGQUIT)
