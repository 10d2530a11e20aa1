"""PostgreSQL 13 or newer, through logical replication with pgoutput."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from lakehouse_orchestration.config.errors import Unavailable, UsageError
from lakehouse_orchestration.config.mirror import Mirror
from lakehouse_orchestration.sources.databases.base import (
    CONNECT_SECONDS,
    Database,
    Publishing,
    Readiness,
    SourceColumn,
    SourceTable,
)
from lakehouse_orchestration.sources.databases.postgres_publication import Publication
from lakehouse_orchestration.sources.databases.postgres_types import source_column
from lakehouse_orchestration.sources.databases.tls import SYSTEM, tls_file

# `leaf` is the table itself, or each of its partitions.
_TABLES = """
SELECT c.oid, n.nspname, c.relname, sum(greatest(leaf.reltuples, 0))::bigint, bool_and(leaf.relreplident = 'f'),
  (SELECT array_agg(a.attname::text ORDER BY k.n)
   FROM (SELECT * FROM pg_index WHERE indrelid = c.oid AND (indisprimary OR indisreplident)
         ORDER BY indisprimary DESC LIMIT 1) i,
     unnest(i.indkey) WITH ORDINALITY k(attnum, n), pg_attribute a
   WHERE k.n <= i.indnkeyatts AND a.attrelid = c.oid AND a.attnum = k.attnum),
  array_agg(ARRAY[ln.nspname::text, leaf.relname::text] ORDER BY leaf.oid) FILTER (WHERE leaf.oid <> c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN LATERAL pg_partition_tree(c.oid) tree ON true
  LEFT JOIN pg_class leaf ON leaf.oid = coalesce(tree.relid, c.oid)
  LEFT JOIN pg_namespace ln ON ln.oid = leaf.relnamespace
WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND NOT c.relispartition
  AND n.nspname !~ '^pg_|^information_schema$'
GROUP BY c.oid, n.nspname, c.relname ORDER BY 2, 3
"""
# `base` resolves domains.
_COLUMNS = """
WITH RECURSIVE base(oid, base, typmod) AS (
  SELECT oid, oid, -1 FROM pg_type WHERE typtype <> 'd'
  UNION ALL SELECT t.oid, b.base, greatest(t.typtypmod, b.typmod) FROM pg_type t JOIN base b ON t.typbasetype = b.oid)
SELECT a.attrelid, a.attname, CASE WHEN e.typtype = 'e' THEN 'enum' ELSE e.typname END,
  greatest(a.atttypmod, b.typmod, eb.typmod), t.typcategory = 'A', a.attgenerated <> ''
FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid JOIN base b ON b.oid = a.atttypid
  JOIN pg_type t ON t.oid = b.base JOIN base eb ON eb.oid = CASE WHEN t.typcategory = 'A' THEN t.typelem ELSE t.oid END
  JOIN pg_type e ON e.oid = eb.base
WHERE a.attnum > 0 AND NOT a.attisdropped AND c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.oid >= 16384
ORDER BY a.attrelid, a.attnum
"""
_OPEN_WRITERS = """
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT DISTINCT id.transactionid::text
FROM locks held JOIN locks id USING (virtualtransaction) JOIN pg_class c ON c.oid = held.relation
  JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_database d ON d.oid = held.database
WHERE held.mode NOT IN ('AccessShareLock', 'RowShareLock') AND id.locktype = 'transactionid'
  AND d.datname = current_database() AND n.nspname || '.' || c.relname IN ({labels})
ORDER BY 1
"""
_RIGHTS = """
SELECT rolsuper OR EXISTS (SELECT FROM pg_roles g WHERE g.rolname = 'rds_superuser' AND pg_has_role(g.oid, 'member')),
  rolreplication OR EXISTS (SELECT FROM pg_roles g WHERE g.rolname = 'rds_replication' AND pg_has_role(g.oid, 'member'))
FROM pg_roles WHERE rolname = current_user
"""
# For each table: whether all its rows can be read.
_READABLE = """
SELECT n.nspname, c.relname, has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
  row_security_active(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind IN ('r', 'p') AND c.oid >= 16384
"""
# Only these arrays have a placeholder for a large value that an update left unchanged.
_ARRAYS_WITH_PLACEHOLDER = ("text", "varchar", "bpchar", "json", "jsonb", "bytea", "int4", "int8", "uuid")
_TLS_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_SESSION = (
    "SET TimeZone = 'UTC'; SET DateStyle = ISO; SET extra_float_digits = 1; SET standard_conforming_strings = on; "
    "SET jit = off"
)


class Postgres(Database):
    def __init__(self, name: str, mirror: Mirror, project_root: Path) -> None:
        super().__init__(name, mirror, project_root, 5432, psycopg.Error)
        self._overrides = mirror.connector.settings if mirror.connector else {}
        self._publication = self._overrides.get("publication.name", f"lakehouse_{name}")

    def _tls_options(self) -> dict[str, str]:
        """With what libpq implies spelled out, since the connector's driver implies none of it."""
        options = {key: value for key, value in self.options.items() if key.startswith("ssl")}
        if options.get("sslrootcert") == SYSTEM:
            # Anyone can get a certificate from one of those authorities, so only the host's name proves anything.
            if options.setdefault("sslmode", "verify-full") != "verify-full":
                raise UsageError(f"{self.mirror_name}: sslrootcert=system needs sslmode=verify-full in the URL.")
        elif "sslrootcert" in options and options.get("sslmode") == "require":
            options["sslmode"] = "verify-ca"
        return options

    def _local_tls_options(self) -> dict[str, str]:
        return {
            key: str(tls_file(self._project_root, key, value)) if key in _TLS_FILES else value
            for key, value in self._tls_options().items()
        }

    def _connect(self) -> Any:
        given: dict[str, Any] = {"host": self.host, "port": self.port, "user": self.user, "dbname": self.name}
        given |= {"connect_timeout": CONNECT_SECONDS, "application_name": "lakehouse", "client_encoding": "UTF8"}
        password = self.mirror.database_password or None
        given |= self.options | self._local_tls_options()
        connection = psycopg.connect(**given, password=password, autocommit=True, prepare_threshold=None)
        connection.execute(_SESSION)
        return connection

    def quoted(self, name: str) -> str:
        return sql.Identifier(name).as_string()

    def rows_of(self, table: SourceTable) -> str:
        # The rows of a table that inherits from this one have a topic of their own.
        return ("" if table.partitions else "ONLY ") + super().rows_of(table)

    def catalog(self) -> list[SourceTable]:
        tables = {
            oid: SourceTable(schema, name, rows, is_full, key=key or [], partitions=list(map(tuple, partitions or ())))
            for oid, schema, name, rows, is_full, key, partitions in self.query(_TABLES)
        }
        for oid, name, native, modifier, is_array, is_generated in self.query(_COLUMNS):
            if oid in tables and is_generated:
                tables[oid].unlogged.append(name)
            elif oid in tables:
                tables[oid].columns[name] = source_column(name, native, modifier, is_array=is_array)
        return list(tables.values())

    def _read_publication(self) -> Publication:
        return Publication(self.query, self._publication, is_users=self._publication != f"lakehouse_{self.mirror_name}")

    def publishing(self, tables: Sequence[SourceTable]) -> Publishing:
        return self._read_publication().plan({table.label for table in tables})

    def alter_publication(self, statement: str) -> None:
        try:
            # Its lock holds up no reads or writes. An autovacuum gives way to it after a second.
            self.query(f"SET LOCAL lock_timeout = '2s'; {statement}")
        except Unavailable:
            with contextlib.suppress(psycopg.Error):
                self._connection.rollback()
            raise

    def open_writers(self, table: SourceTable) -> list[str]:
        labels = ", ".join(map(sql.quote, [table.label, *map(".".join, table.partitions)]))
        return [writer for (writer,) in self.query(_OPEN_WRITERS.format(labels=labels))]

    def readiness(self, tables: Sequence[SourceTable], *, is_embedded: bool) -> Readiness:
        found, user = Readiness(), self.quoted(self.user)
        settings = dict(self.query("SELECT name, setting FROM pg_settings"))
        if int(settings["server_version_num"]) < 130000:
            return Readiness([f"This is PostgreSQL {settings['server_version']}, and a mirror needs 13 or newer."])
        if settings["wal_level"] != "logical":
            found.problems.append(
                f"wal_level is {settings['wal_level']}. Run this, and restart PostgreSQL (on RDS, set "
                "rds.logical_replication to 1): ALTER SYSTEM SET wal_level = logical;"
            )
        ((slots, is_standby),) = self.query("SELECT count(*), pg_is_in_recovery() FROM pg_replication_slots")
        if is_standby:
            found.problems.append("This is a standby. Give the URL of the primary.")
        for name in (name for name in ("max_replication_slots", "max_wal_senders") if int(settings[name]) <= slots):
            found.problems.append(
                f"All {name} are in use. Run this, and restart PostgreSQL: ALTER SYSTEM SET {name} = {slots + 10};"
            )
        ((is_admin, may_replicate),) = self.query(_RIGHTS)
        if not (is_admin or may_replicate):
            found.problems.append(f"{self.user} may not replicate. As an administrator: ALTER ROLE {user} REPLICATION;")
        rights = {(schema, name): rest for schema, name, *rest in self.query(_READABLE)}
        for schema in sorted({each.schema for each in tables if not rights[each.schema, each.name][0]}):
            own = self.quoted(schema)
            found.problems.append(
                f"{self.user} may not read all tables of {schema}. As their owner: GRANT USAGE ON SCHEMA {own} TO "
                f"{user}; GRANT SELECT ON ALL TABLES IN SCHEMA {own} TO {user}; ALTER DEFAULT PRIVILEGES IN SCHEMA "
                f"{own} GRANT SELECT ON TABLES TO {user};"
            )
        if hidden := [each.label for each in tables if rights[each.schema, each.name][1]]:
            found.problems.append(
                f"Row security hides rows of {', '.join(hidden)}. As an administrator: ALTER ROLE {user} BYPASSRLS;"
            )
        publication, labels = self._read_publication(), {table.label for table in tables}
        found.problems += publication.setup_problems(labels)
        found.warnings += publication.hazards(labels)
        if settings["max_slot_wal_keep_size"] == "-1":
            found.warnings.append(
                "While the connector is stopped, its replication slot keeps WAL without limit. To set one: "
                "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();"
            )
        found.warnings += [warning for table in tables for warning in self._warnings(table)]
        return found

    def _warnings(self, table: SourceTable) -> list[str]:
        without_placeholder = [
            name
            for name, column in table.columns.items()
            if (column.is_array and column.native_type not in _ARRAYS_WITH_PLACEHOLDER)
            or column.native_type in ("geometry", "geography", "vector", "halfvec", "sparsevec")
        ]
        warnings = [
            f"{table.label}.{name} is generated, so PostgreSQL logs no value for it." for name in table.unlogged
        ]
        if without_placeholder and table.key and not table.logs_old_rows:
            altered = [".".join(map(self.quoted, names)) for names in ((table.schema, table.name), *table.partitions)]
            fix = "To avoid that: " + " ".join(f"ALTER TABLE {name} REPLICA IDENTITY FULL;" for name in altered)
            if table.unlogged and self._connection.info.server_version >= 180000:
                # With a generated column, FULL would make the table's updates fail.
                fix = "`lakehouse compare --repair` corrects those rows."
            warnings.append(
                f"{table.label}: an update that leaves a large value of {', '.join(without_placeholder)} unchanged "
                f"sends NULL for it. {fix}"
            )
        return warnings

    def connector_tls_settings(self, worker_folder: Path | None) -> dict[str, str]:
        options = self._local_tls_options() if worker_folder else self._tls_options()
        if options.get("sslrootcert") == SYSTEM:
            del options["sslrootcert"]
            options["sslfactory"] = "org.postgresql.ssl.DefaultJavaSSLFactory"
        return {f"database.{key}": value for key, value in options.items()}

    def connector_settings(self, connector: str, tables: Sequence[SourceTable]) -> dict[str, str]:
        return {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.dbname": self.name,
            "plugin.name": "pgoutput",
            "slot.name": connector,
            "publication.name": self._publication,
            "publication.autocreate.mode": "disabled",
            "interval.handling.mode": "string",
            "include.unknown.datatypes": "true",
            # A commit that changes no table. It moves the slot on while only other databases of the server are busy.
            "heartbeat.action.query": "SELECT pg_logical_emit_message(true, 'lakehouse', '')",
            "message.prefix.exclude.list": ".*",
        }

    def log_position(self) -> tuple[int, ...]:
        return (int(self.query("SELECT pg_current_wal_insert_lsn() - '0/0'")[0][0]),)

    def position_in(self, offset: Mapping[str, Any]) -> tuple[int, ...]:
        return (offset.get("lsn_commit") or 0,)

    def retained_bytes(self, connector: str) -> int | None:
        behind = "coalesce(pg_current_wal_lsn() - restart_lsn, 0)"
        slot = sql.quote(self._overrides.get("slot.name", connector))
        found = self.query(f"SELECT {behind} FROM pg_replication_slots WHERE slot_name = {slot}")
        return int(found[0][0]) if found else None

    def cleanup(self, connector: str) -> list[str]:
        has_slot = bool(self.query(f"SELECT 1 FROM pg_replication_slots WHERE slot_name = {sql.quote(connector)}"))
        # Another project or environment may read through the same publication.
        pattern = sql.quote(f"^lakehouse_{self.mirror_name}_")
        others = self.query(
            "SELECT 1 FROM pg_replication_slots WHERE database = current_database() "
            f"AND slot_name ~ {pattern} AND slot_name <> {sql.quote(connector)}"
        )
        owned = self.query("SELECT pubname FROM pg_publication WHERE pg_has_role(pubowner, 'member')")
        is_own = self._publication == f"lakehouse_{self.mirror_name}" and (self._publication,) in owned and not others
        return [
            *([f"SELECT pg_drop_replication_slot({sql.quote(connector)});"] if has_slot else []),
            *([f"DROP PUBLICATION {self.quoted(self._publication)};"] if is_own else []),
        ]

    def begin_snapshot(self) -> None:
        self.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def text_of(self, column: SourceColumn) -> str:
        def of(value: str) -> str:
            return f"CASE WHEN num_nulls({value}) = 0 THEN {column.as_text.format(value)} END"

        name = self.quoted(column.name)
        if not column.is_array:
            return of(name)
        elements = f"SELECT coalesce({of('u.e')}, 'NULL') FROM unnest({name}) WITH ORDINALITY u(e, n) ORDER BY u.n"
        return f"CASE WHEN {name} IS NOT NULL THEN '[' || array_to_string(ARRAY({elements}), chr(29)) || ']' END"

    def hash_of(self, texts: Sequence[str]) -> str:
        joined = " || chr(31) || ".join(f"coalesce({text}, chr(30))" for text in texts)
        return f"('x' || left(md5(convert_to({joined}, 'UTF8')), 15))::bit(60)::bigint"
