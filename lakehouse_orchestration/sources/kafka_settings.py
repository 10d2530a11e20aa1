"""One set of Kafka settings, spelled for each of the two clients: librdkafka here, and Java's in Spark."""

import logging

from lakehouse_orchestration.engine.broker import ensure_broker
from lakehouse_orchestration.project.errors import UsageError
from lakehouse_orchestration.project.loading import Project
from lakehouse_orchestration.project.settings import KafkaSettings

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


def spark_options(project: Project) -> dict[str, str]:
    """For Spark's Kafka source. Certificates go as text, since executors may not share this disk."""
    kafka = kafka_settings(project)
    config = {"bootstrap.servers": kafka.bootstrap_servers, "security.protocol": kafka.security_protocol}
    if kafka.security_protocol.startswith("SASL"):
        config["sasl.mechanism"] = kafka.sasl_mechanism
    if kafka.sasl_password:
        module = "scram.ScramLoginModule" if kafka.sasl_mechanism.startswith("SCRAM") else "plain.PlainLoginModule"
        user, password = _jaas(kafka.sasl_username or ""), _jaas(kafka.sasl_password.get_secret_value())
        config["sasl.jaas.config"] = (
            f"org.apache.kafka.common.security.{module} required username={user} password={password};"
        )
    if authority := _pem(project, kafka, "ssl_ca_location"):
        config |= {"ssl.truststore.type": "PEM", "ssl.truststore.certificates": authority}
    if certificate := _pem(project, kafka, "ssl_certificate_location"):
        config |= {"ssl.keystore.type": "PEM", "ssl.keystore.certificate.chain": certificate}
        config["ssl.keystore.key"] = _pem(project, kafka, "ssl_key_location") or ""
    if kafka.ssl_key_password:
        config["ssl.key.password"] = kafka.ssl_key_password.get_secret_value()
    config |= kafka.java | {"isolation.level": "read_committed", "allow.auto.create.topics": "false"}
    return {f"kafka.{key}": value for key, value in config.items()}


def _jaas(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _pem(project: Project, kafka: KafkaSettings, key: str) -> str | None:
    declared = getattr(kafka, key)
    try:
        return project.path(declared).read_text() if declared else None
    except (OSError, UnicodeDecodeError):
        raise UsageError(f"kafka.{key} in lakehouse.yaml: {project.path(declared)} is no readable PEM file.") from None
