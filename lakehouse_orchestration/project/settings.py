"""The model of lakehouse.yaml."""

from __future__ import annotations

import datetime
import re
import zoneinfo
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from lakehouse_orchestration.project.access import AccessSettings
from lakehouse_orchestration.project.production import (
    CatalogSettings,
    DagsterSettings,
    EmrSettings,
    MonitoringSettings,
    S3Settings,
    Storage,
)
from lakehouse_orchestration.project.units import Bytes, Names, Properties, Seconds, Secret
from lakehouse_orchestration.project.yaml_files import Declared, Misdeclared

SECRET_KEY = re.compile(r"(?i)secret|password|token|jaas|credential|access[._]?key|keystore\.key|key\.pem")


def _comma_joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


class KafkaSettings(Declared):
    bootstrap_servers: Annotated[str, BeforeValidator(_comma_joined), Field(min_length=1)]
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], BeforeValidator(lambda name: str(name).upper())
    ] = "PLAINTEXT"
    sasl_mechanism: str = "PLAIN"
    sasl_username: str | None = None
    sasl_password: Secret | None = None
    ssl_ca_location: str | None = None
    ssl_certificate_location: str | None = None
    ssl_key_location: str | None = None
    ssl_key_password: Secret | None = None
    librdkafka: Properties = Field({}, repr=False)
    java: Properties = Field({}, repr=False)
    timeout: Seconds = 15

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.sasl_username is None) != (self.sasl_password is None):
            raise Misdeclared("sasl_username and sasl_password go together")
        if self.sasl_username and not self.security_protocol.startswith("SASL"):
            raise Misdeclared("needs security_protocol: SASL_SSL or SASL_PLAINTEXT", "sasl_username")
        return self


class SparkSettings(Declared):
    remote: Secret | None = None
    ui_url: str | None = Field(None, pattern=r"^https?://")
    memory: str = Field("4g", pattern=r"^\d+[mMgG]$")
    tables_at_once: int = Field(2, ge=1)
    idle_stop: Seconds = 3600
    conf: Properties = Field({}, repr=False)

    @field_validator("remote")
    @classmethod
    def _connect_address(cls, remote: SecretStr | None) -> SecretStr | None:
        if remote and not remote.get_secret_value().startswith("sc://"):
            raise ValueError("expected a Spark Connect address, such as sc://spark.internal:15002")
        return remote


class RegistrySettings(Declared):
    url: str = Field(pattern=r"^https?://")
    username: str | None = None
    password: Secret | None = None
    token: Secret | None = None
    ssl_ca_location: str | None = None


class SensorSettings(Declared):
    interval: Seconds = 5
    retries: int = Field(5, ge=0)
    backoff: Seconds = 10
    file_settle: Seconds = 10


class ScheduleSettings(Declared):
    timezone: str = "UTC"
    table_checks: str = "*/10 * * * *"
    verify: str = "30 3 * * *"
    optimize: str = "15 * * * *"
    vacuum: str = "45 2 * * *"
    backup_logs: str = "5-55/10 * * * *"

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name != "UTC" and name not in zoneinfo.available_timezones():
            raise ValueError("expected a zone such as UTC or Europe/Paris")
        return name

    @field_validator("table_checks", "verify", "optimize", "vacuum", "backup_logs")
    @classmethod
    def _cron(cls, text: str) -> str:
        if not re.fullmatch(r"@\w+|[\d*,/-]+ +[\d*,/-]+( +[\w*,/#-]+){3}", text.strip()):
            raise ValueError('expected five cron fields, such as "15 3 * * *"')
        return text.strip()


class UpkeepSettings(Declared):
    file_size: Bytes = Field(128 << 20, ge=1024)
    retention: Seconds = 7 * 86400
    log_retention: Seconds = 30 * 86400
    log_backup: Storage | None = None
    checkpoints: Names = []


class GoldSettings(Declared):
    interval: Seconds = 60


class Settings(Declared):
    storage: Storage = "lake"
    s3: S3Settings = S3Settings()
    kafka: KafkaSettings | None = None
    spark: SparkSettings = SparkSettings()
    schema_registry: RegistrySettings | None = None
    sensors: SensorSettings = SensorSettings()
    schedules: ScheduleSettings = ScheduleSettings()
    gold: GoldSettings = GoldSettings()
    upkeep: UpkeepSettings = UpkeepSettings()
    catalog: CatalogSettings | None = None
    access: AccessSettings = AccessSettings()
    monitoring: MonitoringSettings = MonitoringSettings()
    dagster: DagsterSettings = DagsterSettings()
    emr_serverless: EmrSettings | None = None
    first_day: datetime.date | None = None
    environments: dict[str, Any] = Field({}, repr=False)

    @model_validator(mode="after")
    def _parts_suit_the_storage(self) -> Self:
        if self.emr_serverless and not self.storage.startswith("s3"):
            raise Misdeclared("needs storage on S3", "emr_serverless")
        return self

    def secrets(self) -> list[str]:
        """Every value that must not be shown, longest first."""
        found: list[str] = []
        for section in (self.kafka, self.spark, self.schema_registry, self.monitoring, self.dagster):
            for name, value in section or ():
                if name == "remote" and value:
                    found += re.findall(r"token=([^;]+)", value.get_secret_value())
                elif name in ("url", "postgres_url") and value:
                    url = value.get_secret_value() if isinstance(value, SecretStr) else value
                    passwords = re.findall(r"//[^/:]*:([^/]*)@", url)
                    found += [*passwords, *map(unquote, passwords)]
                elif isinstance(value, SecretStr):
                    found.append(value.get_secret_value())
                elif isinstance(value, dict):
                    found += [text for key, text in value.items() if SECRET_KEY.search(key)]
        return sorted(filter(None, found), key=len, reverse=True)
