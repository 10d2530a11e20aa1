"""Has the rows of each newly published table copied, by a full snapshot, until the connector says that it was done."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.sources.connect import Connect
from lakehouse_orchestration.sources.databases.base import Database, SourceTable
from lakehouse_orchestration.sources.debezium_connector import request_full_snapshot
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.sources.snapshot_notifications import has_completed, next_offset, notifications_from
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.mirrored import DueCopy, MirrorState
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)

# A connector that still streams this long after a signal, or streams again, has lost the snapshot to a restart.
_RETRY_SECONDS = 15


def tend_copies(kafka: Kafka, database: Database, connect: Connect, catalog: Sequence[SourceTable]) -> None:
    project, name, mirror = kafka.project, database.mirror_name, database.mirror
    if not MirrorState.load(project.state, name).due_copies:
        return
    with claimed(project, f"mirror.{name}"):
        # The position first, so that a snapshot which ends meanwhile is not taken for lost.
        state, position = MirrorState.load(project.state, name), database.position_in(connect.offset())
        requested = [copy.notifications_from for copy in state.due_copies.values() if copy.requests]
        notifications = notifications_from(kafka, mirror, min(requested)) if requested else {}
        ready = []
        for table in (table for table in catalog if table.label in state.due_copies):
            copy = state.due_copies[table.label]
            since_request = (text for offset, text in notifications.items() if offset >= copy.notifications_from)
            if copy.requests and has_completed(since_request, table.label):
                del state.due_copies[table.label]
            elif _is_append_only(project, table.topic(mirror.prefix)):
                del state.due_copies[table.label]
                log.warning(
                    "%s: %s is published anew, and is not copied, since its table has no key and would get each row "
                    "twice. That table lacks any row that was inserted while it was not published.",
                    *(name, table.label),
                )
            elif _is_ready(database, table, copy, position):
                ready.append(table)
        if not all(state.due_copies[table.label].has_restarted for table in ready):
            # Before its releases of May 2025, PostgreSQL skips a table that was written to as it joined for as long as
            # the replication connection lasts.
            connect.restart(only_failed=False)
            for copy in (state.due_copies[table.label] for table in ready):
                copy.has_restarted, copy.log_position = True, ()
        elif ready:
            log.info("%s: copying the newly published %s", name, ", ".join(table.label for table in ready))
            offset = next_offset(kafka, mirror)
            # Unlike an incremental one, it shows which rows were deleted, and reads a table that is new to Debezium.
            request_full_snapshot(kafka, mirror, ready)
            for copy in (state.due_copies[table.label] for table in ready):
                copy.notifications_from = copy.notifications_from if copy.requests else offset
                copy.requests, copy.requested_at, copy.log_position = copy.requests + 1, time.time(), ()
        state.save(project.state, name)


def _is_append_only(project: Project, topic: str) -> bool:
    return any(topic in table.source.topic and not table.key for table in project.tables.values())


def _is_ready(database: Database, table: SourceTable, copy: DueCopy, connector_position: tuple[int, ...]) -> bool:
    """Notes in `copy` what it still waits for."""
    if time.time() - copy.requested_at < _RETRY_SECONDS:
        return False
    copy.writers = [writer for writer in database.open_writers(table) if writer in copy.writers] if copy.writers else []
    try:
        database.has_rows(table, "1 = 0")
    except Unavailable as error:
        copy.read_error = str(error)
        return False
    copy.read_error = None
    if copy.writers:
        return False
    copy.log_position = copy.log_position or database.log_position()
    return connector_position >= copy.log_position
