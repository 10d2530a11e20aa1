"""Source databases: their catalogs, their settings for change data capture, and SQL for comparing rows."""

from __future__ import annotations

from pathlib import Path

from lakehouse_orchestration.config.mirror import Mirror
from lakehouse_orchestration.sources.databases.base import Database


def open_database(name: str, mirror: Mirror, project_root: Path) -> Database:
    """Each driver is imported only for its own kind, since that takes time."""
    if mirror.database and mirror.database.get_secret_value().strip().startswith("postgres"):
        from lakehouse_orchestration.sources.databases.postgres import Postgres

        return Postgres(name, mirror, project_root)
    from lakehouse_orchestration.sources.databases.mysql import MySql

    return MySql(name, mirror, project_root)
