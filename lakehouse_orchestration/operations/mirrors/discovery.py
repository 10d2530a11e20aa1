"""Finds the tables of a mirror, in Kafka's topics and in the database's catalog."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import narrowing, parse_type
from lakehouse_orchestration.operations.mirrors import drafts
from lakehouse_orchestration.operations.survey import Survey, source_by_records, survey
from lakehouse_orchestration.sources.databases.base import Database, SourceTable
from lakehouse_orchestration.sources.debezium_connector import request_snapshot
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.mirrored import MirroredTable, MirrorState
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import mirror_stamp
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.tables.declaration import fingerprint

log = logging.getLogger(__name__)

_SAMPLES = 20
# The topics that Debezium writes beside `PREFIX.SCHEMA.TABLE`. Elsewhere, these are names like any other.
_BESIDE_TABLES = ("", ".transaction", ".message", ".signal", ".signals", ".notifications")
_NO_SCHEMA = (
    "its records carry no schema, and types are never guessed. Give the mirror a 'database', set "
    "value.converter.schemas.enable=true on the connector, or draft a table file with `lakehouse add {topic}`."
)


def discover(
    kafka: Kafka, name: str, database: Database | None, catalog: Sequence[SourceTable], unpublished: Mapping[str, str]
) -> None:
    """Snapshots are asked for before the tables are saved, so that a kill in between loses none."""
    project = kafka.project
    state = MirrorState.load(project.state, name)
    if _Discovery(kafka, name, state, catalog, unpublished).run().state != state:
        with claimed(project, f"mirror.{name}"):
            before = MirrorState.load(project.state, name)
            found = _Discovery(kafka, name, before, catalog, unpublished).run()
            state = found.state
            if database and found.mirror.signals and _fill_in(kafka, database, before, found):
                state.signalled_at = time.time()
            for table in state.tables.keys() - before.tables.keys():
                with audited(Engine(project), "mirror", table, f"found by the mirror {name}"):
                    log.log(logging.INFO if before.tables else logging.DEBUG, "%s: found the table %s", name, table)
            state.save(project.state, name)
    declared = " ".join([fingerprint([own.draft for own in state.tables.values()]), *state.tables])
    stamp = mirror_stamp(project, name)
    if not stamp.exists() or stamp.read_text() != declared:
        write_atomically(stamp, declared)


def snapshot_again(project: Project, table: str) -> None:
    """If it is a mirror's, since Kafka may no longer have its first rows. Discovery takes it for a renamed table."""
    for name in project.settings.mirrors:
        with claimed(project, f"mirror.{name}"):
            if table in (state := MirrorState.load(project.state, name)).tables:
                state.tables[table].sources = {}
                state.save(project.state, name)


def _types_of(table: SourceTable) -> dict[str, str]:
    return {name: str((column.declared or {}).get("type", "binary")) for name, column in table.columns.items()}


def _fill_in(kafka: Kafka, database: Database, before: MirrorState, found: _Discovery) -> bool:
    """Asks for the values that are in no log: a new column's default, or the rows of a renamed or dropped table."""
    known = {label: types for table in before.tables.values() for label, types in table.sources.items()}
    asked = False
    for table in found.mirrored_sources if before.tables else ():
        if table.label in before.due_copies and table.label not in known:
            continue
        old, now = known.get(table.label), _types_of(table)
        is_retyped = old is None or any(
            narrowing(parse_type(old[name]), parse_type(kind), name) for name, kind in now.items() if name in old
        )
        added = [f"{database.quoted(name)} IS NOT NULL" for name in now if name not in (old or {})]
        condition = "1 = 1" if is_retyped else " OR ".join(added)
        # An append-only log would get its rows a second time.
        if condition and (table.key or table.logs_old_rows) and database.has_rows(table, condition):
            log.info(
                "%s: asking Debezium for a snapshot of %s, since its rows have values that are not in the log",
                database.mirror_name,
                table.label,
            )
            request_snapshot(kafka, database.mirror, table, condition)
            asked = True
    return asked


class _Discovery:
    """A table keeps its name and its drafted columns once it has a topic. Later columns come with the records."""

    def __init__(
        self,
        kafka: Kafka,
        name: str,
        before: MirrorState,
        catalog: Sequence[SourceTable],
        unpublished: Mapping[str, str],
    ) -> None:
        self._kafka, self._name, self._catalog, self._unpublished = kafka, name, catalog, unpublished
        self.mirror = kafka.project.settings.mirrors[name]
        self.state = before.model_copy(update={"waiting": {}}, deep=True)
        self.mirrored_sources: list[SourceTable] = []
        self._existing = set(kafka.topic_names())
        self._other_tables = _other_tables(kafka.project, name)
        self._settled = {topic for topics in self._other_tables.values() for topic in topics}

    def run(self) -> _Discovery:
        sharing = Counter(table.topic(self.mirror.prefix) for table in self._catalog)
        for table in self._catalog:
            topic, topics = table.topic(self.mirror.prefix), table.topics(self.mirror.prefix)
            if table.label in self._unpublished:
                self.state.waiting[topic] = self._unpublished[table.label]
            elif self.mirror.follows(topic) and topic not in self._settled and sharing[topic] > 1:
                self.state.waiting[topic] = "Debezium gives several tables this one topic. Rename all but one of them."
            elif self.mirror.follows(topic) and topic not in self._settled:
                # The project's own connector publishes a partition's changes under its root.
                self._from_catalog(table, topics[:1] if self.mirror.connector else topics)
            self._settled |= set(topics)
        prefixes = {topic.rsplit(".", 2)[0] for topic in self._existing | self._settled if topic.count(".") > 1}
        self._settled |= {f"{prefix}{own}" for prefix in prefixes for own in _BESIDE_TABLES} - set(self.mirror.topics)
        for topic in sorted(filter(self.mirror.follows, self._existing - self._settled)):
            self._from_records(topic)
        return self

    def _owner(self, topic: str, source_table: str | None = None) -> str | None:
        owners = (
            name
            for name, own in self.state.tables.items()
            if topic in own.topics and own.draft["source"].get("table") == source_table
        )
        return next(owners, None)

    def _survey(self, topic: str) -> list[Survey]:
        try:
            return survey(self._kafka, topic, _SAMPLES)
        except UsageError as error:
            self.state.waiting[topic] = str(error).removeprefix(topic).lstrip(": ")
            return []

    def _from_catalog(self, table: SourceTable, topics: list[str]) -> None:
        name = self._owner(topics[0])
        is_unused = name and self._existing.isdisjoint(self.state.tables[name].topics)
        if name is None or (is_unused and len(self.state.tables[name].sources) == 1):
            source: dict[str, Any] = {"format": "debezium"} | ({"resnapshot": "sweep"} if self.mirror.connector else {})
            if not self.mirror.connector:
                # A table with no record yet is taken to be written like the mirror's others.
                source = source_by_records(self._kafka, [*topics, *sorted(filter(self.mirror.follows, self._existing))])
            name = self._add(name, topics[0], drafts.from_catalog(table, source | {"topic": topics}))
        if name:
            own = self.state.tables[name]
            own.draft["source"]["topic"] = list(dict.fromkeys([*own.topics, *topics]))
            own.sources[table.label] = _types_of(table)
            self.mirrored_sources.append(table)

    def _from_records(self, topic: str) -> None:
        # A topic with several source tables may get more.
        for found in [] if self._owner(topic) else self._survey(topic):
            source_table = found.source.get("table")
            in_catalog = next((each for each in self._catalog if each.label == source_table), None)
            source = found.source | {"topic": [topic]}
            if self._owner(topic, source_table):
                continue
            if in_catalog:
                self._add(None, source_table or topic, drafts.from_catalog(in_catalog, source))
            elif found.described:
                self._add(None, source_table or topic, drafts.from_schema(found) | {"source": source})
            else:
                self.state.waiting[topic] = _NO_SCHEMA.format(topic=topic)

    def _add(self, name: str | None, source_name: str, draft: drafts.Draft) -> str | None:
        """Returns the table's name, or None if it has to wait."""
        tables, topics = self.state.tables, draft["source"]["topic"]
        merged = None if name else self.mirror.merged_into(source_name)
        if merged in self._other_tables:
            self.state.waiting[topics[0]] = f"the table {merged} exists already. Give another name under 'merge'."
            return None
        if merged and merged in tables:
            tables[merged].draft["source"]["topic"] = list(dict.fromkeys([*tables[merged].topics, *topics]))
            return merged
        taken = {*tables, *self._other_tables, *self.mirror.merge}
        name = name or merged or drafts.table_name(self._name, self.mirror, source_name, taken)
        found = MirroredTable(mirror=self._name, draft=draft)
        try:
            Table.model_validate(found.declared(self.mirror, {}) | {"name": name})
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc'])) or 'its table'}: {first['msg'].removeprefix('Value error, ')}"
            self.state.waiting[topics[0]] = f"{cause}. Check mirrors.{self._name}.tables, or write a table file for it."
            return None
        tables[name] = found
        return name


def _other_tables(project: Project, mirror: str) -> dict[str, list[str]]:
    """The topics of the tables that have a file of their own, or belong to another mirror."""
    found = {name: table.source.topic for name, table in project.tables.items() if name not in project.mirrored}
    for other in project.settings.mirrors.keys() - {mirror}:
        found |= {name: table.topics for name, table in MirrorState.load(project.state, other).tables.items()}
    return found
