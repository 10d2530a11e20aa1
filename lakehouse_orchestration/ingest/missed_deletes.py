"""Finds the keys of a compacted topic whose tombstones expired before they were read.

Compaction keeps a key's last record unless that is a tombstone. So a key that bronze has and the topic lacks was
deleted. That takes a read of the whole topic, so it is looked for only after empty offsets and a long wait.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.arrow_types import columns_of, shaped
from lakehouse_orchestration.core.columns import BRONZE_COLUMNS
from lakehouse_orchestration.core.comparison import is_among, is_set, numbers, sorting_order
from lakehouse_orchestration.core.keys import Keys, index_in
from lakehouse_orchestration.sources import offsets
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.sources.offsets import TopicProgress
from lakehouse_orchestration.sources.topic_reader import TopicReader
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.store import TableStore

# In bronze, the topic of the tombstones that `accept` lands in the place of the expired ones.
TOMBSTONES_TOPIC = "_tombstones"
_KAFKAS_DEFAULT_MILLIS = 86_400_000
_KEYS_A_PIECE = 1_000_000
_KAFKA_ORDER = ["order_time", "batch", "offset"]


def note_caught_up(store: TableStore, table: Table, kafka: Kafka, asked_at: int) -> None:
    """All that the topics had at that time has been read. One that may have lost a tombstone keeps `has_holes`."""
    for topic, saved in store.landed.topics.items():
        behind = abs(time.time() - saved.caught_up_at)
        if not (saved.has_holes and table.key and topic in table.source.topic and _may_expire(kafka, topic, behind)):
            saved.caught_up_at, saved.has_holes = asked_at, False


def _may_expire(kafka: Kafka, topic: str, seconds: float) -> bool:
    settings = kafka.topic_settings(topic)
    kept_millis = int(settings.get("delete.retention.ms", _KAFKAS_DEFAULT_MILLIS))
    return "compact" in settings.get("cleanup.policy", "compact") and seconds * 1000 >= kept_millis


def count_missed_deletes(store: TableStore, table: Table, kafka: Kafka, asked_at: int) -> bool:
    """For a table that has caught up. True if `store.landed` is to be saved."""
    if not (with_holes := [topic for topic, saved in store.landed.topics.items() if saved.has_holes]):
        return False
    note_caught_up(store, table, kafka, asked_at)
    for topic in with_holes:
        if (saved := store.landed.topics[topic]).has_holes:
            saved.missed_deletes = len(deleted_keys(store, kafka, topic))
            saved.caught_up_at, saved.has_holes = asked_at, False
    return True


def deleted_keys(store: TableStore, kafka: Kafka, topic: str) -> pa.Table:
    """The last record in bronze of each key that it leaves alive, and that the topic lacks."""
    last, read_to = _last_records(store, topic), dict[int, int]()
    missing = last.filter(last["is_live"])
    with contextlib.closing(TopicReader(kafka, ["topic", "partition", "offset", "key"])) as reader:
        # The second read is of what came during the first, which may have compacted a record away meanwhile.
        for _ in range(2):
            state = kafka.describe([topic])[topic]
            starts = np.array([state.starts[number] for number in range(len(state.starts))])
            # Retention or trimming took the others.
            missing = missing.filter(numbers(missing["offset"]) >= starts[numbers(missing["partition"])])
            firsts = {number: max(start, read_to.get(number, 0)) for number, start in state.starts.items()}
            ranges, read_to = offsets.unread(topic, TopicProgress(offsets=firsts), state), state.ends
            parts = (records for records, _ in reader.read(ranges)) if len(missing) and ranges else ()
            for records in bronze.in_batches(parts, _KEYS_A_PIECE):
                missing = Keys(records.select(["key"])).leave_out(missing)
    return missing


def _last_records(store: TableStore, topic: str) -> pa.Table:
    """Each key's last in Kafka's order, with `is_live` false for a tombstone."""
    saved, kept = store.landed.topics[topic], [*_KAFKA_ORDER, "partition", "key"]
    cuts = [gap for gap in store.landed.gaps if gap.kind == "truncated" and gap.source == topic]

    def pieces() -> Iterable[pa.Table]:
        for records in bronze.scan(store, saved.first_batch, store.landed.batch, [*kept, "size", "topic_id"]):
            records = records.filter(is_among(records["topic_id"], [saved.id]) & is_set(records["key"]))
            places, is_live = numbers(records["offset"]), is_set(records["size"])
            for cut in cuts:
                # The broker lost these; nobody deleted their keys.
                is_lost = ((cut.first or 0) <= places) & (places <= (cut.last or 0))
                is_live = is_live & ~(is_lost & is_among(records["partition"], [cut.partition]))
            yield records.select(kept).append_column("is_live", pa.array(is_live))

    last = store["bronze"].stacked([], kept).append_column("is_live", pa.array([], pa.bool_()))
    for records in bronze.in_batches(pieces(), _KEYS_A_PIECE):
        both = pa.concat_tables([last, records])
        both = both.take(sorting_order(both[name] for name in _KAFKA_ORDER)[::-1])
        last = both.filter(index_in(both, both.select(["key"])) == np.arange(len(both)))
    return last


def tombstones_for(store: TableStore, kafka: Kafka, topic: str) -> pa.Table:
    """Records for bronze, which order after all that it has of the topic, and before all that is to come."""
    deleted, saved = deleted_keys(store, kafka, topic), store.landed.topics[topic]
    millis = max([saved.order_floor, *saved.order_times.values()]) + 1
    saved.order_floor = millis + 1
    fields = columns_of(deleted, ["key", "partition"]) | {"topic": TOMBSTONES_TOPIC, "topic_id": saved.id}
    fields |= {"timestamp": millis * 1000, "order_time": millis * 1000}
    fields["offset"] = pa.array((store.landed.batch + 1) * 2**32 + np.arange(len(deleted)))
    return shaped(BRONZE_COLUMNS, fields, len(deleted))
