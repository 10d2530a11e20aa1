"""Brings Kafka records into bronze, by exact offset ranges."""

from __future__ import annotations

import datetime
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.layers import bronze
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline.opening import locked
from lakehouse_orchestration.pipeline.screening import screened
from lakehouse_orchestration.project.errors import NeedsDecision
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.sources import offsets
from lakehouse_orchestration.sources.kafka import Kafka, Ranges, TopicState
from lakehouse_orchestration.sources.offsets import Gap, TopicProgress
from lakehouse_orchestration.sources.topic_reader import read_ranges

log = logging.getLogger(__name__)
# Below this many records a batch fits, even if each has the largest size that brokers usually allow.
_ALWAYS_FITS = 500
_COLUMNS = ("topic", "partition", "offset", "timestamp", "key", "value", "headers", "topic_id", "order_time")


@dataclass
class Landed:
    """What a run did to bronze."""

    records: int = 0
    batches: list[int] = field(default_factory=list)


def land_topics(engine: Engine, table: Table, kafka: Kafka, landed: Landed, stop: Callable[[], bool] = bool) -> None:
    """Up to the offsets of now. Each batch is planned under the lock, from what bronze itself says."""
    goal: Mapping[str, TopicState] | None = None
    while True:
        with locked(engine, table.name) as store:
            states = kafka.describe(table.source.topic)
            goal = goal or states
            store.ready_bronze(table)
            is_unsaved = _start_new_topics(store, table, kafka, states)
            refuse_gaps(store, table, states)
            ranges = _until(unread_ranges(store, states), goal)
            if not ranges:
                if is_unsaved:
                    store.save_landed()
                return
            part = offsets.first_part(ranges, _batch_limit(store, table, kafka, ranges))
            landed.records += _land(store, table, part)
            landed.batches.append(store.landed.batch)
        if part == ranges or stop():
            return


def _start_new_topics(store: TableStore, table: Table, kafka: Kafka, states: Mapping[str, TopicState]) -> bool:
    topics, start, changed = store.landed.topics, table.source.start, False
    for topic in table.source.topic:
        saved, state = topics.get(topic), states.get(topic)
        if state is None and (saved is None or saved.id is None):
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
            topics[topic] = TopicProgress(id=state.id, offsets=dict(first), first_offsets=dict(first))
            changed = True
    return changed


def topic_states(store: TableStore, table: Table, kafka: Kafka) -> Mapping[str, TopicState]:
    """For a reader with no lock. Bronze is read first, or a batch that lands meanwhile would look like a gap."""
    _ = store.landed
    return kafka.describe(table.source.topic)


def gaps_of(store: TableStore, states: Mapping[str, TopicState]) -> list[Gap]:
    started = {topic: saved for topic, saved in store.landed.topics.items() if saved.id and topic in states}
    return [gap for topic, saved in started.items() for gap in offsets.find_gaps(topic, saved, states[topic])]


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
    return NeedsDecision(
        f"{table.name} has stopped: {'; '.join(map(str, gaps))}. "
        f"`lakehouse accept {table.name}` puts that on record and goes on."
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


def _batch_limit(store: TableStore, table: Table, kafka: Kafka, ranges: Ranges) -> int:
    """Bounded in bytes too, by the largest record so far or else by a sample."""
    wanted = min(offsets.size(ranges), table.source.batch_records)
    largest = max((size or 0 for size in store["bronze"].log.file_statistic("max.size")), default=None)
    if wanted <= _ALWAYS_FITS or (largest is not None and wanted * largest <= bronze.MAX_BATCH_BYTES):
        return wanted
    sizes = [len(message) for message in kafka.sample(ranges, 20)]
    return min(wanted, bronze.MAX_BATCH_BYTES * len(sizes) // sum(sizes)) if sum(sizes) else wanted


def carry_order_times(store: TableStore) -> None:
    """Take in the newest batch's record times, which were not known when its note was written."""
    for part in bronze.extents(store, store.landed.batch, store.landed.batch):
        saved = store.landed.topics.get(part.topic)
        if saved and part.order_time and part.batch >= saved.first_batch:
            saved.order_times[part.partition] = round(part.order_time.timestamp() * 1000)


def _land(store: TableStore, table: Table, ranges: Ranges) -> int:
    landed = store.landed
    carry_order_times(store)
    records = bronze.with_order(
        read_ranges(store.engine.spark, store.engine.project, ranges), landed.topics, list(ranges)
    )
    landed.batch += 1
    for (topic, partition), (_, end) in ranges.items():
        landed.topics[topic].offsets[partition] = end
    count = bronze.append(store, records, _COLUMNS, lambda rows: screened(store, table, rows))
    log.info("%s: landed %s records in bronze", store.name, f"{count:,}")
    return count
