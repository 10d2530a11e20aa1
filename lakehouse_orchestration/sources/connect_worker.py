"""The embedded Kafka Connect: one standalone worker for each mirror, with Debezium's connectors."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from lakehouse_orchestration.config import urls
from lakehouse_orchestration.sources.java_clients import java_config
from lakehouse_orchestration.spark.janino import compiled_jar
from lakehouse_orchestration.spark.jars import jars_for
from lakehouse_orchestration.spark.java import find_java
from lakehouse_orchestration.spark.servers import LOOPBACK, Server, free_port
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)

# The settings of a binlog connector for the converter that only this worker has.
OWN_CONVERTER = {"converters": "exact", "exact.type": "lakehouse.MariaDbValues"}
# The kind of signal that only this worker has. SnapshotSignals.java says why.
OWN_SNAPSHOT_SIGNAL = "execute-snapshot-with-lock"
_SERVICES = {"io.debezium.pipeline.signal.actions.SignalActionProvider": "lakehouse.SnapshotSignals"}
MAX_RECORD_BYTES = 32 << 20
_USER = "lakehouse"
_BASIC_AUTH = "org.apache.kafka.connect.rest.basic.auth.extension"


def worker_server(project: Project, mirror: str) -> Server:
    return Server("Kafka Connect worker", project.runtime / "connect" / mirror)


def worker_url(project: Project, mirror: str) -> str | None:
    record = worker_server(project, mirror).running()
    return _url_in(record) if record else None


def _url_in(record: Mapping[str, Any]) -> str:
    return f"http://{_USER}:{record.get('password', '')}@{LOOPBACK}:{record['port']}"


def kafka_variable(key: str) -> str:
    """The variable of a worker's environment that holds a setting of its Kafka clients."""
    return "LAKEHOUSE_KAFKA_" + re.sub(r"\W", "_", key).upper()


def ensure_worker(project: Project, mirror: str, passwords: Mapping[str, str]) -> str:
    """Starts it unless it runs with these in its environment, and returns its address with its login."""
    server, kafka = worker_server(project, mirror), java_config(project)
    environment = {kafka_variable(key): value for key, value in kafka.items()} | dict(passwords)
    with server.lock():
        with contextlib.suppress(psutil.Error):
            process, has_login = server.process(), "password" in server.last_record()
            if process and not (has_login and environment.items() <= process.environ().items()):
                server.stop()
        if not server.running():
            _start(project, server, list(kafka), environment)
        url = _url_in(server.last_record())
        server.wait_until(lambda: _answers(url))
    return url


def _answers(url: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(urls.request(f"{url}/connectors", timeout=10))
    return False


def _start(project: Project, server: Server, kafka_keys: list[str], environment: Mapping[str, str]) -> None:
    port, kafka, password = free_port(), project.settings.kafka, secrets.token_hex(24)
    write_atomically(server.folder / "login.properties", f"{_USER}={password}\n", private=True)
    login_module = f'{_BASIC_AUTH}.PropertyFileLoginModule required file="login.properties";'
    (server.folder / "jaas.conf").write_text(f"KafkaConnect {{ {login_module} }};\n")
    properties: dict[str, object] = {
        "listeners": f"http://{LOOPBACK}:{port}",
        # With no login, any user of this machine could point the connector, and so the password, at their own server.
        "rest.extension.classes": f"{_BASIC_AUTH}.BasicAuthSecurityRestExtension",
        "plugin.discovery": "service_load",
        "config.providers": "env",
        "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
        "config.providers.env.param.allowlist.pattern": "|".join(environment),
        "offset.storage.file.filename": "offsets",
        "offset.flush.interval.ms": 500,
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "producer.max.request.size": MAX_RECORD_BYTES,
        "producer.buffer.memory": 2 * MAX_RECORD_BYTES,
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
    java += ["-Djava.security.auth.login.config=jaas.conf"]
    java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
    java += (
        [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={kafka.oauth.token_url}"] if kafka and kafka.oauth else []
    )
    log.info("Starting Kafka Connect on %s:%s", LOOPBACK, port)
    command = [*java, "org.apache.kafka.connect.cli.ConnectStandalone", "worker.properties"]
    server.start(command, environment, port=port, password=password)
