"""What a mirror needs of its database, whichever kind that is."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, unquote

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.config.mirror import Mirror, database_address

CONNECT_SECONDS = 10
_CERTIFICATE_ADVICE = (
    "In its URL, name the authority that signed the server's certificate with sslrootcert=FILE. If that certificate "
    "is for another host name, add sslmode=verify-ca."
)

# How a value is written as text, alike in the database's SQL and by `core/row_texts.py`.
Form = Literal["number", "float", "double", "boolean", "text", "json", "binary", "bits", "date", "timestamp"]


@dataclass(frozen=True)
class SourceColumn:
    """`declared` is the column of a table file, or None if only the records' schema can tell.

    `as_text` is SQL that writes the value `{0}` in its `form`. With no form, the column cannot be compared.
    """

    name: str
    native_type: str
    declared: dict[str, Any] | None = None
    form: Form | None = None
    as_text: str = ""
    is_array: bool = False


@dataclass
class SourceTable:
    schema: str
    name: str
    estimated_rows: int
    # Whether an update or a delete is logged with the whole old row.
    logs_old_rows: bool
    columns: dict[str, SourceColumn] = field(default_factory=dict)
    key: list[str] = field(default_factory=list)
    partitions: list[tuple[str, str]] = field(default_factory=list)
    # The columns that are not in the database's log.
    unlogged: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.name}"

    def topic(self, prefix: str) -> str:
        return _topic_of(prefix, self.schema, self.name)

    def topics(self, prefix: str) -> list[str]:
        """Its own, and then those of its partitions."""
        return [self.topic(prefix), *(_topic_of(prefix, *each) for each in self.partitions)]


def _topic_of(prefix: str, schema: str, table: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "_", f"{prefix}.{schema}.{table}")


@dataclass
class Readiness:
    """Each line says what is wrong, and has the SQL or the setting that mends it."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Publishing:
    """Which tables the database sends the connector. Empty for a database that sends them all."""

    # By label, a text that changes whenever the table leaves the publication and joins it again.
    memberships: dict[str, str] = field(default_factory=dict)
    # By label: why the table is not published, and the fix.
    unpublished: dict[str, str] = field(default_factory=dict)
    # What is wrong with the publication, with the SQL that mends it.
    problems: list[str] = field(default_factory=list)
    # The changes to the publication that are due, and that the mirror's user may make.
    statements: list[str] = field(default_factory=list)


def decimal_type(precision: int, scale: int) -> str:
    return f"decimal({precision},{scale})" if 0 <= scale <= precision <= 38 else "string"


def time_unit(digits: int) -> str:
    """As Debezium counts by default. It matters only for records that have no schema."""
    return "millis" if 0 <= digits <= 3 else "micros"


class Database(ABC):
    """One connection, which only reads unless a method says otherwise."""

    has_binlog = False

    def __init__(
        self, name: str, mirror: Mirror, project_root: Path, usual_port: int, driver_error: type[Exception]
    ) -> None:
        assert mirror.database
        address = database_address(mirror.database.get_secret_value())
        self.mirror_name, self.mirror, self._driver_error = name, mirror, driver_error
        self._project_root = project_root
        self.host, self.port, self.user = (
            str(address.hostname),
            address.port or usual_port,
            unquote(address.username or ""),
        )
        self.name, self.options = unquote(address.path[1:]), dict(parse_qsl(address.query))
        try:
            self._connection = self._connect()
        except (driver_error, OSError) as error:
            key = "password" if mirror.password is not None else "database"
            where = name if name.startswith("--") else f"mirrors.{name}.{key}"
            advice = f"Check the user, and the password that {where} names." if "password" in str(error) else ""
            advice = advice or (_CERTIFICATE_ADVICE if "certificate" in str(error) else "")
            raise self._failure("cannot be reached", error, advice or "Check that it runs, and its URL.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def _failure(self, what: str, error: Exception, advice: str = "") -> Unavailable:
        cause = str(error.args[-1] if error.args else error).strip().partition("\n")[0]
        cause = " ".join(re.sub(r".*port \d+ failed:", "", cause).split()).rstrip(".")
        return Unavailable(
            f"{self.mirror_name}: the database {self.name} at {self.host}:{self.port} {what}: {cause}. {advice}".strip()
        )

    def query(self, sql: str) -> list[Any]:
        try:
            with self._connection.cursor() as cursor:
                cursor.execute(sql)
                return list(cursor.fetchall()) if cursor.description else []
        except self._driver_error as error:
            raise self._failure("failed a query", error) from None

    def has_rows(self, table: SourceTable, condition: str = "1 = 1") -> bool:
        return bool(self.query(f"SELECT 1 FROM {self.rows_of(table)} WHERE {condition} LIMIT 1"))

    def rows_of(self, table: SourceTable) -> str:
        """What follows FROM."""
        return f"{self.quoted(table.schema)}.{self.quoted(table.name)}"

    def retained_bytes(self, connector: str) -> int | None:
        """How much log the database keeps for the connector alone. None if it has no slot."""
        return None

    def followed(self, catalog: Sequence[SourceTable]) -> list[SourceTable]:
        return [table for table in catalog if self.mirror.follows(table.topic(self.mirror.prefix))]

    def publishing(self, tables: Sequence[SourceTable]) -> Publishing:
        return Publishing()

    def alter_publication(self, statement: str) -> None:
        """Runs one of `Publishing.statements`."""
        raise NotImplementedError

    def open_writers(self, table: SourceTable) -> list[str]:
        """The ids of the open transactions that may have written to a table of a publication."""
        raise NotImplementedError

    def cleanup(self, connector: str) -> list[str]:
        """The statements that remove what the connector has left in the database."""
        return []

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def quoted(self, name: str) -> str: ...

    @abstractmethod
    def catalog(self) -> list[SourceTable]: ...

    @abstractmethod
    def readiness(self, tables: Sequence[SourceTable], *, is_embedded: bool) -> Readiness: ...

    @abstractmethod
    def connector_settings(self, connector: str, tables: Sequence[SourceTable]) -> dict[str, str]:
        """Those that are particular to this kind of database."""

    @abstractmethod
    def connector_tls_settings(self, worker_folder: Path | None) -> dict[str, str]:
        """`worker_folder` is the embedded worker's. Any other worker cannot read this machine's files."""

    @abstractmethod
    def log_position(self) -> tuple[int, ...]:
        """The end of the log, which is past every commit so far."""

    @abstractmethod
    def position_in(self, offset: Mapping[str, Any]) -> tuple[int, ...]:
        """How far a connector with this source offset has sent the log."""

    @abstractmethod
    def begin_snapshot(self) -> None:
        """Until ROLLBACK, all queries see the rows of now."""

    @abstractmethod
    def text_of(self, column: SourceColumn) -> str:
        """SQL for the column's value in its form."""

    @abstractmethod
    def hash_of(self, texts: Sequence[str]) -> str:
        """SQL for what `core.row_texts.hashes` gives."""
