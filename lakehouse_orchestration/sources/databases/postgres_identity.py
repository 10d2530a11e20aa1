"""Which tables PostgreSQL would refuse to update, or delete from, if they were in a publication."""

from __future__ import annotations

from dataclasses import dataclass, field

# It takes no lock on a table, so it never queues behind a migration.
RELATIONS = """
SELECT c.oid, (SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition), n.oid,
  n.nspname || '.' || c.relname, format('%I.%I', n.nspname, c.relname), pg_has_role(c.relowner, 'USAGE'),
  c.relkind = 'p', c.relreplident::text, pk.indexrelid IS NOT NULL, coalesce(pk.indimmediate, false),
  ident.indexrelid IS NOT NULL, generated.in_table, coalesce(generated.in_identity, ARRAY[]::text[])
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN pg_index pk ON pk.indrelid = c.oid AND pk.indisprimary AND pk.indisvalid
  LEFT JOIN pg_index ident ON ident.indrelid = c.oid AND ident.indisvalid AND ident.indimmediate
    AND (c.relreplident = 'd' AND ident.indisprimary OR c.relreplident = 'i' AND ident.indisreplident),
  LATERAL (
    SELECT count(*) > 0 AS in_table, array_agg(attname::text ORDER BY attnum) FILTER (
      WHERE c.relreplident = 'f' OR attnum = ANY((ident.indkey::int2[])[0:ident.indnkeyatts - 1])) AS in_identity
    FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped AND attgenerated::text = ANY({refused_kinds}::text[])
  ) generated
WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND c.oid >= 16384
ORDER BY 4
"""


@dataclass
class Relation:
    """A table or a partition, from a row of RELATIONS."""

    oid: int
    parent_oid: int | None
    schema_oid: int
    label: str
    sql_name: str
    is_owned: bool
    is_partitioned: bool
    # `d`efault, `n`othing, `f`ull or `i`ndex.
    replica_identity: str
    has_key: bool
    has_immediate_key: bool
    has_identity_index: bool
    # Of the generated columns that PostgreSQL refuses in a replica identity: whether it has any, and those that are.
    has_refused_generated: bool
    generated_in_identity: list[str]
    partitions: list[Relation] = field(default_factory=list)


def hazard(table: Relation) -> str | None:
    """Why publishing it would make statements fail, and the fix. None if it is harmless."""
    if table.is_partitioned and not table.has_key:
        # A new partition inherits its parent's key, and never its replica identity.
        return (
            "it is partitioned and has no primary key, so a new partition has no replica identity. Add a primary key."
        )
    if table.is_partitioned and not table.has_immediate_key:
        return "its primary key is deferrable, so a new partition has no replica identity. Make the key NOT DEFERRABLE."
    return _identity_hazard(table, "it")


def _identity_hazard(table: Relation, subject: str) -> str | None:
    alter = f"ALTER TABLE {table.sql_name} REPLICA IDENTITY"
    generated = ", ".join(table.generated_in_identity)
    if generated and table.replica_identity == "d":
        return f"{subject} has the generated column {generated} in its primary key. Give it a key of ordinary columns."
    if generated:
        run = "Run" if table.has_immediate_key else "Give it a primary key that is not deferrable, and run"
        return f"{subject} has the generated column {generated} in its replica identity. {run}: {alter} DEFAULT;"
    if table.replica_identity == "f" or table.has_identity_index:
        return next(filter(None, (_identity_hazard(p, f"its partition {p.label}") for p in table.partitions)), None)
    if table.has_immediate_key:
        cause = (
            "has REPLICA IDENTITY NOTHING" if table.replica_identity == "n" else "has lost its replica identity index"
        )
        return f"{subject} {cause}. Run: {alter} DEFAULT;"
    reset = "" if table.replica_identity == "d" else ", and the default replica identity"
    if table.has_key:
        # FULL is harmless too, but then rows that swap their keys in one statement are not told apart.
        return f"{subject} has a deferrable primary key. Give it a key that is NOT DEFERRABLE{reset}."
    if table.has_refused_generated:
        return f"{subject} has no primary key. Give it one{reset}."
    return f"{subject} has no primary key. Give it one{reset}, or run: {alter} FULL;"
