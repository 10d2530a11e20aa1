"""The roles as the rules of Trino's file-based access control for one catalog."""

from __future__ import annotations

import re
from typing import Any

from lakehouse_orchestration.config.access import CLOSED, HASH, MASK_KEY, Grant
from lakehouse_orchestration.governance.grants import grants_of
from lakehouse_orchestration.storage.project import Project

# The user as whom a mask reads its key. Nobody can log in with a password under a name that has a colon.
_MASK_USER = "lakehouse:masks"


def rules(project: Project) -> dict[str, Any]:
    """Trino takes the first rule that matches, and refuses what none does."""
    tables, hashed = [], set[str]()
    for name, grants in grants_of(project).items():
        role = project.settings.access.roles[name]
        members = {"user": role.users, "group": role.groups}
        for kind, names in members.items():
            who = {kind: "|".join(map(re.escape, names))}
            tables += [who | _rule(project, table, grant) for table, grant in grants.items() if names]
            hashed |= {table for table, grant in grants.items() if names and HASH in grant.masks.values()}
    if hashed:
        # Trino evaluates the whole mask as that user, the masked column included.
        tables += [{"user": _MASK_USER} | _rule(project, table, Grant()) for table in (MASK_KEY, *sorted(hashed))]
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
        rule["columns"] = [{"name": column.lower()} | _mask(project, column, mask) for column, mask in masks.items()]
    return rule


def _mask(project: Project, column: str, mask: str | None) -> dict[str, Any]:
    if mask != HASH:
        return {"mask": mask or "NULL"}
    quoted, key = '"' + column.replace('"', '""') + '"', f"SELECT secret FROM {project.catalog_prefix}{MASK_KEY}"
    return {"mask": f"lower(to_hex(hmac_sha256(to_utf8({quoted}), ({key}))))", "mask_environment": {"user": _MASK_USER}}
