"""The configuration of a mirror's Debezium connector, and the signals that ask it for snapshots."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Sequence

from lakehouse_orchestration.config.mirror import Mirror
from lakehouse_orchestration.config.settings import SECRET_KEY
from lakehouse_orchestration.sources.connect_worker import (
    OWN_CONVERTER,
    OWN_SNAPSHOT_SIGNAL,
    kafka_variable,
    worker_server,
)
from lakehouse_orchestration.sources.databases.base import Database, SourceTable
from lakehouse_orchestration.sources.java_clients import java_config
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.storage.mirrored import MirrorState
from lakehouse_orchestration.storage.project import Project

_JSON = "org.apache.kafka.connect.json.JsonConverter"
_SETTINGS = {
    "tasks.max": "1",
    # If the database no longer has the log where the connector left off, only a new snapshot makes the tables right.
    "snapshot.mode": "when_needed",
    "skipped.operations": "none",
    "tombstones.on.delete": "false",
    **{"key.converter": _JSON, "key.converter.schemas.enable": "true"},
    **{"value.converter": _JSON, "value.converter.schemas.enable": "true"},
    "value.converter.replace.null.with.default": "false",
    "heartbeat.interval.ms": "1000",
    "poll.interval.ms": "100",
    "retriable.restart.connector.wait.ms": "3000",
    # Incremental snapshots then need no table in the database to write their watermarks to.
    "read.only": "true",
    "signal.enabled.channels": "kafka",
    "signal.poll.interval.ms": "500",
    "topic.creation.default.partitions": "1",
    "topic.creation.default.replication.factor": "-1",
    "topic.creation.groups": "heartbeats",
    "topic.creation.heartbeats.include": "__debezium-heartbeat.*",
    **dict.fromkeys(("topic.creation.heartbeats.retention.ms", "topic.creation.heartbeats.segment.ms"), "3600000"),
}


def connector_name(project: Project, mirror: Mirror) -> str:
    """Each environment has its own connector and slot."""
    assert mirror.connector
    return re.sub(r"\W", "_", "_".join(filter(None, (mirror.connector.name, project.environment)))).lower()[:63]


def password_variable(mirror_name: str) -> str:
    return f"{mirror_name.upper()}_PASSWORD"


def configuration(project: Project, database: Database, catalog: Sequence[SourceTable]) -> dict[str, str]:
    mirror, connect = database.mirror, project.settings.connect
    name, password = connector_name(project, mirror), mirror.database_password

    def secret(variable: str, value: str) -> str:
        return value if not value or (connect.url and connect.send_secrets) else f"${{env:{variable}}}"

    catalog, state = database.followed(catalog), MirrorState.load(project.state, database.mirror_name)
    own = _SETTINGS | database.connector_settings(name, catalog)
    own |= database.connector_tls_settings(None if connect.url else worker_server(project, database.mirror_name).folder)
    if size := state.max_record_bytes:
        own["topic.creation.default.max.message.bytes"] = str(size)
        own |= {"producer.override.max.request.size": str(size), "producer.override.buffer.memory": str(2 * size)}
    own |= {
        "name": name,
        "topic.prefix": mirror.prefix,
        "table.include.list": _included(mirror, catalog, state.left_out),
    }
    own |= {"database.hostname": database.host, "database.port": str(database.port), "database.user": database.user}
    own["database.password"] = secret(password_variable(database.mirror_name), password)
    if unlogged := [_literal(f"{table.label}.{column}") for table in catalog for column in table.unlogged]:
        own["column.exclude.list"] = ",".join(unlogged)
    kafka = {
        key: secret(kafka_variable(key), value) if SECRET_KEY.search(key) else value
        for key, value in java_config(project).items()
    }
    own |= {"signal.kafka.topic": str(mirror.signals), "signal.kafka.groupId": name}
    clients = {"signal.kafka": ["signal.consumer"]}
    if database.has_binlog:
        own |= {} if connect.url else OWN_CONVERTER
        clients["schema.history.internal.kafka"] = [
            f"schema.history.internal.{each}" for each in ("producer", "consumer")
        ]
    else:
        own |= {"notification.enabled.channels": "sink", "notification.sink.topic.name": mirror.notifications}
    for user, prefixes in clients.items():
        own[f"{user}.bootstrap.servers"] = kafka["bootstrap.servers"]
        own |= {f"{prefix}.{key}": value for prefix in prefixes for key, value in kafka.items()}
    return own | (mirror.connector.settings if mirror.connector else {})


def _literal(text: str) -> str:
    """As a Java pattern. Debezium splits its lists at commas."""
    return re.sub(r"[^A-Za-z0-9_]", lambda found: f"\\x{{{ord(found[0]):x}}}", text)


def _included(mirror: Mirror, catalog: Sequence[SourceTable], unpublished: Sequence[str]) -> str:
    """One pattern for `schema.table`. A snapshot would read a partition twice, by its own name and by its root's."""

    def of_topics(patterns: list[str]) -> list[str]:
        wildcards = {"*": ".*", "?": ".", "_": "[^A-Za-z0-9.-]"}
        own = (pattern.removeprefix(f"{mirror.prefix}.") for pattern in patterns)
        return ["".join(wildcards.get(each) or _literal(each) for each in pattern) for pattern in own]

    partitions = [_literal(".".join(each)) for table in catalog for each in table.partitions]
    left_out = "|".join([*of_topics(mirror.excepted), *partitions, *map(_literal, unpublished)])
    # Debezium would ignore case, which topics do not.
    return "(?-i)" + (f"(?!(?:{left_out})$)" if left_out else "") + f"(?:{'|'.join(of_topics(mirror.topics))})"


def request_snapshot(kafka: Kafka, mirror: Mirror, table: SourceTable, condition: str | None = None) -> None:
    """Of the rows that meet the SQL condition. A table with no key can only be read whole, while streaming waits."""
    if not table.key:
        request_full_snapshot(kafka, mirror, [table])
        return
    is_plain = re.fullmatch(r"\w+\.\w+", table.label, re.ASCII)
    collection = table.label if is_plain else ".".join(f'"{each}"' for each in (table.schema, table.name))
    request: dict[str, object] = {"data-collections": [collection], "type": "incremental"}
    if condition:
        request["additional-conditions"] = [{"data-collection": ".*", "filter": f"({condition})"}]
    _signal(kafka, mirror, request)


def request_full_snapshot(kafka: Kafka, mirror: Mirror, tables: Sequence[SourceTable]) -> None:
    """Streaming waits meanwhile. Its records say where it ends, so silver can drop the rows that it lacks."""
    _signal(kafka, mirror, {"data-collections": [f"(?-i){_literal(t.label)}" for t in tables], "type": "blocking"})


def _signal(kafka: Kafka, mirror: Mirror, request: dict[str, object]) -> None:
    assert mirror.signals
    is_embedded = mirror.connector and not kafka.project.settings.connect.url
    kind = OWN_SNAPSHOT_SIGNAL if is_embedded else "execute-snapshot"
    signal = {"id": uuid.uuid4().hex, "type": kind, "data": request}
    kafka.send(mirror.signals, mirror.prefix, json.dumps(signal))
