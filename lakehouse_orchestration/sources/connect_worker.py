"""The embedded Kafka Connect: one standalone worker for each mirror, with Debezium's connectors."""

from __future__ import annotations

import contextlib
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

import psutil

from lakehouse_orchestration.config import urls
from lakehouse_orchestration.sources.java_clients import java_config
from lakehouse_orchestration.spark.janino import compiled_jar
from lakehouse_orchestration.spark.jars import jars_for
from lakehouse_orchestration.spark.java import find_java
from lakehouse_orchestration.spark.servers import LOOPBACK, Server, free_port
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)

# The settings of a binlog connector for the converter that only this worker has.
OWN_CONVERTER = {"converters": "exact", "exact.type": "lakehouse.MariaDbValues"}
# The kind of signal that only this worker has. SnapshotSignals.java says why.
OWN_SNAPSHOT_SIGNAL = "execute-snapshot-with-lock"
_SERVICES = {"io.debezium.pipeline.signal.actions.SignalActionProvider": "lakehouse.SnapshotSignals"}
_MAX_RECORD_BYTES = 32 << 20


def worker_server(project: Project, mirror: str) -> Server:
    return Server("Kafka Connect worker", project.runtime / "connect" / mirror)


def worker_url(project: Project, mirror: str) -> str | None:
    record = worker_server(project, mirror).running()
    return (record and f"http://{LOOPBACK}:{record['port']}") or None


def kafka_variable(key: str) -> str:
    """The variable of a worker's environment that holds a setting of its Kafka clients."""
    return "LAKEHOUSE_KAFKA_" + re.sub(r"\W", "_", key).upper()


def ensure_worker(project: Project, mirror: str, secrets: Mapping[str, str]) -> str:
    """Starts it unless it runs with these secrets, and returns its address. They are in its environment alone."""
    server, kafka = worker_server(project, mirror), java_config(project)
    environment = {kafka_variable(key): value for key, value in kafka.items()} | dict(secrets)
    with server.lock():
        with contextlib.suppress(psutil.Error):
            if (process := server.process()) and not environment.items() <= process.environ().items():
                server.stop()
        if not server.running():
            _start(project, server, list(kafka), environment)
        url = f"http://{LOOPBACK}:{server.last_record()['port']}"
        server.wait_until(lambda: _answers(url))
    return url


def _answers(url: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(urls.request(f"{url}/connectors", timeout=10))
    return False


def _start(project: Project, server: Server, kafka_keys: list[str], environment: Mapping[str, str]) -> None:
    port, kafka = free_port(), project.settings.kafka
    properties: dict[str, object] = {
        "listeners": f"http://{LOOPBACK}:{port}",
        "plugin.discovery": "service_load",
        "config.providers": "env",
        "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
        "config.providers.env.param.allowlist.pattern": "|".join(environment),
        "offset.storage.file.filename": "offsets",
        "offset.flush.interval.ms": 500,
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "producer.max.request.size": _MAX_RECORD_BYTES,
        "producer.buffer.memory": 2 * _MAX_RECORD_BYTES,
        # Each record repeats its schema, which a large batch compresses to almost nothing.
        "producer.compression.type": "zstd",
        "producer.batch.size": 512 << 10,
        "producer.linger.ms": 20,
    }
    for client in ("", "producer.", "admin."):
        properties |= {client + key: f"${{env:{kafka_variable(key)}}}" for key in kafka_keys}
    (server.folder / "worker.properties").write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    folders = [jars_for("connect"), *([jars_for("msk")] if kafka and kafka.uses_iam else [])]
    java = [find_java(), "-Xmx1g", "-XX:+UseSerialGC", "-XX:+ExitOnOutOfMemoryError", "-Duser.timezone=UTC"]
    sources = [Path(__file__).with_name(f"{name}.java") for name in ("MariaDbValues", "SnapshotSignals")]
    plugins = compiled_jar("connect-plugins", sources, folders[0].iterdir(), _SERVICES)
    java += ["-cp", os.pathsep.join([*(f"{folder}/*" for folder in folders), str(plugins)])]
    java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
    java += (
        [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={kafka.oauth.token_url}"] if kafka and kafka.oauth else []
    )
    log.info("Starting Kafka Connect on %s:%s", LOOPBACK, port)
    server.start([*java, "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties"], environment, port=port)
