"""A project with two streams, and on disk a daemon. Like systemd, it starts again a service that has died."""

import contextlib
import json
import os
import signal
import sys
import threading

import psutil

from chaos.object_store import new_bucket
from chaos.stream_process import clock_file, start_stream
from chaos.traffic import TOPIC
from chaos.waiting import when
from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.sources.broker import ensure_broker
from lakehouse_orchestration.spark.servers import Server, free_port
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.project import load_project

STREAMED = {
    "streamed": {"history": True},
    # Only Spark evaluates this constraint, so silver is written by Delta's MERGE, which outlives a killed stream.
    "on_spark": {"rules": [{"name": "counted", "sql": "bit_count(id) >= 0"}]},
}
_SETTINGS = {
    # Its batches are small, and each kill of the engine throws away what the optimising compiler has made.
    "spark": {"memory": "2g", "conf": {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}},
    # Faults come seconds apart, so the usual pauses after a failure would outlast the campaign.
    "sensors": {"backoff": "1s", "retries": 100},
    "upkeep": {"retention": "5m"},
}
# Every process that a site starts has this variable, and so has each that those start.
_STARTED_BY = "LAKEHOUSE_CHAOS_SITE"


class Site:
    """With an `object_store` its tables are there, and else on the `disk` that its folder is on."""

    def __init__(self, root, object_store=None, disk=None):
        self.root, self.object_store, self.disk, self.traffic = root, object_store, disk, None
        self.environment, self._supervising = os.environ | {_STARTED_BY: str(root)}, threading.Lock()
        self.streams, self._up, self._started, self._closing = {}, None, [], threading.Event()
        self._records, self._forked = {}, {}
        self.tables = STREAMED | ({} if object_store else {"sensed": {}})
        (root / "tables").mkdir(parents=True)
        # A project on S3 cannot have an embedded broker, so an empty project beside it runs one.
        write_atomically(root / "broker" / "lakehouse.yaml", "{}")
        self._broker_project = load_project(root / "broker")
        self.broker = ensure_broker(self._broker_project)
        storage = {"storage": f"s3://{new_bucket()}/lake"} if object_store else {}
        kafka = {"kafka": {"bootstrap_servers": self.broker}}
        (root / "lakehouse.yaml").write_text(json.dumps(_SETTINGS | storage | kafka))
        for name, keys in self.tables.items():
            columns = {"id": "bigint", "balance": "bigint"}
            table = {"source": {"topic": TOPIC, "format": "debezium"}, "key": ["id"], "columns": columns}
            table |= {"subject": "id", "new_columns": "add"} | keys
            (root / "tables" / f"{name}.yaml").write_text(json.dumps(table))
            self.set_clock_error(name, 0)
        self.project = load_project(root)
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)

    def start(self, *arguments):
        with (self.root / f"{arguments[0]}.log").open("a") as log:
            command = [sys.executable, "-m", "lakehouse_orchestration", "--project", str(self.root), *arguments]
            return self.adopt(psutil.Popen(command, stdout=log, stderr=log, env=self.environment))

    def adopt(self, process):
        self._started.append(process)
        return process

    def commands(self):
        return [process for process in self._started if process.poll() is None]

    def server(self, name):
        return Server(name, (self._broker_project if name == "kafka" else self.project).runtime / name)

    def set_clock_error(self, table, seconds):
        write_atomically(clock_file(self.root, table), str(seconds))

    def _kill_streams_and_commands(self):
        """With the servers that they have started."""
        for stream in self._forked.values():
            stream.kill()
            stream.join()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_STARTED_BY) == str(self.root):
                    process.kill()

    def lose_power(self):
        """Of the machine that has the lake and the broker. The source goes on, and sends again what was not taken."""
        with self._supervising:
            broker = self.server("kafka").process()
            self.disk.cut_power()
            kill(broker)
            self._kill_streams_and_commands()
            self.disk.unmount()
            self.disk.mount()

    @contextlib.contextmanager
    def full_disk(self):
        with self._supervising, self.disk.full():
            yield

    def start_services(self):
        # What was set up here is no part of the test.
        os.sync()
        self._supervisor.start()

    def _supervise(self):
        while not self._closing.wait(0.1):
            with self._supervising:
                self._start_what_has_died()

    def _start_what_has_died(self):
        if not self.server("kafka").running():
            # The killed one frees its port a moment after it has ended.
            port = self.server("kafka").last_record()["port"]
            when(lambda: free_port(port) == port, 30)
            assert ensure_broker(self._broker_project) == self.broker
        for name in STREAMED:
            code = self._forked[name].exitcode if name in self._forked else -signal.SIGKILL
            if code not in (None, -signal.SIGKILL):
                print(f"The stream of {name} has ended by itself, with exit code {code}")
            if code is not None:
                self._forked[name] = start_stream(self.root, name, self.environment)
                self.streams[name] = psutil.Process(self._forked[name].pid)
        is_starting = self._up and self._up.poll() is None
        if "sensed" in self.tables and not (self.server("ui").running() or is_starting):
            self._up = self.start("up")

    def records(self, name):
        """How many silver has applied, from the copy of its progress beside the log. In an outage, as last seen."""
        with contextlib.suppress(FileNotFoundError, Unavailable):
            copy = self.project.storage / "silver" / name / "_progress" / "latest.json"
            self._records[name] = json.loads(copy.read_bytes())["note"]["records"]
        return self._records.get(name, 0)

    def close(self):
        self._closing.set()
        self._supervisor.join()
        self._kill_streams_and_commands()
        self.server("kafka").stop()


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
