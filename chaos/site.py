"""A project with a stream and a daemon. Like systemd, it starts again a service that has died, and does no more."""

import contextlib
import json
import sys

import psutil

from chaos.traffic import TOPIC
from lakehouse_orchestration.spark.servers import Server
from lakehouse_orchestration.storage.project import load_project

TABLES = {
    "streamed": {"history": True},
    "sensed": {},
    # Only Spark evaluates this constraint, so silver is written by Delta's MERGE, which outlives a killed stream.
    "on_spark": {"rules": [{"name": "counted", "sql": "bit_count(id) >= 0"}]},
}
_SETTINGS = {
    # Its batches are small, and each kill of the engine throws away what the optimising compiler has made.
    "spark": {"memory": "2g", "conf": {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}},
    # Faults come seconds apart, so the usual pauses after a failure would outlast the campaign.
    "sensors": {"backoff": "1s", "retries": 100},
    "upkeep": {"retention": "1m"},
}


class Site:
    def __init__(self, root):
        self.root, self._services, self._started, self.traffic = root, {}, [], None
        (root / "tables").mkdir(parents=True)
        (root / "lakehouse.yaml").write_text(json.dumps(_SETTINGS))
        for name, keys in TABLES.items():
            columns = {"id": "bigint", "balance": "bigint"}
            table = {"source": {"topic": TOPIC, "format": "debezium"}, "key": ["id"], "columns": columns}
            table |= {"subject": "id", "new_columns": "add"} | keys
            (root / "tables" / f"{name}.yaml").write_text(json.dumps(table))
        self.project = load_project(root)

    def start(self, *arguments):
        with (self.root / f"{arguments[0]}.log").open("a") as log:
            command = [sys.executable, "-m", "lakehouse_orchestration", "--project", str(self.root), *arguments]
            return self.adopt(psutil.Popen(command, stdout=log, stderr=log))

    def adopt(self, process):
        self._started.append(process)
        return process

    def commands(self):
        return [process for process in self._started if process.poll() is None]

    def server(self, name):
        return Server(name, self.project.runtime / name)

    @property
    def stream(self):
        return self._services["stream"]

    def supervise(self):
        if "stream" not in self._services or self.stream.poll() is not None:
            self._services["stream"] = self.start("stream", "streamed", "on_spark")
        if not self.server("ui").running() and ("up" not in self._services or self._services["up"].poll() is not None):
            self._services["up"] = self.start("up")

    def progress(self, name, layer="silver"):
        """From the copy beside the log."""
        with contextlib.suppress(FileNotFoundError):
            return json.loads((self.project.storage / layer / name / "_progress" / "latest.json").read_text())["note"]
        return {}

    def stop_services(self):
        for process in self._started:
            if process.poll() is None:
                process.kill()
            process.wait()
        kill(self.server("ui").process())


def family(process):
    with contextlib.suppress(psutil.Error):
        return [process, *process.children(recursive=True)] if process else []
    return []


def kill(process, with_children=True):
    """Whether there was something to kill."""
    members = family(process)[: None if with_children else 1]
    for member in members:
        with contextlib.suppress(psutil.Error):
            member.kill()
    return bool(members)
