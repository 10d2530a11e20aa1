"""The embedded Apache Kafka broker."""

import base64
import logging
import subprocess
import uuid
from collections.abc import Mapping

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.spark.jars import jars_for
from lakehouse_orchestration.spark.java import find_java
from lakehouse_orchestration.spark.servers import LOOPBACK, Server, free_port, listens
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)
_USUAL_PORT = 9092
MAX_MESSAGE_BYTES = 96 << 20


def broker_server(project: Project) -> Server:
    return Server("Kafka broker", project.runtime / "kafka")


def ensure_broker(project: Project) -> str:
    """Start the broker unless it runs, and return its address. It keeps its port while that is free."""
    server = broker_server(project)
    with server.lock():
        if not server.running():
            start_broker(server, server.choose_port(server.last_record().get("port", _USUAL_PORT)))
            # Another project's broker may have taken the port meanwhile, and would answer in its place.
            server.wait_until(server.has_its_port)
        port = server.last_record()["port"]
        server.wait_until(lambda: listens(port))
    return f"{LOOPBACK}:{port}"


def start_broker(server: Server, port: int, overrides: Mapping[str, object] | None = None) -> None:
    java = [find_java(), "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{jars_for('broker')}/*"]
    java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
    log.info("Starting Kafka on %s:%s", LOOPBACK, port)
    controller = f"{LOOPBACK}:{free_port()}"
    properties: dict[str, object] = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "log.dirs": "data",
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{LOOPBACK}:{port},CONTROLLER://{controller}",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
        # A restart after a kill waits until the old registration has expired.
        "broker.session.timeout.ms": 6000,
        "broker.heartbeat.interval.ms": 500,
        # A laptop may sleep for longer than Kafka's usual week, and expired offsets stop a table.
        "log.retention.ms": -1,
        "message.max.bytes": MAX_MESSAGE_BYTES,
        # With no replica, only the disk keeps a record through a loss of power. This syncs before it acknowledges.
        "log.flush.interval.messages": 1,
        "compression.type": "zstd",
        # Only whole segments are deleted or compacted, and never the newest. One must hold the largest message.
        "log.segment.bytes": MAX_MESSAGE_BYTES,
        "log.roll.hours": 6,
        "log.index.size.max.bytes": 320 << 10,
        # An erasure waits for these.
        "log.initial.task.delay.ms": 1000,
        "log.retention.check.interval.ms": 2000,
        "log.segment.delete.delay.ms": 1000,
        "log.cleaner.backoff.ms": 2000,
        "log.cleaner.min.cleanable.ratio": 0,
        # Else an idle controller writes 12 MB a day.
        "metadata.max.idle.interval.ms": 0,
        **(overrides or {}),
    }
    (server.folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    if not (server.folder / "data" / "meta.properties").exists():
        # The first character must not be '-', which would read as a flag.
        cluster_id = base64.urlsafe_b64encode(b"L" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        storage_tool = [*java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", "server.properties"]
        formatted = subprocess.run(storage_tool, cwd=server.folder, capture_output=True, text=True, check=False)
        if formatted.returncode:
            raise Unavailable(f"Kafka could not set up {server.folder}: {formatted.stderr.strip()[:300]}")
    server.start([*java, "kafka.Kafka", "server.properties"], {}, port=port)
