"""Ends a mirror. Its stored tables and its topics stay."""

from __future__ import annotations

import time

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.operations.mirrors.entries import write_entry
from lakehouse_orchestration.operations.mirrors.tending import connector_of
from lakehouse_orchestration.sources.connect_worker import worker_server
from lakehouse_orchestration.sources.databases.base import Database
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.files import remove_tree
from lakehouse_orchestration.storage.project import Project, table_files
from lakehouse_orchestration.tables.audit_trail import audited


def remove(project: Project, name: str) -> list[str]:
    """Returns the files that were renamed: they override its tables, and are no table files by themselves."""
    connect = connector_of(project, name) if project.settings.mirrors[name].connector else None
    own = {table for table, found in project.mirrored.items() if found.mirror == name}
    files = [path for path in table_files(project.root) if path.stem in own]
    with audited(Engine(project), "mirror", name, "removed"):
        if connect and project.settings.connect.url:
            connect.state()
        # First, or a stream would start the connector again.
        write_entry(project, name, None)
        for path in files:
            path.rename(path.with_name(f"{path.name}.removed"))
        if connect and project.settings.connect.url:
            connect.delete()
        worker_server(project, name).stop()
        remove_tree(worker_server(project, name).folder)
    return [path.name for path in files]


def clean_up(database: Database, statements: list[str]) -> None:
    """A slot is busy for a moment after its connector has stopped."""
    deadline = time.monotonic() + 15
    while statements:
        try:
            database.query(statements[0])
            statements = statements[1:]
        except Unavailable as error:
            if "is active" not in str(error) or time.monotonic() > deadline:
                raise Unavailable(f"{error} As an administrator, run: {' '.join(statements)}") from None
            time.sleep(0.5)
