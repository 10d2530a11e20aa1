"""Real servers for the `services` tests, on loopback. The registry needs Maven."""

import contextlib
import pathlib
import shutil
import subprocess
import tarfile
import tempfile

from chaos.processes import running
from lakehouse_orchestration.spark.jars import fetch, jars_for
from lakehouse_orchestration.spark.java import cache_folder
from lakehouse_orchestration.spark.servers import free_port

from folders import ROOT

JAVA = ["java", "-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
MONGODB = [
    *(f"io.debezium:debezium-{name}:3.6.1.Final" for name in ("connector-mongodb", "sink")),
    *(
        f"org.mongodb:{name}:5.6.2"
        for name in ("bson", "bson-record-codec", "mongodb-driver-core", "mongodb-driver-sync")
    ),
]
APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final"


def from_maven(name, *goal):
    folder = cache_folder() / name
    if not folder.exists():
        assert shutil.which("mvn"), "install Maven: apt install maven"
        with tempfile.TemporaryDirectory() as scratch:
            pathlib.Path(scratch, "pom.xml").write_text(
                "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>test</artifactId>"
                "<version>1</version></project>"
            )
            subprocess.run(["mvn", "-q", *goal, "-DoutputDirectory=fetched"], cwd=scratch, check=True)
            folder.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(pathlib.Path(scratch, "fetched"), folder)
    return folder


def connect(folder, kind, **environment):
    """A worker with the files in deploy/connect. Leaving the block is a SIGKILL."""
    jars = [jars_for("connect"), *([fetch("mongodb", MONGODB)] if kind == "mongodb" else [])]
    settings = ROOT / "deploy" / "connect"
    command = [*JAVA, "-cp", ":".join(f"{each}/*" for each in jars), "org.apache.kafka.connect.cli.ConnectStandalone"]
    command += [settings / "worker.properties", settings / f"{kind}.properties"]
    return running(command, folder, "Starting streaming", **{"CONNECT_PORT": str(free_port())} | environment)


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
