"""Lets through a row that is larger than the 1 MB that Kafka and Kafka Connect allow by default."""

from __future__ import annotations

import logging

from confluent_kafka import KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)

from lakehouse_orchestration.config.units import size_text
from lakehouse_orchestration.sources.connect import ConnectorState
from lakehouse_orchestration.sources.connect_worker import MAX_RECORD_BYTES
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.sources.kafka_settings import client_config
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.mirrored import MirrorState

log = logging.getLogger(__name__)

_LIMIT = "max.message.bytes"


def allow_large_rows(kafka: Kafka, name: str) -> None:
    """Only once a row needs it, since hosted brokers refuse to create a topic with so high a limit."""
    project, mirror = kafka.project, kafka.project.settings.mirrors[name]
    admin = AdminClient(client_config(project))  # type: ignore[arg-type]
    topics = [ConfigResource(ResourceType.TOPIC, topic) for topic in filter(mirror.follows, kafka.topic_names())]
    raised = ConfigEntry(_LIMIT, str(MAX_RECORD_BYTES), incremental_operation=AlterConfigOpType.SET)
    try:
        described = admin.describe_configs(topics, request_timeout=kafka.timeout) if topics else {}
        for topic, settings in described.items():
            if int(settings.result()[_LIMIT].value) < MAX_RECORD_BYTES:
                change = ConfigResource(ResourceType.TOPIC, topic.name, incremental_configs=[raised])
                admin.incremental_alter_configs([change], request_timeout=kafka.timeout)[change].result()
                log.info("%s: raised %s of %s to %s", name, _LIMIT, topic.name, size_text(MAX_RECORD_BYTES))
    except KafkaException as error:
        log.warning("%s: Kafka did not let %s be raised for a large row: %s", name, _LIMIT, error.args[0].str())
        return
    with claimed(project, f"mirror.{name}"):
        state = MirrorState.load(project.state, name)
        state.max_record_bytes = MAX_RECORD_BYTES
        state.save(project.state, name)


def failure_of(name: str, connector: ConnectorState) -> str:
    """Why it has failed, and for a large row the fix."""
    if not connector.has_too_large_record:
        return f"{connector.cause}."
    return (
        f"{connector.cause}. A row is larger than Kafka allows. `sync`, `stream` and `up` raise the limits to "
        f"{size_text(MAX_RECORD_BYTES)} where the broker lets them. Otherwise raise {_LIMIT} of the table's topic, and "
        "producer.override.max.request.size and producer.override.buffer.memory under "
        f"mirrors.{name}.connector.settings; or leave the column out with column.exclude.list there."
    )
