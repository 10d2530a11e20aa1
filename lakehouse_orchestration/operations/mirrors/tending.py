"""Keeps each mirror's connector running and its tables found. `sync`, `stream` and a sensor all call this."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable
from lakehouse_orchestration.operations.mirrors.copies import tend_copies
from lakehouse_orchestration.operations.mirrors.discovery import discover
from lakehouse_orchestration.operations.mirrors.large_rows import allow_large_rows, failure_of
from lakehouse_orchestration.operations.mirrors.publishing import update_publication
from lakehouse_orchestration.sources.connect import Connect
from lakehouse_orchestration.sources.connect_worker import ensure_worker, worker_server, worker_url
from lakehouse_orchestration.sources.databases import open_database
from lakehouse_orchestration.sources.databases.base import Database, SourceTable
from lakehouse_orchestration.sources.debezium_connector import configuration, connector_name, password_variable
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.mirrored import MirrorState
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

log = logging.getLogger(__name__)

# A connector that fails again sooner than this after a restart is reported, and left alone meanwhile.
_RESTART_SECONDS = 30
# How long a connector may take to begin the snapshot that a signal asks for, and to say so in its offset.
_SIGNAL_SECONDS = 6
_STALLED_SECONDS = 120
# For a connector that the project does not run, and so cannot ask how far it has come.
_ASSUMED_LAG_SECONDS = 10


def connector_of(project: Project, name: str) -> Connect | None:
    """None while the embedded worker is not running, which this does not start."""
    url = project.settings.connect.url or worker_url(project, name)
    return Connect(project, url, connector_name(project, project.settings.mirrors[name])) if url else None


def tend(kafka: Kafka, name: str) -> None:
    mirror = kafka.project.settings.mirrors[name]
    if not mirror.database:
        discover(kafka, name, None, [], {})
        return
    with open_database(name, mirror, kafka.project.root) as database:
        catalog = database.catalog()
        if not mirror.connector:
            discover(kafka, name, database, catalog, {})
            return
        # First, so that a harmful table leaves the publication even while Kafka is down.
        publishing = update_publication(kafka.project, database, database.followed(catalog))
        connect = _run_connector(kafka, database, catalog)
        discover(kafka, name, database, catalog, publishing.unpublished)
        tend_copies(kafka, database, connect, catalog)


def _run_connector(kafka: Kafka, database: Database, catalog: Sequence[SourceTable]) -> Connect:
    project, name, mirror = kafka.project, database.mirror_name, database.mirror
    secrets = {password_variable(name): mirror.database_password} if mirror.database_password else {}
    url = project.settings.connect.url or ensure_worker(project, name, secrets)
    connect = Connect(project, url, connector_name(project, mirror))
    if connect.state().has_too_large_record:
        allow_large_rows(kafka, name)
    # Two processes that both found it missing would each restart its snapshot.
    with worker_server(project, name).lock():
        if connect.configuration() != (wanted := configuration(project, database, catalog)):
            kafka.create_topic(str(mirror.signals))
            if topic := wanted.get("notification.sink.topic.name"):
                # Briefly, since those of an incremental snapshot hold keys.
                kafka.create_topic(topic, config=dict.fromkeys(("retention.ms", "segment.ms"), "3600000"))
            try:
                connect.configure(wanted)
            except Unavailable as error:
                is_named = project.settings.connect.url and wanted["database.password"].startswith("${env:")
                if not (is_named and "refused the connector" in str(error)):
                    raise
                raise Unavailable(
                    f"{error}. Its workers need {password_variable(name)} in their environment, and the config "
                    "provider 'env'. Or set connect.send_secrets to true, and Connect stores the password."
                ) from None
    if (state := connect.state()).name == "failed":
        restarted = worker_server(project, name).folder / "restarted"
        if restarted.exists() and time.time() - restarted.stat().st_mtime < _RESTART_SECONDS:
            raise Unavailable(
                f"{name}: its connector has failed: {failure_of(name, state)} Fix that cause, and the connector is "
                "restarted automatically."
            )
        log.warning("%s: restarting its connector, which has failed: %s", name, failure_of(name, state))
        write_atomically(restarted, "")
        connect.restart()
    return connect


def wait_for_connector(kafka: Kafka, name: str, on_progress: Callable[[int], None] = lambda _: None) -> None:
    """Until Kafka has every commit of the database so far, and no snapshot is under way.

    `on_progress` is told how many records the mirror's topics hold.
    """
    project, mirror = kafka.project, kafka.project.settings.mirrors[name]
    if not mirror.connector:
        time.sleep(_ASSUMED_LAG_SECONDS)
        return
    with open_database(name, mirror, project.root) as database:
        goal, position_in = database.log_position(), database.position_in
    reached, moved_at, tended_at = None, time.monotonic(), time.monotonic()
    while True:
        if time.monotonic() - tended_at > project.settings.sensors.interval:
            tend(kafka, name)
            tended_at = time.monotonic()
        offset = {}
        # If it stays so, tending starts the worker again, or says why it cannot.
        with contextlib.suppress(Unavailable):
            offset = connect.offset() if (connect := connector_of(project, name)) else {}
        state = MirrorState.load(project.state, name)
        is_asked = time.time() - state.signalled_at < _SIGNAL_SECONDS
        in_snapshot = is_asked or offset.get("snapshot") or offset.get("incremental_snapshot_collections")
        if offset and not in_snapshot and position_in(offset) >= goal:
            if state.due_copies:
                tend(kafka, name)
                state = MirrorState.load(project.state, name)
            if all(copy.is_stuck for copy in state.due_copies.values()):
                return
        states = kafka.describe(topics) if (topics := list(filter(mirror.follows, kafka.topic_names()))) else {}
        records = sum(sum(topic.ends.values()) for topic in states.values())
        on_progress(records)
        if reached != (reached := (records, position_in(offset))):
            moved_at = time.monotonic()
        if time.monotonic() - moved_at > _STALLED_SECONDS:
            where = "Connect's log" if project.settings.connect.url else worker_server(project, name).log
            raise Unavailable(
                f"{name}: its connector has sent nothing for {_STALLED_SECONDS} s. A transaction that stays open keeps "
                f"a new connector waiting; for other causes, see {where}."
            )
        time.sleep(0.25)


def keep_tending(project: Project, stopping: threading.Event) -> None:
    """Says each problem once."""
    watcher, kafka, problems = ProjectWatcher(project), Kafka(project), dict[str, str]()
    while not stopping.is_set():
        for name in kafka.project.settings.mirrors:
            try:
                tend(kafka, name)
                problems.pop(name, None)
            except Exception as error:  # The tables go on with what Kafka has.
                if problems.get(name) != str(error):
                    log.error("%s", kafka.project.redact(str(error)))
                problems[name] = str(error)
        stopping.wait(kafka.project.settings.sensors.interval)
        try:
            kafka.project = watcher.current()
        except LakehouseError:
            continue  # The stream itself says which file is wrong.
