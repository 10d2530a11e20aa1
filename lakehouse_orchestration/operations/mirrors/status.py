"""A mirror's state at a glance. It starts no server."""

from __future__ import annotations

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.operations.mirrors.tending import connector_of
from lakehouse_orchestration.sources.databases import open_database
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
                status.problems.append(f"{name}: its connector has failed: {state.cause}.")
            elif status.connector in ("stopped", "missing"):
                status.problems.append(f"{name}: its connector is not running. `sync`, `stream` and `up` start it.")
    except LakehouseError as error:
        status.problems.append(str(error))
    try:
        if mirror.connector:
            with open_database(name, mirror) as database:
                status.slot_bytes = database.retained_bytes(connector_name(project, mirror))
    except LakehouseError as error:
        status.problems.append(str(error))
    return status


def unmatched_files(project: Project) -> list[str]:
    return [
        f"tables/{path.name} names no source, and no mirror has found a table {path.stem}, so it is not used."
        for path in table_files(project.root)
        if path.stem not in project.tables
    ]
