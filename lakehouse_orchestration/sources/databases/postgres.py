"""PostgreSQL 13 or newer, through logical replication with pgoutput."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from psycopg import sql

from lakehouse_orchestration.config.mirror import Mirror
from lakehouse_orchestration.sources.databases.base import (
    CONNECT_SECONDS,
    Database,
    Readiness,
    SourceColumn,
    SourceTable,
)
from lakehouse_orchestration.sources.databases.postgres_types import source_column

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
# In a publication, these refuse updates and deletes, or log them without the primary key.
_WITHOUT_IDENTITY = """
SELECT format('%I.%I', n.nspname, c.relname) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' AND c.relpersistence = 'p' AND c.oid >= 16384 AND c.relreplident <> 'f' AND NOT EXISTS (
  SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indimmediate
    AND (c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident))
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
_SESSION = (
    "SET TimeZone = 'UTC'; SET DateStyle = ISO; SET extra_float_digits = 1; SET standard_conforming_strings = on; "
    "SET jit = off"
)


class Postgres(Database):
    def __init__(self, name: str, mirror: Mirror) -> None:
        super().__init__(name, mirror, 5432, psycopg.Error)
        own = mirror.connector.settings if mirror.connector else {}
        self._publication = own.get("publication.name", f"lakehouse_{name}")

    def _connect(self) -> Any:
        given: dict[str, Any] = {"host": self.host, "port": self.port, "user": self.user, "dbname": self.name}
        given |= {"connect_timeout": CONNECT_SECONDS, "application_name": "lakehouse", "client_encoding": "UTF8"}
        password = self.mirror.database_password or None
        connection = psycopg.connect(**given | self.options, password=password, autocommit=True, prepare_threshold=None)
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

    def _publishes(self) -> tuple[bool, ...] | None:
        columns = "puballtables, pubviaroot, pubinsert AND pubupdate AND pubdelete AND pubtruncate"
        found = self.query(f"SELECT {columns} FROM pg_publication WHERE pubname = {sql.quote(self._publication)}")
        return found[0] if found else None

    @property
    def _create_publication(self) -> str:
        return f"CREATE PUBLICATION {self.quoted(self._publication)} FOR ALL TABLES WITH (publish_via_partition_root);"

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
        self._check_publication(found, is_admin=is_admin)
        if settings["max_slot_wal_keep_size"] == "-1":
            found.warnings.append(
                "While the connector is stopped, its replication slot keeps WAL without limit. To set one: "
                "ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();"
            )
        found.warnings += [warning for table in tables for warning in self._warnings(table)]
        return found

    def _check_publication(self, found: Readiness, *, is_admin: bool) -> None:
        publishes, name = self._publishes(), self.quoted(self._publication)
        refusing = [
            f"{table} has no primary key that PostgreSQL can log, so in a publication it refuses UPDATE and DELETE. "
            f"To allow them: ALTER TABLE {table} REPLICA IDENTITY FULL;"
            for (table,) in self.query(_WITHOUT_IDENTITY)
        ]
        (found.warnings if publishes else found.side_effects).extend(refusing)
        if publishes is None and not is_admin:
            found.problems.append(f"The publication is missing. As an administrator: {self._create_publication}")
        elif publishes and not all(publishes[1:]):
            found.problems.append(
                f"The publication leaves changes out. As its owner: ALTER PUBLICATION {name} SET "
                "(publish = 'insert, update, delete, truncate', publish_via_partition_root);"
            )
        elif publishes and not publishes[0]:
            found.warnings.append(
                f"The publication {name} is not FOR ALL TABLES, so add each new table to it yourself."
            )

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
            altered = [(table.schema, table.name), *table.partitions]
            warnings.append(
                f"{table.label}: an update that leaves a large value of {', '.join(without_placeholder)} unchanged "
                "sends NULL for it. To avoid that: "
                + " ".join(f"ALTER TABLE {'.'.join(map(self.quoted, each))} REPLICA IDENTITY FULL;" for each in altered)
            )
        return warnings

    def prepare(self) -> None:
        if self._publishes() is None:
            self.query(self._create_publication)

    def connector_settings(self, connector: str, tables: Sequence[SourceTable]) -> dict[str, str]:
        return {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.dbname": self.name,
            **{f"database.{key}": value for key, value in self.options.items() if key.startswith("ssl")},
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
        found = self.query(f"SELECT {behind} FROM pg_replication_slots WHERE slot_name = {sql.quote(connector)}")
        return int(found[0][0]) if found else None

    def cleanup(self, connector: str) -> list[str]:
        has_slot = self.retained_bytes(connector) is not None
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
