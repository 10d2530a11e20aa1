"""The project's Kafka settings, as librdkafka spells them."""

import logging
import os
import re
from functools import partial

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
    config |= _token_settings(kafka)
    for key in ("ssl_ca_location", "ssl_certificate_location", "ssl_key_location"):
        if pem := pem_of(project, kafka, key):
            config[key.replace("location", "pem").replace("_", ".")] = pem
    if kafka.ssl_key_password:
        config["ssl.key.password"] = kafka.ssl_key_password.get_secret_value()
    return config | kafka.librdkafka


def _token_settings(kafka: KafkaSettings) -> dict[str, object]:
    """In both cases librdkafka asks for a new token before the old one expires."""
    if kafka.uses_iam:
        return {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": partial(_iam_token, msk_region(kafka))}
    if kafka.oauth is None:
        return {}
    given = {
        "method": "oidc",
        "token.endpoint.url": kafka.oauth.token_url,
        "client.id": kafka.oauth.client_id,
        "client.secret": kafka.oauth.client_secret.get_secret_value(),
        "scope": kafka.oauth.scope,
        "extensions": ",".join(map("=".join, kafka.oauth.extensions.items())),
    }
    return {"sasl.mechanism": "OAUTHBEARER", **{f"sasl.oauthbearer.{key}": own for key, own in given.items() if own}}


def msk_region(kafka: KafkaSettings) -> str:
    in_address = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", kafka.bootstrap_servers)
    region = in_address[1] if in_address else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region:
        raise UsageError("AWS_MSK_IAM needs a region, and kafka.bootstrap_servers names none. Set AWS_REGION.")
    return region


def _iam_token(region: str, _: object) -> tuple[str, float]:
    """A signed request, and when it expires."""
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

    token, expires_ms = MSKAuthTokenProvider.generate_auth_token(region)
    return token, expires_ms / 1000


def pem_of(project: Project, kafka: KafkaSettings, key: str) -> str | None:
    declared = getattr(kafka, key)
    try:
        return project.path(declared).read_text() if declared else None
    except (OSError, UnicodeDecodeError):
        raise UsageError(
            f"kafka.{key} in lakehouse.yaml: {project.path(declared)} is not a readable PEM file. Check the path "
            "and its permissions."
        ) from None
