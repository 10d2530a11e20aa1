"""The key of the `hash` mask. It is a table, since Trino's EXPLAIN shows a mask's text to those whom it masks."""

from __future__ import annotations

import secrets

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from lakehouse_orchestration.config.access import HASH, MASK_KEY
from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.storage.delta_log import STAMP, DeltaLog, create_table, for_delta_rs, is_table
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.upkeep.targets import AUDIT_LOCK


def has_hash_masks(project: Project) -> bool:
    grants = (grant for role in project.settings.access.roles.values() for grant in role.tables.values())
    return any(HASH in grant.masks.values() for grant in grants)


def ensure_mask_key(project: Project) -> bool:
    """Makes it if a mask needs it and it is missing. Returns whether it did."""
    path = project.storage / MASK_KEY.replace(".", "/")

    def exists() -> bool:
        return is_table(path) and DeltaLog(path).rows > 0

    if not has_hash_masks(project) or exists():
        return False
    with claimed(project, AUDIT_LOCK):
        if not is_table(path):
            description = "The key of the hash mask. No role may read it."
            create_table(path, {"secret": parse_type("binary")}, properties=STAMP, description=description)
        if not exists():
            # Binary, which has no statistics that would put it in the log.
            row = pa.table({"secret": [secrets.token_bytes(32)]})
            write_deltalake(DeltaTable(**for_delta_rs(path)), row, mode="append")
    return True
