"""A mirror's publication, which lists a table only while that is harmless to the application."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from psycopg import sql

from lakehouse_orchestration.sources.databases.base import Publishing
from lakehouse_orchestration.sources.databases.postgres_identity import RELATIONS, Relation, hazard

_REFUSED = "PostgreSQL would refuse UPDATE and DELETE on it"
_BY_THE_MIRROR = "The next `sync`, `stream` or `up` runs"


class Publication:
    """As the catalog has it now. One that `is_users` is created if it is missing, and never altered."""

    def __init__(self, query: Callable[[str], list[Any]], name: str, *, is_users: bool) -> None:
        self._name, self._is_users = sql.Identifier(name).as_string(), is_users
        ((version, self._user, self._may_create),) = query(
            "SELECT current_setting('server_version_num')::int, quote_ident(current_user), "
            "has_database_privilege(current_database(), 'CREATE')"
        )
        rows = query(
            f"SELECT to_jsonb(p), pg_has_role(pubowner, 'USAGE') FROM pg_publication p "
            f"WHERE pubname = {sql.quote(name)}"
        )
        self._row, is_owner = rows[0] if rows else ({}, False)
        self._may_alter = (is_owner and not is_users) if rows else self._may_create
        oid = int(self._row.get("oid", 0))
        self._listed = dict(query(f"SELECT prrelid, oid::text FROM pg_publication_rel WHERE prpubid = {oid}"))
        schemas = f"SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = {oid}"
        self._schemas = {schema for (schema,) in query(schemas)} if version >= 150000 else set()
        # From PostgreSQL 18 on, a replica identity may hold no generated column that the publication leaves out.
        has_stored = self._row.get("pubgencols") == "s" and not self._is_to_be_replaced
        refused_kinds = "{}" if version < 180000 else "{v}" if has_stored else "{s,v}"
        relations = (Relation(*row) for row in query(RELATIONS.format(refused_kinds=sql.quote(refused_kinds))))
        self._relations = {relation.oid: relation for relation in relations}
        for relation in self._relations.values():
            if relation.parent_oid in self._relations:
                self._relations[relation.parent_oid].partitions.append(relation)

    @property
    def _is_to_be_replaced(self) -> bool:
        return bool(self._row.get("puballtables")) and not self._is_users

    def _membership(self, table: Relation) -> str | None:
        is_implied = self._row.get("puballtables") or table.schema_oid in self._schemas
        return "" if is_implied else self._listed.get(table.oid)

    def _harmless(self, labels: Collection[str]) -> list[Relation]:
        return [table for table in self._relations.values() if table.label in labels and not hazard(table)]

    def _create(self, tables: Sequence[Relation]) -> str:
        # Without ONLY, the tables that inherit from one would be published too.
        listed = " FOR TABLE " + ", ".join(f"ONLY {table.sql_name}" for table in tables) if tables else ""
        return f"CREATE PUBLICATION {self._name}{listed} WITH (publish_via_partition_root);"

    def _create_for_the_mirror(self, tables: Sequence[Relation]) -> str:
        """As its owner, the mirror can take out any table that stops being harmless."""
        return f"{self._create(tables)} ALTER PUBLICATION {self._name} OWNER TO {self._user};"

    def setup_problems(self, labels: Collection[str]) -> list[str]:
        """What keeps a new mirror of these tables from starting."""
        harmless = self._harmless(labels)
        if not self._row and not (self._may_create and all(table.is_owned for table in harmless)):
            return [f"The publication is missing. As an administrator: {self._create_for_the_mirror(harmless)}"]
        needed = ("pubviaroot", "pubinsert", "pubupdate", "pubdelete", "pubtruncate")
        if self._row and not all(self._row[option] for option in needed):
            return [
                f"The publication leaves changes out. As its owner: ALTER PUBLICATION {self._name} SET "
                "(publish = 'insert, update, delete, truncate', publish_via_partition_root);"
            ]
        return []

    def hazards(self, labels: Collection[str]) -> list[str]:
        return [
            f"{table.label} cannot be mirrored, since in a publication {_REFUSED}: {reason}"
            for table in self._relations.values()
            if table.label in labels and (reason := hazard(table))
        ]

    def plan(self, labels: Collection[str]) -> Publishing:
        """For a mirror of the tables with these labels."""
        plan = Publishing()
        if self._is_to_be_replaced:
            self._plan_replacement(plan, self._harmless(labels))
        elif not self._row and self._may_create:
            plan.statements.append(self._create([]))
        elif not self._row:
            plan.problems += self.setup_problems(labels)
        for table in self._relations.values():
            if self._membership(table) is not None and (reason := hazard(table)):
                self._plan_removal(plan, table, reason)
        for table in (table for table in self._relations.values() if table.label in labels):
            if (membership := self._membership(table)) is not None:
                plan.memberships[table.label] = membership
            elif reason := hazard(table):
                plan.unpublished[table.label] = f"it is not published, since {_REFUSED}: {reason}"
            else:
                statement = f"ALTER PUBLICATION {self._name} ADD TABLE ONLY {table.sql_name};"
                fix = self._planned(plan, statement, may_run=self._may_alter and table.is_owned)
                plan.unpublished[table.label] = f"it is not in the publication yet. {fix}"
        return plan

    def _planned(self, plan: Publishing, statement: str, *, may_run: bool) -> str:
        """Returns the sentence that says who runs it."""
        if may_run:
            plan.statements.append(statement)
        return f"{_BY_THE_MIRROR if may_run else 'As an administrator'}: {statement}"

    def _plan_replacement(self, plan: Publishing, tables: Sequence[Relation]) -> None:
        """In one transaction and under the same name, since a slot fails at a change that finds no publication."""
        may_run = self._may_alter and self._may_create and all(table.is_owned for table in tables)
        create = self._create(tables) if may_run else self._create_for_the_mirror(tables)
        # It locks many tables, so it gives up before PostgreSQL would end a deadlock by failing a migration.
        statement = f"BEGIN; SET LOCAL lock_timeout = '500ms'; DROP PUBLICATION {self._name}; {create} COMMIT;"
        plan.problems.append(
            f"The publication {self._name} is FOR ALL TABLES, so PostgreSQL refuses UPDATE and DELETE on any table "
            f"that has no replica identity. {self._planned(plan, statement, may_run=may_run)}"
        )

    def _plan_removal(self, plan: Publishing, table: Relation, reason: str) -> None:
        problem = f"{table.label} is published, so UPDATE and DELETE on it can fail: {reason}"
        if table.oid in self._listed:
            statement = f"ALTER PUBLICATION {self._name} DROP TABLE ONLY {table.sql_name};"
            problem += f" Or take it out. {self._planned(plan, statement, may_run=self._may_alter)}"
        plan.problems.append(problem)
