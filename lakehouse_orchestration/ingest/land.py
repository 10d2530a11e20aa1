"""Brings Kafka records into bronze, by exact offset ranges."""

from __future__ import annotations

import contextlib
import datetime
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from lakehouse_orchestration.config.errors import LakehouseError, NeedsDecision
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest import erasure_filter, missed_deletes
from lakehouse_orchestration.ingest.broker_trimming import trim_when_due
from lakehouse_orchestration.ingest.cluster import executors_for, or_in_process
from lakehouse_orchestration.ingest.decoding import Decoding
from lakehouse_orchestration.ingest.erased_subjects import Erased
from lakehouse_orchestration.ingest.intake import Intake
from lakehouse_orchestration.ingest.land_on_cluster import land_slices
from lakehouse_orchestration.sources import offsets
from lakehouse_orchestration.sources.kafka import Kafka, Ranges, TopicState
from lakehouse_orchestration.sources.leader_epochs import refilled_from
from lakehouse_orchestration.sources.offsets import Gap, TopicProgress
from lakehouse_orchestration.sources.topic_reader import RECORDS
from lakehouse_orchestration.spark.executors import Executors
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.declaration import in_force
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.store import WritableStore, locked

log = logging.getLogger(__name__)


@dataclass
class Landed:
    """What a run did to bronze."""

    records: int = 0
    batches: list[int] = field(default_factory=list)
    extents: list[bronze.Extent] = field(default_factory=list)


@dataclass
class Fresh:
    """A batch that has just landed, with bronze's log as it was then. `has_more` if another is to follow.

    After the cluster has landed many, it has the number 0 and no records.
    """

    number: int
    records: pa.Table
    extents: list[bronze.Extent]
    log: DeltaLog
    decoding: Decoding | None
    has_more: bool

    def is_batch(self, now: DeltaLog, number: int) -> bool:
        """False too if another writer has changed bronze's rows since, as an erasure may have."""
        is_same = now.version == self.log.version or now.files == self.log.files
        return is_same and (now.id, number) == (self.log.id, self.number)


def land_topics(engine: Engine, table: Table, intake: Intake, landed: Landed, *, decodes: bool) -> Iterator[Fresh]:
    """Up to the offsets of now. Each batch is planned under the lock, from what bronze itself says."""
    goal: Mapping[str, TopicState] | None = None
    has_more = is_first = True
    asked_at = int(time.time())
    trim_when_due(engine.project)
    # The batch that this loop landed last, and bronze's files with it.
    newest, files = list[bronze.Extent](), None
    while has_more:
        with locked(engine, table.name) as store:
            states = intake.kafka.describe(table.source.topic)
            goal = goal or states
            store.ready_bronze(table)
            is_unsaved = _start_new_topics(store, table, intake.kafka, states)
            refuse_gaps(store, table, states)
            is_unsaved |= _note_leaders(store, states)
            if not (unread := _until(unread_ranges(store, states), goal)):
                if missed_deletes.count_missed_deletes(store, table, intake.kafka, asked_at) or is_unsaved:
                    store.save_landed()
                break
            carry_order_times(store, newest if store["bronze"].log.files == files else None)
            # The batches that this process has read tell how many records fill one.
            if is_first or not _land_on_cluster(store, table, intake, unread, states, landed):
                fresh = _land_here(store, table, intake, unread, states, landed, asked_at, decodes=decodes)
            else:
                fresh = Fresh(0, RECORDS.empty_table(), [], store["bronze"].log, None, has_more=False)
            is_first, has_more = False, bool(_until(unread_ranges(store, states), goal))
            fresh.has_more, newest, files = has_more, fresh.extents, fresh.log.files
            if not has_more and missed_deletes.count_missed_deletes(store, table, intake.kafka, asked_at):
                store.save_landed()
        yield fresh
        if fresh.decoding:
            fresh.decoding.cancel()
        del fresh
    if any(saved.missed_deletes for saved in store.landed.topics.values()):
        refuse_gaps(store, table, states)


def _note_leaders(store: TableStore, states: Mapping[str, TopicState]) -> bool:
    """For topics with no gap. True if a partition has a new leader."""
    topics = store.landed.topics
    changed = [topic for topic, state in states.items() if topics[topic].leader_epochs != state.leader_epochs]
    for topic in changed:
        topics[topic].leader_epochs = dict(states[topic].leader_epochs)
    return bool(changed)


def _land_here(
    store: WritableStore,
    table: Table,
    intake: Intake,
    unread: Ranges,
    states: Mapping[str, TopicState],
    landed: Landed,
    asked_at: int,
    *,
    decodes: bool,
) -> Fresh:
    in_force_next, limit = _next_to_apply(store, table) if decodes else None, table.source.batch_records
    decode = partial(Decoding, store.engine, in_force_next) if in_force_next else None
    fetched = intake.take(unread, states, limit, decode)
    for (topic, partition), (_, end) in fetched.ranges.items():
        store.landed.topics[topic].offsets[partition] = end
    if len(fetched.records) < offsets.size(fetched.ranges):
        _note_holes(store, fetched.ranges)
    if not (rest := offsets.after(unread, fetched.ranges)):
        missed_deletes.note_caught_up(store, table, intake.kafka, asked_at)
    elif not _executors(store, table, rest):
        intake.read_ahead(rest, limit, decode)
    records = append(store, table, bronze.with_order(fetched.records, store.landed.topics), landed)
    parts = [part for part in landed.extents if part.batch == store.landed.batch]
    return Fresh(store.landed.batch, records, parts, store["bronze"].log, fetched.decoding, has_more=False)


def _note_holes(store: TableStore, ranges: Ranges) -> None:
    for topic, _ in ranges:
        store.landed.topics[topic].has_holes = True


def _executors(store: TableStore, table: Table, unread: Ranges) -> Executors | None:
    """They cannot reach the embedded broker. And which keys are erased follows from the records in their order."""
    project, found = store.engine.project, executors_for(store.engine, table, offsets.size(unread))
    has_erased = found and table.subject and Erased(project).has_any(table.subject)
    return found if project.settings.kafka and not has_erased else None


def _land_on_cluster(
    store: WritableStore, table: Table, intake: Intake, unread: Ranges, states: Mapping[str, TopicState], landed: Landed
) -> bool:
    if executors := _executors(store, table, unread):
        with or_in_process(store.engine, table.name):
            first, size = store.landed.batch + 1, intake.batch_size(table.source.batch_records)
            # The tasks' records are counted only after their commit.
            _note_holes(store, unread)
            parts = land_slices(executors, store, unread, states, size)
            landed.records += (records := sum(part.records for part in parts))
            landed.batches += range(first, store.landed.batch + 1)
            landed.extents += parts
            log.info("%s: landed %s in bronze, on the cluster", store.name, counted(records, "record"))
            return True
    return False


def _next_to_apply(store: TableStore, table: Table) -> Table | None:
    """The declaration in force, if silver is ready for the batch that lands next. Bronze goes on without silver."""
    with contextlib.suppress(LakehouseError):
        if store.progress.batch == store.landed.batch:
            return in_force(table, store.progress, dict(store.landed.source_scales))
    return None


def append(store: WritableStore, table: Table, records: pa.Table, landed: Landed) -> pa.Table:
    """Commit one batch with `store.landed`, which already says how far the source has been read."""
    store.landed.batch += 1
    rows = erasure_filter.with_stubs(store, table, bronze.as_batch(records, store.landed.batch))
    store.writer("bronze").append([rows], store.landed_note())
    landed.records += len(rows)
    landed.batches.append(store.landed.batch)
    landed.extents += bronze.extents_of([rows])
    log.info("%s: landed %s in bronze", store.name, counted(len(rows), "record"))
    store.writer("bronze").compact()
    return rows


def _start_new_topics(store: TableStore, table: Table, kafka: Kafka, states: Mapping[str, TopicState]) -> bool:
    topics, start, changed = store.landed.topics, table.source.start, False
    for topic in table.source.topic:
        saved, state = topics.get(topic), states.get(topic)
        if state is None and (saved is None or saved.id is None):
            if table.name not in store.engine.project.mirrored:
                log.warning("%s: the topic %s does not exist yet; check source.topic if it should", table.name, topic)
            changed |= saved is None
            topics[topic] = TopicProgress()
        elif state is not None and (saved is None or saved.id is None):
            first = state.starts
            if isinstance(start, datetime.datetime):
                first = kafka.offsets_at(topic, state, start)
            elif start == "latest" and saved is None:
                first = state.ends
            if start != "latest" and any(0 < state.starts[number] == offset for number, offset in first.items()):
                log.warning(
                    "%s: the start of %s has already expired, so rows may be missing. A new snapshot brings them.",
                    table.name,
                    topic,
                )
            topics[topic] = TopicProgress(
                id=state.id, offsets=dict(first), first_offsets=dict(first), caught_up_at=int(time.time())
            )
            changed = True
    return changed


def topic_states(store: TableStore, table: Table, kafka: Kafka) -> Mapping[str, TopicState]:
    """For a reader with no lock. Bronze is read first, or a batch that lands meanwhile would look like a gap."""
    _ = store.landed
    return kafka.describe(table.source.topic)


def gaps_of(store: TableStore, states: Mapping[str, TopicState]) -> list[Gap]:
    kafka, gaps = Kafka(store.engine.project), []
    for topic, saved in store.landed.topics.items():
        if saved.id and (state := states.get(topic)):
            gaps += offsets.find_gaps(topic, saved, state, refilled_from(kafka, topic, saved, state))
    return gaps


def refuse_gaps(store: TableStore, table: Table, states: Mapping[str, TopicState]) -> None:
    for topic in table.source.topic:
        if topic not in states and store.landed.topics.get(topic, TopicProgress()).id:
            raise NeedsDecision(
                f"{table.name}: the topic {topic} no longer exists. Check the 'kafka' settings, "
                f"or create it again and run `lakehouse accept {table.name}`."
            )
    if gaps := gaps_of(store, states):
        raise gap_error(table, gaps)


def gap_error(table: Table, gaps: list[Gap]) -> NeedsDecision:
    mends = "delete those keys, " * any(gap.kind == "tombstones" for gap in gaps)
    return NeedsDecision(
        f"{table.name} has stopped: {'; '.join(map(str, gaps))}. Run `lakehouse accept {table.name}` to {mends}resume "
        "it and record that decision in the audit table."
    )


def unread_ranges(store: TableStore, states: Mapping[str, TopicState]) -> Ranges:
    found: dict[tuple[str, int], tuple[int, int]] = {}
    for topic, state in states.items():
        saved = store.landed.topics.get(topic)
        found |= offsets.unread(topic, saved if saved and saved.id else TopicProgress(offsets=state.starts), state)
    return found


def _until(ranges: Ranges, goal: Mapping[str, TopicState]) -> Ranges:
    ends = {(topic, number): end for topic, state in goal.items() for number, end in state.ends.items()}
    return {lane: (start, min(end, ends[lane])) for lane, (start, end) in ranges.items() if start < ends.get(lane, 0)}


def carry_order_times(store: TableStore, newest: list[bronze.Extent] | None = None) -> None:
    """Take in the newest batch's record times, which were not known when its note was written."""
    for part in newest or bronze.extents(store, store.landed.batch, store.landed.batch):
        saved = store.landed.topics.get(part.topic)
        if saved and part.order_time and part.batch >= saved.first_batch:
            saved.order_times[part.partition] = round(part.order_time.timestamp() * 1000)
