"""Drops from the embedded broker what bronze has held for a day.

A record's own time is its producer's to set. So each call notes how far bronze has come, for a later one to drop.
"""

from __future__ import annotations

import contextlib
import datetime
import logging
from collections import defaultdict

from filelock import FileLock, Timeout
from pydantic import BaseModel, TypeAdapter, ValidationError

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.sources.broker import broker_server
from lakehouse_orchestration.sources.kafka import Kafka, Offsets, TopicState
from lakehouse_orchestration.sources.leader_epochs import refilled_from
from lakehouse_orchestration.sources.offsets import TopicProgress, find_gaps
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.project import Project, load_project
from lakehouse_orchestration.tables.store import TableStore

log = logging.getLogger(__name__)
# So a daily `verify` compares every record with the broker's once.
KEPT = datetime.timedelta(hours=25)
_INTERVAL = datetime.timedelta(hours=1)
_NOTES_FILE = "landed.json"


class _Note(BaseModel):
    """By topic id, the offsets below which every table had every record."""

    at: datetime.datetime
    offsets: dict[str, Offsets]


_NOTES = TypeAdapter(list[_Note])


def held_by_bronze(project: Project, kafka: Kafka) -> dict[str, tuple[TopicState, Offsets]]:
    """For each topic that tables read, how far all of them have it. One that has not begun, or has a gap, has none."""
    readers = defaultdict[str, list[TopicProgress]](list)
    for table in (table for table in project.tables.values() if table.source.topic):
        landed = TableStore(Engine(project), table.name).landed
        for topic in table.source.topic:
            readers[topic].append(landed.topics.get(topic, TopicProgress()))

    def held(topic: str, saved: TopicProgress, state: TopicState) -> Offsets:
        has_gap = saved.id != state.id or find_gaps(topic, saved, state, refilled_from(kafka, topic, saved, state))
        return {} if has_gap else saved.offsets

    limits = {}
    for topic, state in kafka.describe(sorted(readers)).items() if readers else ():
        reached = [held(topic, saved, state) for saved in readers[topic]]
        limits[topic] = state, {number: min(offsets.get(number, 0) for offsets in reached) for number in state.ends}
    return limits


def trim_broker(project: Project, now: datetime.datetime) -> int:
    """Returns how many offsets it dropped. It leaves alone an outside Kafka, a stopped broker and compacted topics."""
    server, kafka, dropped = broker_server(project), Kafka(project), 0
    if project.settings.kafka or not server.running():
        return 0
    with contextlib.suppress(Timeout), FileLock(server.folder / "trim.lock", timeout=0):
        limits, notes = held_by_bronze(project, kafka), _read_notes(project)
        due = next((note.offsets for note in reversed(notes) if note.at <= now - KEPT), {})
        for topic, (state, held) in limits.items():
            below = {number: min(offset, held.get(number, 0)) for number, offset in due.get(state.id, {}).items()}
            below = {number: offset for number, offset in below.items() if offset > state.starts.get(number, 0)}
            if below and kafka.topic_settings(topic)["cleanup.policy"] == "delete":
                kafka.delete_records(topic, below)
                dropped += sum(offset - state.starts[number] for number, offset in below.items())
        # One from the future is of a clock that has been set back since.
        notes = [note for note in notes if now - KEPT < note.at <= now]
        notes.append(_Note(at=now, offsets={state.id: held for state, held in limits.values()}))
        write_atomically(server.folder / _NOTES_FILE, _NOTES.dump_json(notes).decode())
    return dropped


def _read_notes(project: Project) -> list[_Note]:
    """Without them, the records only stay a day longer."""
    with contextlib.suppress(FileNotFoundError, ValidationError):
        return _NOTES.validate_json((broker_server(project).folder / _NOTES_FILE).read_bytes())
    return []


def trim_when_due(project: Project) -> None:
    """For a project that only ever syncs or streams. A failure here must not stop a table."""
    server, now = broker_server(project), datetime.datetime.now(datetime.UTC)
    if project.settings.kafka or not server.running():
        return
    tried = server.folder / "trim.tried"
    if tried.exists() and abs(now.timestamp() - tried.stat().st_mtime) < _INTERVAL.total_seconds():
        return
    tried.touch()
    try:
        # A stream's project may lack a table that has been declared since.
        trim_broker(load_project(project.root, project.environment), now)
    except LakehouseError as error:
        log.warning("The embedded broker was not trimmed: %s", error)
