"""Keeps a mirror's publication harmless, and records that a table which joins it needs a copy."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.sources.databases.base import Database, Publishing, SourceTable
from lakehouse_orchestration.sources.debezium_connector import connector_name
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.mirrored import DueCopy, MirrorState
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)


def update_publication(project: Project, database: Database, tables: Sequence[SourceTable]) -> Publishing:
    """Runs what the mirror's user may, and records the tables that have joined. Returns what is published then."""
    name, publishing = database.mirror_name, database.publishing(tables)
    state = MirrorState.load(project.state, name)
    if not publishing.statements and state == _with_memberships(project, database, tables, publishing, state):
        return publishing
    with claimed(project, f"mirror.{name}"):
        for statement in database.publishing(tables).statements:
            try:
                database.alter_publication(statement)
            except Unavailable as error:
                log.warning("%s It will be tried again: %s", error, statement)
            else:
                log.log(logging.INFO if state.tables else logging.DEBUG, "%s: ran in the database: %s", name, statement)
        publishing, state = database.publishing(tables), MirrorState.load(project.state, name)
        _with_memberships(project, database, tables, publishing, state).save(project.state, name)
    return publishing


def _with_memberships(
    project: Project, database: Database, tables: Sequence[SourceTable], publishing: Publishing, state: MirrorState
) -> MirrorState:
    memberships = publishing.memberships
    # A mirror that has recorded none had a publication FOR ALL TABLES.
    joined = [
        table
        for table in tables
        if table.label in memberships and memberships[table.label] != state.memberships.get(table.label, "")
    ]
    if database.retained_bytes(connector_name(project, database.mirror)) is None:
        # The connector has yet to make its slot, and then it reads every table that is not left out.
        first = {"memberships": memberships, "left_out": sorted(publishing.unpublished), "due_copies": {}}
        return state.model_copy(update=first)
    due_copies = {label: copy for label, copy in state.due_copies.items() if label in memberships}
    due_copies |= {table.label: DueCopy(writers=database.open_writers(table)) for table in joined}
    left_out = [label for label in state.left_out if label not in memberships]
    changed = {"memberships": state.memberships | memberships, "left_out": left_out, "due_copies": due_copies}
    return state.model_copy(update=changed)
