"""The model of lakehouse.yaml."""

from __future__ import annotations

import datetime
import re
import zoneinfo
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from lakehouse_orchestration.config.access import AccessSettings
from lakehouse_orchestration.config.mirror import ConnectSettings, Mirror
from lakehouse_orchestration.config.production import (
    CatalogSettings,
    DagsterSettings,
    EmrSettings,
    MonitoringSettings,
    S3Settings,
    Storage,
)
from lakehouse_orchestration.config.serving import ServingSettings
from lakehouse_orchestration.config.units import Bytes, Names, Properties, Seconds, Secret
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared

_CRON_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
SECRET_KEY = re.compile(r"(?i)secret|password|token|jaas|credential|access[._]?key|keystore\.key|key\.pem")


def _comma_joined(value: Any) -> Any:
    return ",".join(map(str, value)) if isinstance(value, list) else value


class OAuthSettings(Declared):
    token_url: str = Field(pattern=r"^https?://", description="The identity provider's token endpoint.")
    client_id: str = Field(description="The client ID for the client credentials grant.")
    client_secret: Secret = Field(description="That client's secret.")
    scope: str | None = Field(None, description="The scope to request for the token.")
    extensions: Properties = Field({}, description="SASL extensions, such as Confluent Cloud's `logicalCluster`.")


class KafkaSettings(Declared):
    bootstrap_servers: Annotated[
        str, BeforeValidator(_comma_joined, json_schema_input_type=str | list[str]), Field(min_length=1)
    ] = Field(description="`HOST:PORT`, or a list of them.")
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], BeforeValidator(lambda name: str(name).upper())
    ] = Field("PLAINTEXT", description="The protocol of the broker's listener.")
    sasl_mechanism: str = Field(
        "PLAIN",
        description="`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, or `AWS_MSK_IAM`, which signs with the usual "
        "AWS credentials.",
    )
    oauth: OAuthSettings | None = Field(None, description="Log in with OAuth bearer tokens instead of a password.")
    sasl_username: str | None = Field(None, description="The username for SASL.")
    sasl_password: Secret | None = Field(None, description="The password for SASL.")
    ssl_ca_location: str | None = Field(
        None, description="A PEM file with the certificate authority that signed the broker's certificate."
    )
    ssl_certificate_location: str | None = Field(None, description="A PEM file with the client's certificate.")
    ssl_key_location: str | None = Field(None, description="A PEM file with the client's private key.")
    ssl_key_password: Secret | None = Field(None, description="The password of that private key.")
    librdkafka: Properties = Field(
        {}, repr=False, description="Any other librdkafka setting, passed to the client as it is."
    )
    java: Properties = Field({}, repr=False, description="Any other setting of the embedded Kafka Connect's clients.")
    timeout: Seconds = Field(15, description="How long to wait for an answer from Kafka.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.sasl_username is None) != (self.sasl_password is None):
            raise Misdeclared("sasl_username and sasl_password go together")
        if self.sasl_username and not self.security_protocol.startswith("SASL"):
            raise Misdeclared("needs security_protocol: SASL_SSL or SASL_PLAINTEXT", "sasl_username")
        for key in ("oauth",) * bool(self.oauth) + ("sasl_mechanism",) * self.uses_iam:
            if not self.security_protocol.startswith("SASL"):
                raise Misdeclared("needs security_protocol: SASL_SSL", key)
            if self.sasl_username or (self.oauth and self.uses_iam):
                raise Misdeclared("give only one of sasl_username, oauth and AWS_MSK_IAM", key)
        return self

    @property
    def uses_iam(self) -> bool:
        return self.sasl_mechanism.upper() == "AWS_MSK_IAM"


class SparkSettings(Declared):
    remote: Secret | None = Field(
        None, description="A Spark Connect server, as `sc://HOST:PORT`. Without it, an embedded engine starts."
    )
    ui_url: str | None = Field(
        None, pattern=r"^https?://", description="The URL of that server's Spark UI, for links and metrics."
    )
    memory: str = Field(
        "4g", pattern=r"^\d+[mMgG]$", description="The heap size of the embedded engine, and of `lakehouse engine`."
    )
    tables_at_once: int = Field(2, ge=1, description="How many tables `sync` and `stream` work on at the same time.")
    idle_stop: Seconds = Field(3600, description="The embedded engine stops when it has had no client for this long.")
    conf: Properties = Field({}, repr=False, description="Any Spark setting.")

    @field_validator("remote")
    @classmethod
    def _connect_address(cls, remote: SecretStr | None) -> SecretStr | None:
        if remote and not remote.get_secret_value().startswith("sc://"):
            raise ValueError("expected a Spark Connect address, such as sc://spark.internal:15002")
        return remote


class RegistrySettings(Declared):
    url: str = Field(pattern=r"^https?://", description="The URL of a Confluent-compatible registry.")
    username: str | None = Field(None, description="The username for basic authentication.")
    password: Secret | None = Field(None, description="The password for basic authentication.")
    token: Secret | None = Field(None, description="A bearer token, instead of a username and password.")
    ssl_ca_location: str | None = Field(
        None, description="A PEM file with the certificate authority that signed the registry's certificate."
    )


class SensorSettings(Declared):
    interval: Seconds = Field(5, description="How often a table's sensor checks for new records.")
    retries: int = Field(
        5, ge=0, description="After this many failed runs in a row, the sensor tries only once an hour."
    )
    backoff: Seconds = Field(10, description="The wait after a failed run. It doubles each time.")
    file_settle: Seconds = Field(
        10, description="How long a file must be unchanged before a sensor or stream reads it."
    )


class ScheduleSettings(Declared):
    timezone: str = Field("UTC", description="The time zone of the cron expressions below.")
    table_checks: str = Field("*/10 * * * *", description="When to run the checks that read whole tables.")
    verify: str = Field("30 3 * * *", description="When to run `verify`.")
    compare: str = Field("30 4 * * *", description="When to run `compare` on mirrored tables.")
    optimize: str = Field("15 * * * *", description="When to compact and reorder files.")
    vacuum: str = Field("45 2 * * *", description="When to remove old files.")
    backup_logs: str = Field(
        "5-55/10 * * * *",
        description="When to back up the Delta logs, and drop the versions that are over a table's limits.",
    )

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name != "UTC" and name not in zoneinfo.available_timezones():
            raise ValueError("expected a zone such as UTC or Europe/Paris")
        return name

    @field_validator("table_checks", "verify", "compare", "optimize", "vacuum", "backup_logs")
    @classmethod
    def _cron(cls, text: str) -> str:
        named = r"@(hourly|daily|midnight|weekly|monthly|yearly|annually)"
        numbers = [re.findall(r"(?<![/#\d])\d+", field) for field in text.split()]
        are_in_range = all(
            low <= int(n) <= high for own, (low, high) in zip(numbers, _CRON_RANGES, strict=False) for n in own
        )
        if not are_in_range or not re.fullmatch(rf"{named}|[\d*,/-]+ +[\d*,/-]+( +[\w*,/#-]+){{3}}", text.strip()):
            raise ValueError('expected five cron fields, such as "15 3 * * *"')
        return text.strip()


class UpkeepSettings(Declared):
    file_size: Bytes = Field(128 << 20, ge=1024, description="The file size that compaction aims for.")
    retention: Seconds = Field(7 * 86400, description="How far back time travel and rewind reach.")
    log_retention: Seconds = Field(30 * 86400, description="How long commits stay in a Delta log.")
    max_versions: int | None = Field(
        10_000,
        ge=1,
        description="A layer of a declared table keeps so many of its newest versions, and restore points before "
        "those. With `null` it keeps all within `retention`, whatever disk they take.",
    )
    log_backup: Storage | None = Field(
        None, description="Where Delta logs are backed up. Defaults to `storage` with `-logs` appended."
    )
    checkpoints: Names = Field(
        [],
        description="The checkpoint folders of your own streams. VACUUM keeps the files that they have not read yet.",
    )


class IngestSettings(Declared):
    engine: Literal["auto", "local", "spark"] = Field(
        "auto", description="`auto` uses Spark only for a table that needs it. `local` refuses such a table."
    )
    batch_interval_ms: int = Field(
        500,
        ge=0,
        description="The minimum time between two batches of a table in a `stream`, unless it has a backlog. "
        "It is twice that after a batch of fewer than 100 records.",
    )
    cluster_records: int | None = Field(
        5_000_000,
        ge=1,
        description="With `spark.remote`, a backlog, rebuild or `verify` of this many records runs on the executors. "
        "With `null`, none does.",
    )
    feature_interval_ms: int = Field(
        200, ge=0, description="The minimum time between two batches of a table with `features`, if it is shorter."
    )
    deletion_vectors: bool = Field(
        True,
        description="Whether new silver and history tables with a key get deletion vectors. "
        "Turn it off for readers that lack them.",
    )

    def batch_interval(self, records: int, *, has_features: bool) -> float:
        """In seconds, after a batch of so many records. A few records take far less disk than their commits."""
        if has_features:
            return min(self.batch_interval_ms, self.feature_interval_ms) / 1000
        return self.batch_interval_ms / 1000 * (2 if records < 100 else 1)


class GoldSettings(Declared):
    interval: Seconds = Field(
        60, description="How often the sensor builds the models whose silver tables have changed."
    )


class Settings(Declared):
    storage: Storage = Field(
        "lake",
        min_length=1,
        description="A folder, relative to this file, or `s3://BUCKET/PREFIX`; also `gs://` and `abfss://`.",
    )
    s3: S3Settings = Field(S3Settings(), description="Settings for storage on S3.")
    kafka: KafkaSettings | None = Field(
        None, description="How to reach Kafka. Without this key, an embedded broker starts."
    )
    spark: SparkSettings = Field(
        SparkSettings(), description="The Spark engine, which runs dbt, `sql`, windows and some upkeep."
    )
    ingest: IngestSettings = Field(IngestSettings(), description="Where and how often batches run.")
    schema_registry: RegistrySettings | None = Field(
        None, description="The schema registry, for Avro, Protobuf and JSON Schema."
    )
    mirrors: dict[str, Mirror] = Field(
        {}, description="Mirrors by name. A mirror makes a table for every topic that matches its patterns."
    )
    connect: ConnectSettings = Field(ConnectSettings(), description="The Kafka Connect for mirrors' connectors.")
    sensors: SensorSettings = Field(SensorSettings(), description="When tables are synced.")
    schedules: ScheduleSettings = Field(ScheduleSettings(), description="When checks and upkeep run.")
    gold: GoldSettings = Field(GoldSettings(), description="When dbt runs.")
    serving: ServingSettings = Field(ServingSettings(), description="The online store of features.")
    upkeep: UpkeepSettings = Field(UpkeepSettings(), description="What is kept, and for how long.")
    catalog: CatalogSettings | None = Field(None, description="Where other readers find the tables.")
    access: AccessSettings = Field(AccessSettings(), description="Who may read what, through Trino and Lake Formation.")
    monitoring: MonitoringSettings = Field(MonitoringSettings(), description="Metrics and alerts.")
    dagster: DagsterSettings = Field(DagsterSettings(), description="Where Dagster keeps its history.")
    emr_serverless: EmrSettings | None = Field(None, description="Where big backfills run.")
    first_day: datetime.date | None = Field(None, description="The first daily partition. Defaults to 2025-01-01.")
    environments: dict[str, Any] = Field(
        {}, repr=False, description="Overrides of all the above, chosen with `--env` or `LAKEHOUSE_ENV`."
    )

    @model_validator(mode="after")
    def _parts_suit_the_storage(self) -> Self:
        if self.emr_serverless and not self.is_on_s3:
            raise Misdeclared("needs storage on S3", "emr_serverless")
        for name, mirror in self.mirrors.items():
            if not re.fullmatch(r"[a-z][a-z0-9_]{0,29}", name):
                raise Misdeclared(
                    "start with a letter, and use at most 30 characters from a-z, digits and _", "mirrors", name
                )
            if mirror.connector and self.connect.url and not self.kafka:
                raise Misdeclared("needs 'kafka': the cluster that this Connect writes to", "connect", "url")
        return self

    @property
    def is_on_s3(self) -> bool:
        return self.storage.startswith(("s3://", "s3a://"))

    def secrets(self) -> list[str]:
        """Every value that must not be shown, longest first."""
        found = [mirror.database_password for mirror in self.mirrors.values()]
        connectors = (mirror.connector for mirror in self.mirrors.values())
        oauth = self.kafka and self.kafka.oauth
        services = (self.spark, self.schema_registry, self.monitoring, self.dagster, self.connect, self.serving)
        for section in (self.kafka, oauth, *services, *connectors):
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
