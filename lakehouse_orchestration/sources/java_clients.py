"""The project's Kafka settings, as the Java clients of Kafka Connect spell them."""

from __future__ import annotations

import json

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.sources.kafka_settings import kafka_settings, msk_region, pem_of
from lakehouse_orchestration.storage.project import Project

_SECURITY = "org.apache.kafka.common.security"


def java_config(project: Project) -> dict[str, str]:
    kafka = kafka_settings(project)
    config = {"bootstrap.servers": kafka.bootstrap_servers, "security.protocol": str(kafka.security_protocol)}
    if kafka.sasl_password:
        module = "scram.ScramLoginModule" if "SCRAM" in kafka.sasl_mechanism.upper() else "plain.PlainLoginModule"
        login = {"username": str(kafka.sasl_username), "password": kafka.sasl_password.get_secret_value()}
        config |= _login(kafka.sasl_mechanism.upper(), f"{_SECURITY}.{module}", login)
    if oauth := kafka.oauth:
        login = {"clientId": oauth.client_id, "clientSecret": oauth.client_secret.get_secret_value()}
        login |= {"scope": oauth.scope} if oauth.scope else {}
        login |= {f"extension_{name}": value for name, value in oauth.extensions.items()}
        config |= _login("OAUTHBEARER", f"{_SECURITY}.oauthbearer.OAuthBearerLoginModule", login)
        config["sasl.login.callback.handler.class"] = f"{_SECURITY}.oauthbearer.OAuthBearerLoginCallbackHandler"
        config["sasl.oauthbearer.token.endpoint.url"] = oauth.token_url
    if kafka.uses_iam:
        module = "software.amazon.msk.auth.iam"
        config |= _login("AWS_MSK_IAM", f"{module}.IAMLoginModule", {"awsStsRegion": msk_region(kafka)})
        config["sasl.client.callback.handler.class"] = f"{module}.IAMClientCallbackHandler"
    if authority := pem_of(project, kafka, "ssl_ca_location"):
        config |= {"ssl.truststore.type": "PEM", "ssl.truststore.certificates": authority}
    if key := pem_of(project, kafka, "ssl_key_location"):
        password = kafka.ssl_key_password.get_secret_value() if kafka.ssl_key_password else None
        config |= {"ssl.keystore.type": "PEM", "ssl.keystore.key": _as_pkcs8(key, password)}
        config["ssl.keystore.certificate.chain"] = pem_of(project, kafka, "ssl_certificate_location") or ""
    return config | kafka.java


def _login(mechanism: str, module: str, options: dict[str, str]) -> dict[str, str]:
    written = " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in options.items())
    return {"sasl.mechanism": mechanism, "sasl.jaas.config": f"{module} required {written};"}


def _as_pkcs8(pem: str, password: str | None) -> str:
    """Java reads no key that begins with BEGIN RSA PRIVATE KEY, and few that are encrypted."""
    from cryptography.hazmat.primitives import serialization

    try:
        key = serialization.load_pem_private_key(pem.encode(), password.encode() if password else None)
    except (ValueError, TypeError):
        raise UsageError("kafka.ssl_key_location holds no private key that kafka.ssl_key_password opens.") from None
    as_written = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*as_written).decode()
