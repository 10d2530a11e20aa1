"""The roles as the rules of Trino's file-based access control for one catalog."""

from __future__ import annotations

import re
from typing import Any

from lakehouse_orchestration.config.access import CLOSED, HASH, Grant
from lakehouse_orchestration.governance.grants import grants_of
from lakehouse_orchestration.storage.project import Project


def rules(project: Project) -> dict[str, Any]:
    """Trino takes the first rule that matches, and refuses what none does."""
    tables = []
    for name, grants in grants_of(project).items():
        role = project.settings.access.roles[name]
        members = {"user": role.users, "group": role.groups}
        for kind, names in members.items():
            who = {kind: "|".join(map(re.escape, names))}
            tables += [who | _rule(project, table, grant) for table, grant in grants.items() if names]
    # Left out, each of these would allow everyone everything. A function could read a change feed past the masks.
    return {"tables": tables, "schemas": [], "functions": []}


def _rule(project: Project, sql_name: str, grant: Grant) -> dict[str, Any]:
    schema, table = sql_name.split(".")
    # Not `.*`, which would open Trino's `TABLE$history` and the like.
    rule: dict[str, Any] = {"schema": project.catalog_prefix + schema, "table": r"\w+" if table == "*" else table}
    if grant is CLOSED:
        return rule | {"privileges": []}
    rule["privileges"] = ["SELECT"]
    if grant.rows:
        rule["filter"] = grant.rows
    if grant.masks:
        # A file's path holds its partition's values.
        masks = grant.masks | {"$path": None}
        rule["columns"] = [{"name": column.lower(), "mask": _mask(column, mask)} for column, mask in masks.items()]
    return rule


def _mask(column: str, mask: str | None) -> str:
    quoted = '"' + column.replace('"', '""') + '"'
    return f"lower(to_hex(sha256(to_utf8({quoted}))))" if mask == HASH else mask or "NULL"
