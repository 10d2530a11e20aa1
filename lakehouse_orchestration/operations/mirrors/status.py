"""A mirror's state at a glance. It starts no server."""

from __future__ import annotations

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.operations.mirrors.large_rows import failure_of
from lakehouse_orchestration.operations.mirrors.tending import connector_of
from lakehouse_orchestration.sources.databases import open_database
from lakehouse_orchestration.sources.databases.base import Database
from lakehouse_orchestration.sources.debezium_connector import connector_name
from lakehouse_orchestration.storage.mirrored import MirrorState
from lakehouse_orchestration.storage.project import Project, table_files


class MirrorStatus(BaseModel):
    mirror: str
    tables: int = 0
    # None if the project runs no connector for it.
    connector: str | None = None
    slot_bytes: int | None = None
    waiting: dict[str, str] = {}
    problems: list[str] = []


def mirror_statuses(project: Project) -> list[MirrorStatus]:
    return [_status(project, name) for name in project.settings.mirrors]


def _status(project: Project, name: str) -> MirrorStatus:
    mirror = project.settings.mirrors[name]
    status = MirrorStatus(mirror=name, tables=sum(table.mirror == name for table in project.mirrored.values()))
    try:
        status.waiting = MirrorState.load(project.state, name).waiting
        if mirror.connector:
            status.connector = "unknown"
            state = connect.state() if (connect := connector_of(project, name)) else None
            status.connector = state.name if state else "stopped"
            if state and state.cause:
                status.problems.append(f"{name}: its connector has failed: {failure_of(name, state)}")
            elif status.connector in ("stopped", "missing"):
                status.problems.append(f"{name}: its connector is not running. `sync`, `stream` and `up` start it.")
    except LakehouseError as error:
        status.problems.append(str(error))
    try:
        if mirror.connector:
            with open_database(name, mirror, project.root) as database:
                status.slot_bytes = database.retained_bytes(connector_name(project, mirror))
                _add_publishing(status, database, MirrorState.load(project.state, name))
    except LakehouseError as error:
        status.problems.append(str(error))
    return status


def _add_publishing(status: MirrorStatus, database: Database, state: MirrorState) -> None:
    """From the catalog of now, since a table can turn harmful while nothing tends the mirror."""
    tables = database.followed(database.catalog())
    publishing = database.publishing(tables)
    status.problems += [f"{status.mirror}: {problem}" for problem in publishing.problems]
    mirrored = {label for table in state.tables.values() for label in table.sources}
    for table in tables:
        topic, copy = table.topic(database.mirror.prefix), state.due_copies.get(table.label)
        if reason := publishing.unpublished.get(table.label):
            stale = "its table no longer follows the database, because " if table.label in mirrored else ""
            status.waiting[topic] = stale + reason
        elif copy and copy.writers:
            status.waiting[topic] = f"its rows are copied once these transactions end: {', '.join(copy.writers)}."
        elif copy and copy.read_error:
            status.waiting[topic] = f"its rows cannot be copied until {database.user} may read it. {copy.read_error}"
        elif copy and copy.is_stuck:
            status.waiting[topic] = f"{copy.requests} copies of its rows have not ended. Kafka Connect's log says why."
        elif table.label in publishing.memberships and (
            copy or publishing.memberships[table.label] != state.memberships.get(table.label, "")
        ):
            status.waiting[topic] = "it is newly published, and `sync`, `stream` or `up` has yet to copy its rows."


def unmatched_files(project: Project) -> list[str]:
    return [
        f"tables/{path.name} names no source, and no mirror has found a table {path.stem}, so it is not used."
        for path in table_files(project.root)
        if path.stem not in project.tables
    ]
