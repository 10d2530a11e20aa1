"""The project's Kafka settings, as librdkafka spells them."""

import logging

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.settings import KafkaSettings
from lakehouse_orchestration.sources.broker import ensure_broker
from lakehouse_orchestration.storage.project import Project

# librdkafka logs each failed connection; the error that follows says it once.
_client_log = logging.getLogger("lakehouse_orchestration.librdkafka")
_client_log.disabled = True


def kafka_settings(project: Project) -> KafkaSettings:
    return project.settings.kafka or KafkaSettings(bootstrap_servers=ensure_broker(project))


def client_config(project: Project) -> dict[str, object]:
    """For confluent-kafka's producer, consumer and admin client."""
    kafka = kafka_settings(project)
    config: dict[str, object] = {
        "bootstrap.servers": kafka.bootstrap_servers,
        "security.protocol": kafka.security_protocol,
        "logger": _client_log,
    }
    if kafka.security_protocol.startswith("SASL"):
        config["sasl.mechanism"] = kafka.sasl_mechanism
    if kafka.sasl_password:
        config |= {"sasl.username": kafka.sasl_username, "sasl.password": kafka.sasl_password.get_secret_value()}
    for key in ("ssl_ca_location", "ssl_certificate_location", "ssl_key_location"):
        if pem := _pem(project, kafka, key):
            config[key.replace("location", "pem").replace("_", ".")] = pem
    if kafka.ssl_key_password:
        config["ssl.key.password"] = kafka.ssl_key_password.get_secret_value()
    return config | kafka.librdkafka


def _pem(project: Project, kafka: KafkaSettings, key: str) -> str | None:
    declared = getattr(kafka, key)
    try:
        return project.path(declared).read_text() if declared else None
    except (OSError, UnicodeDecodeError):
        raise UsageError(f"kafka.{key} in lakehouse.yaml: {project.path(declared)} is no readable PEM file.") from None
