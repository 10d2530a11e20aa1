"""The parts of lakehouse.yaml that name a production's services."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lakehouse_orchestration.config.units import Properties, Seconds, Secret
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared

_OBJECT_URL = re.compile(r"(s3a?|gs|abfss)://[a-z0-9][\w.@-]*(/.*)?", re.ASCII)


def checked_place(place: str) -> str:
    if "://" in place and not _OBJECT_URL.fullmatch(place):
        raise ValueError(
            "expected a folder, or s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or abfss://CONTAINER@HOST/PREFIX"
        )
    return place


def _storage(place: str) -> str:
    key = checked_place(place).partition("://")[2].partition("/")[2].rstrip("/")
    if key and not all(re.fullmatch(r"[\w-][\w.-]*", part, re.ASCII) for part in key.split("/")):
        raise ValueError("in an object store, use letters, digits, '.', '_' and '-' between the slashes")
    return place


def _port_alone(value: Any) -> Any:
    return f"127.0.0.1:{value}" if str(value).isdecimal() else value


def _address(text: str) -> str:
    found = re.fullmatch(r"[\w.-]+:(\d{1,5})", text, re.ASCII)
    if not found or not 0 < int(found[1]) < 65536:
        raise ValueError("expected a port, or HOST:PORT")
    return text


Place = Annotated[str, AfterValidator(checked_place)]
Storage = Annotated[str, AfterValidator(_storage)]
Address = Annotated[str, BeforeValidator(_port_alone, json_schema_input_type=int | str), AfterValidator(_address)]


class S3Settings(Declared):
    endpoint: str | None = Field(
        None,
        pattern=r"^https?://",
        description="The URL of an S3-compatible store that is not AWS. Defaults to `AWS_ENDPOINT_URL`.",
    )
    region: str | None = Field(
        None, description="The bucket's region. Defaults to `AWS_REGION`, or the AWS profile's region."
    )
    kms_key: str | None = Field(None, description="Encrypt all that is written with this KMS key (SSE-KMS).")
    allow_http: bool = Field(False, description="Allow an endpoint without TLS that is not on loopback.")


class CatalogSettings(Declared):
    type: Literal["hive", "glue"] = Field("hive", description="A Hive Metastore, or AWS Glue.")
    uri: str | None = Field(None, description="The metastore, as `thrift://HOST:PORT`.")
    region: str | None = Field(
        None, description="Glue's region. Defaults to `AWS_REGION`, or the AWS profile's region."
    )
    prefix: str | None = Field(
        None,
        pattern=r"^([a-z][a-z0-9_]*)?$",
        description="A prefix for each schema's name. Defaults to the environment's name and `_`, and to none "
        "in `production`.",
    )

    @model_validator(mode="after")
    def _has_its_address(self) -> Self:
        if self.type == "glue" and self.uri:
            raise Misdeclared("is for type: hive", "uri")
        if self.type == "hive" and not re.fullmatch(r"thrift://[\w.-]+:\d{1,5}/?", self.uri or ""):
            raise Misdeclared("give the metastore as thrift://HOST:PORT, or set type to glue", "uri")
        return self


class DagsterSettings(Declared):
    postgres_url: Secret | None = Field(None, description="Keep Dagster's history in PostgreSQL, and not in SQLite.")
    compute_logs: str | None = Field(
        None, pattern=r"^s3://[^/]+", description="Keep the output of the daemon's runs at `s3://BUCKET/PREFIX`."
    )

    key_prefix: str | None = Field(
        None,
        pattern=r"^[A-Za-z][A-Za-z0-9_]*$",
        description="A prefix for each asset key, and for the name of each job and group.",
    )
    groups: dict[str, Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]] = Field(
        {},
        description="New names for the groups sources, bronze, silver, quarantine, gold, days and serving.",
    )

    @model_validator(mode="after")
    def _is_postgres(self) -> Self:
        if self.postgres_url and not re.match(r"postgres(ql)?://", self.postgres_url.get_secret_value()):
            raise Misdeclared("expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE", "postgres_url")
        return self


class EmrSettings(Declared):
    application_id: str = Field(description="An EMR Serverless application whose image has this package.")
    execution_role_arn: str = Field(description="The role that its jobs run as.")
    min_records: int = Field(
        50_000_000, ge=0, description="A backfill of at least this many records runs on EMR Serverless."
    )
    conf: Properties = Field({}, description="Spark settings for the job, such as its executors' size.")


class MonitoringSettings(Declared):
    prometheus: Address | None = Field(None, description="The port, or `HOST:PORT`, that serves /metrics.")
    dogstatsd: Address | None = Field(None, description="The Datadog agent's UDP port, or `HOST:PORT`.")
    webhook: Secret | None = Field(
        None, description="A URL that is called once for a failed run, a blocked table, an outage or too much lag."
    )
    interval: Seconds = Field(30, ge=1, description="How often the metrics are measured.")

    @property
    def is_on(self) -> bool:
        return bool(self.prometheus or self.dogstatsd or self.webhook)

    @model_validator(mode="after")
    def _is_a_url(self) -> Self:
        if self.webhook and not re.match(r"https?://\S+$", self.webhook.get_secret_value()):
            raise Misdeclared("expected an https:// address", "webhook")
        return self
