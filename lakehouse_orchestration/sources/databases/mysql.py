"""MySQL and MariaDB, through the binlog."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pymysql

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.mirror import Mirror
from lakehouse_orchestration.sources.databases.base import (
    CONNECT_SECONDS,
    Database,
    Readiness,
    SourceColumn,
    SourceTable,
)
from lakehouse_orchestration.sources.databases.mysql_types import source_column
from lakehouse_orchestration.sources.databases.tls import SYSTEM, TRUSTSTORE_PASSWORD, java_truststore, tls_file

_OWN = "WHERE table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')"
_TABLES = (
    f"SELECT table_schema, table_name, table_rows FROM information_schema.tables {_OWN} AND table_type = 'BASE TABLE'"
)
_COLUMNS = f"""
SELECT table_schema, table_name, column_name, data_type, numeric_precision,
  coalesce(datetime_precision, numeric_scale), column_type LIKE '%unsigned%'
FROM information_schema.columns {_OWN} ORDER BY ordinal_position
"""
_KEYS = f"""
SELECT table_schema, table_name, column_name FROM information_schema.statistics {_OWN} AND index_name = 'PRIMARY'
ORDER BY seq_in_index
"""
_CASCADES = """
SELECT DISTINCT constraint_schema, table_name FROM information_schema.referential_constraints
WHERE delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL')
"""
# A server that lacks one of these variables does not need it.
_VARIABLES = {
    "log_bin": "ON",
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_value_options": "",
    "log_bin_compress": "OFF",
    "enforce_gtid_consistency": "ON",
    "gtid_mode": "ON",
}
# Each with its name in MariaDB.
_RIGHTS = {"RELOAD": "RELOAD", "REPLICATION SLAVE": "REPLICATION REPLICA", "REPLICATION CLIENT": "BINLOG MONITOR"}
# For each `sslmode`, the connector's name for it with MySQL and with MariaDB.
_TLS_MODES = {
    "verify-full": ("verify_identity", "verify-full"),
    "require": ("verify_identity", "verify-full"),
    "verify-ca": ("verify_ca", "verify-ca"),
    "skip-verify": ("required", "trust"),
}


class MySql(Database):
    has_binlog = True

    def __init__(self, name: str, mirror: Mirror, project_root: Path) -> None:
        super().__init__(name, mirror, project_root, 3306, pymysql.MySQLError)
        self._is_mariadb = "MariaDB" in self._connection.get_server_info()

    @property
    def _tls_mode(self) -> str | None:
        return self.options.get("sslmode", "verify-full") if self.options else None

    @property
    def _authorities(self) -> Path:
        return tls_file(self._project_root, "sslrootcert", self.options.get("sslrootcert", SYSTEM))

    def _tls_options(self) -> dict[str, Any] | None:
        if self._tls_mode is None:
            return None
        if self._tls_mode not in _TLS_MODES or self.options.keys() - {"sslmode", "sslrootcert"}:
            raise UsageError(
                f"{self.mirror_name}: the options of a mysql:// URL are sslrootcert=FILE, and sslmode= with one of "
                f"{', '.join(_TLS_MODES)}."
            )
        if self._tls_mode == "skip-verify":
            return {"check_hostname": False}
        if self._tls_mode == "verify-ca" and self.options.get("sslrootcert", SYSTEM) == SYSTEM:
            # Anyone can get a certificate from one of the system's authorities.
            raise UsageError(f"{self.mirror_name}: sslmode=verify-ca needs sslrootcert=FILE in the URL.")
        has_name = self._tls_mode != "verify-ca"
        return {"ca": str(self._authorities), "verify_mode": True, "check_hostname": has_name}

    def _connect(self) -> Any:
        return pymysql.connect(
            host=self.host,
            port=self.port,
            user=self.user,
            password=self.mirror.database_password.encode(),
            database=self.name,
            ssl=self._tls_options(),
            connect_timeout=CONNECT_SECONDS,
            autocommit=True,
            init_command="SET time_zone = '+00:00', sql_mode = ''",
        )

    def quoted(self, name: str) -> str:
        return f"`{name.replace('`', '``')}`"

    def catalog(self) -> list[SourceTable]:
        tables = {
            (schema, name): SourceTable(schema, name, rows or 0, logs_old_rows=True)
            for schema, name, rows in sorted(self.query(_TABLES))
        }
        for schema, table, name, native, precision, scale, is_unsigned in self.query(_COLUMNS):
            if (schema, table) in tables:
                column = source_column(name, native, precision or 0, scale or 0, is_unsigned=bool(is_unsigned))
                tables[schema, table].columns[name] = column
        for schema, table, name in self.query(_KEYS):
            if (schema, table) in tables:
                tables[schema, table].key.append(name)
        return list(tables.values())

    def readiness(self, tables: Sequence[SourceTable], *, is_embedded: bool) -> Readiness:
        found, variables = Readiness(), dict(self.query("SHOW GLOBAL VARIABLES"))
        for name, wanted in _VARIABLES.items():
            if variables.get(name, wanted).upper() != wanted:
                line = "log_bin = binlog" if name == "log_bin" else f"{name} = {wanted or repr('')}"
                found.problems.append(
                    f"{name} is {variables[name]}. Put this under [mysqld] in my.cnf, and restart the server: {line}"
                )
        grants = [grant for (grant,) in self.query("SHOW GRANTS")]
        on_all = " ".join(grant for grant in grants if " ON *.* " in grant)
        lacking = [name for name, other in _RIGHTS.items() if not re.search(f"ALL PRIVILEGES|{name}|{other}", on_all)]
        account = "@".join(map(self.quoted, self.query("SELECT CURRENT_USER()")[0][0].rsplit("@", 1)))
        if lacking:
            found.problems.append(
                f"{self.user} lacks rights. As an administrator: GRANT {', '.join(lacking)} ON *.* TO {account};"
            )
        on_database = " ".join(grant for grant in grants if re.search(r" ON \S+\.\* ", grant))
        if not re.search("ALL PRIVILEGES|SELECT", on_database):
            found.problems.append(
                f"{self.user} may not read all tables. As an administrator: "
                f"GRANT SELECT ON {self.quoted(self.name)}.* TO {account};"
            )
        cascading = {f"{schema}.{name}" for schema, name in self.query(_CASCADES)}
        found.warnings += [
            (
                f"{table.label} has a foreign key with CASCADE or SET NULL, and InnoDB does not log the rows that "
                "this changes. `lakehouse compare --repair` corrects them."
            )
            for table in tables
            if table.label in cascading
        ]
        found.warnings += [
            (
                f"{table.label}.{name}: Debezium 3.6 sends a wrong value for a UUID that ends in 00. The embedded "
                "Kafka Connect avoids that. With your own, `lakehouse compare --repair` corrects the rows."
            )
            for table in tables
            for name, column in table.columns.items()
            if column.native_type == "uuid" and not is_embedded
        ]
        return found

    def connector_settings(self, connector: str, tables: Sequence[SourceTable]) -> dict[str, str]:
        kind = "mariadb.MariaDbConnector" if self._is_mariadb else "mysql.MySqlConnector"
        return {
            "connector.class": f"io.debezium.connector.{kind}",
            # Each replica of a server needs an id of its own.
            "database.server.id": str(zlib.crc32(connector.encode()) // 2 + 1000),
            "include.schema.changes": "false",
            "bigint.unsigned.handling.mode": "precise",
            # It would read the year 70 as 1970.
            "enable.time.adjuster": "false",
            # An idle server then says every few seconds how far its binlog goes.
            "connect.keep.alive.interval.ms": "5000",
            "schema.history.internal.kafka.topic": f"{self.mirror.prefix}.schema-history",
            **self._exact_floats(tables),
        }

    def connector_tls_settings(self, worker_folder: Path | None) -> dict[str, str]:
        if self._tls_mode is None:
            return {}
        if self._tls_mode in ("verify-full", "require") and re.fullmatch(r"[\d.]+|.*:.*", self.host):
            raise UsageError(
                f"{self.mirror_name}: Debezium cannot check a certificate against an IP address. In the URL, give the "
                "server's host name, or sslmode=verify-ca with sslrootcert=FILE."
            )
        settings = {"database.ssl.mode": _TLS_MODES[self._tls_mode][self._is_mariadb]}
        if worker_folder and self._tls_mode != "skip-verify":
            settings["database.ssl.truststore"] = str(java_truststore(self._authorities, worker_folder))
            settings["database.ssl.truststore.password"] = TRUSTSTORE_PASSWORD
        return settings

    def _exact_floats(self, tables: Sequence[SourceTable]) -> dict[str, str]:
        """As text, the server sends only six digits of a FLOAT. A prepared statement, or a DOUBLE, has them all."""
        overrides, selects = "snapshot.select.statement.overrides", {}
        for table in tables:
            names = {self.quoted(name): column.native_type == "float" for name, column in table.columns.items()}
            if any(names.values()) and "," not in table.label:
                listed = ", ".join(f"{name} + 0e0 AS {name}" if is_float else name for name, is_float in names.items())
                selects[table.label] = f"SELECT {listed} FROM {self.rows_of(table)}"
        own = {f"{overrides}.{label}": select for label, select in selects.items()}
        return own | {"database.useServerPrepStmts": "true", overrides: ",".join(selects)} if selects else {}

    def log_position(self) -> tuple[int, ...]:
        name, size = self.query("SHOW BINARY LOGS")[-1][:2]
        return self.position_in({"file": name, "pos": size})

    def position_in(self, offset: Mapping[str, Any]) -> tuple[int, ...]:
        return int(str(offset.get("file") or 0).rpartition(".")[2]), offset.get("pos") or 0

    def begin_snapshot(self) -> None:
        self.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self.query("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")

    def text_of(self, column: SourceColumn) -> str:
        return f"CONVERT({column.as_text.format(self.quoted(column.name))} USING utf8mb4)"

    def hash_of(self, texts: Sequence[str]) -> str:
        values = ", ".join(f"COALESCE({text} COLLATE utf8mb4_bin, _utf8mb4 x'1E')" for text in texts)
        return f"CAST(CONV(LEFT(MD5(CONCAT_WS(_utf8mb4 x'1F', {values})), 15), 16, 10) AS UNSIGNED)"
