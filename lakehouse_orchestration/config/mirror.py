"""The model of a mirror in lakehouse.yaml, and of the Kafka Connect that runs its connector."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Any, Self
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from lakehouse_orchestration.config.table import TABLE_NAME, Table
from lakehouse_orchestration.config.units import Names, Properties, Secret
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared, nearest

_SCHEMES = ("postgresql", "postgres", "mysql", "mariadb")
# Debezium's own topics, which hold no table.
_NO_TABLE = re.compile(
    r"(?i)_.*|.*\.debezium_(signal|heartbeat)s?|(db|schema[-_.]?)history\..*|schema-?changes\..*|.*\.schema-history"
)


def database_address(url: str) -> SplitResult:
    """Raises ValueError, which does not repeat the URL, since that may hold a password."""
    expected = "expected postgresql://USER@HOST:PORT/DATABASE or mysql://…; in a password, write @ as %40 and / as %2F"
    try:
        address = urlsplit(url.strip())
        _ = address.port
    except ValueError:
        raise ValueError(expected) from None
    if address.scheme not in _SCHEMES or not (address.hostname and address.username and address.path.strip("/")):
        raise ValueError(expected)
    if "password=" in address.query.lower():
        raise ValueError("give the password as USER:PASSWORD@HOST")
    return address


class ConnectSettings(Declared):
    url: str | None = Field(
        None, pattern=r"^https?://", description="The URL of its REST API. Without it, an embedded worker starts."
    )
    send_secrets: bool = Field(
        False,
        description="Put passwords in a connector's configuration, which Connect stores. If false, its "
        "workers read them from their own environment.",
    )


class Connector(Declared):
    name: str = Field(
        pattern=r"^[a-z0-9_]{1,48}$", description="The name of the connector and of its replication slot."
    )
    settings: Properties = Field({}, repr=False, description="Debezium settings that override the built-in ones.")


class Mirror(Declared):
    topics: Names = Field(
        min_length=1, description="The topics to follow, including those created later. Patterns may use `*` and `?`."
    )
    excepted: Names = Field([], alias="except", description="Topics or patterns to leave out.")
    name: str = Field(
        "{table}",
        description="The pattern for table names. `{schema}` and `{table}` are the topic's last two parts, "
        "and `{mirror}` is the mirror's name.",
    )
    merge: dict[str, Names] = Field(
        {}, description="For sharded sources: maps a table's name to the topics that all go into that table."
    )
    tables: dict[str, Any] = Field(
        {}, description="Defaults for all of the mirror's tables. It takes any key of a table file."
    )
    database: Secret | None = Field(None, description="`postgresql://…` or `mysql://…`, for its catalog and `compare`.")
    password: Secret | None = Field(None, description="The database's password, if its URL has none.")
    connector: Connector | None = Field(
        None, description="The Debezium connector that the project runs. Leave it out if you run your own."
    )
    signal_topic: str | None = Field(None, description="The `signal.kafka.topic` of a connector that you run yourself.")

    @field_validator("database")
    @classmethod
    def _is_a_database(cls, url: SecretStr) -> SecretStr:
        database_address(url.get_secret_value())
        return url

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "{table}" not in self.name or not TABLE_NAME.fullmatch(re.sub(r"\{(table|schema|mirror)\}", "t", self.name)):
            raise Misdeclared("needs {table}, and may have {schema}, {mirror}, a-z, digits and _", "name")
        for name in self.merge:
            if not TABLE_NAME.fullmatch(name):
                raise Misdeclared(
                    "this becomes a table's name, so start with a letter and use only a-z, digits and _", "merge", name
                )
        for key in self.tables:
            if key not in (valid := [each for each in Table.model_fields if each != "name"]):
                raise Misdeclared(f"unknown key '{key}'; {nearest(key, valid)}", "tables", key)
        if self.connector and not self.database:
            raise Misdeclared("needs 'database'", "connector")
        if self.database and not re.fullmatch(r"[\w.-]+", self.prefix, re.ASCII):
            raise Misdeclared("with 'database', begin with the connector's topic.prefix, as in shop.*", "topics")
        return self

    @property
    def prefix(self) -> str:
        """The connector's `topic.prefix`."""
        return self.topics[0].rsplit(".", 2)[0]

    @property
    def signals(self) -> str | None:
        return self.signal_topic or (f"{self.prefix}.signals" if self.connector else None)

    @property
    def notifications(self) -> str:
        """Where the project's own connector reports on its snapshots."""
        return f"{self.prefix}.notifications"

    @property
    def database_password(self) -> str:
        in_url = self.database and database_address(self.database.get_secret_value()).password
        return unquote(in_url) if in_url else self.password.get_secret_value() if self.password else ""

    def follows(self, topic: str) -> bool:
        def matches(patterns: list[str]) -> bool:
            return any(fnmatchcase(topic, pattern) for pattern in patterns)

        is_debeziums = _NO_TABLE.fullmatch(topic) and topic not in self.topics
        is_connectors = topic == self.signals or (self.connector and topic == self.notifications)
        return matches(self.topics) and not (matches(self.excepted) or is_debeziums or is_connectors)

    def merged_into(self, topic: str) -> str | None:
        return next((name for name, own in self.merge.items() if any(fnmatchcase(topic, each) for each in own)), None)
