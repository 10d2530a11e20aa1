"""Lands a backlog with one Spark task for each batch. A batch is a slice of the offsets of every partition."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from lakehouse_orchestration.core.comparison import is_among, numbers
from lakehouse_orchestration.ingest.cluster import TASKS_A_JOB
from lakehouse_orchestration.ingest.intake import Intake
from lakehouse_orchestration.sources import offsets
from lakehouse_orchestration.sources.kafka import Kafka, Ranges, TopicState
from lakehouse_orchestration.sources.offsets import TopicProgress
from lakehouse_orchestration.sources.topic_reader import Lane
from lakehouse_orchestration.spark.executors import Executors
from lakehouse_orchestration.storage.delta_log import is_table
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.writers.base import Prepared
from lakehouse_orchestration.writers.store import WritableStore

Topics = dict[str, TopicProgress]


@dataclass
class _Batch:
    ranges: Ranges
    files: Prepared
    extents: list[bronze.Extent]
    # For each partition, the time that its first record has; 0 where that is not also the record's `order_time`.
    first_times: dict[Lane, int]

    def follows(self, assumed: Topics, topics: Topics) -> bool:
        """Whether its `order_time`s, worked out after the times in `assumed`, hold after those in `topics` too."""
        floors = ((lane, topics[lane[0]].order_times.get(lane[1], 0)) for lane in self.first_times)
        return all(
            floor == assumed[topic].order_times.get(partition, 0) or floor <= self.first_times[topic, partition]
            for (topic, partition), floor in floors
        )

    def advance(self, topics: Topics) -> None:
        for (topic, partition), (_, end) in self.ranges.items():
            topics[topic].offsets[partition] = end
        for part in self.extents:
            assert part.order_time
            times, latest = topics[part.topic].order_times, round(part.order_time.timestamp() * 1000)
            times[part.partition] = max(latest, times.get(part.partition, 0))


def _first_times(records: pa.Table, extents: list[bronze.Extent]) -> dict[Lane, int]:
    found = {}
    for part in extents:
        own = is_among(records["topic"], [part.topic]) & is_among(records["partition"], [part.partition])
        sent, ordered = (int(numbers(records[name])[own.argmax()]) // 1000 for name in ("timestamp", "order_time"))
        found[part.topic, part.partition] = sent if sent == ordered else 0
    return found


def _slices(unread: Ranges, size: int) -> list[Ranges]:
    found: list[Ranges] = []
    while unread and len(found) < TASKS_A_JOB:
        found.append(offsets.first_part(unread, size))
        unread = offsets.after(unread, found[-1])
    return found


def land_slices(
    executors: Executors, store: WritableStore, unread: Ranges, states: Mapping[str, TopicState], size: int
) -> list[bronze.Extent]:
    """Commits a first part of `unread`, in batches of `size` offsets.

    `order_time` runs on from batch to batch. Each task assumes that no earlier record is later than its own first,
    and those that turn out wrong run again with the times that are known by then.
    """
    executors = executors.reading_kafka()
    slices, transaction = _slices(unread, size), store.writer("bronze").begin()
    project, first, path = store.engine.project, store.landed.batch + 1, store.paths["bronze"]

    def land(number: int, topics: Topics) -> _Batch:
        # Else it would write to a folder of that name on its own disk.
        if not is_table(path):
            raise RuntimeError(f"a worker cannot see {path}. Give all workers the same storage.")
        with contextlib.closing(Intake(Kafka(project))) as intake:
            fetched = intake.take(slices[number], states, offsets.size(slices[number]), None)
        records = bronze.as_batch(bronze.with_order(fetched.records, topics), first + number)
        transaction.append(records)
        extents = bronze.extents_of([records])
        return _Batch(fetched.ranges, transaction.prepared(), extents, _first_times(records, extents))

    assumed, topics = store.landed.topics, copy.deepcopy(store.landed.topics)
    batches, again = list[_Batch](), list[tuple[int, Topics]]()
    for number, batch in enumerate(executors.each(len(slices), lambda n: land(n, assumed))):
        # A batch of larger records than expected ends early, and leaves a gap before the next.
        if len(batches) < number or (batches and batches[-1].ranges != slices[number - 1]):
            batch.files.discard()
            continue
        if not batch.follows(assumed, topics):
            again.append((number, copy.deepcopy(topics)))
        batches.append(batch)
        batch.advance(topics)
    slices = [batch.ranges for batch in batches]
    for (number, _), batch in zip(again, executors.each(len(again), lambda n: land(*again[n])), strict=True):
        batches[number].files.discard()
        batches[number] = batch
    # From the start again, since a batch that ends earlier the second time takes the later ones with it.
    topics = copy.deepcopy(assumed)
    for number, batch in enumerate(batches):
        transaction.take(batch.files)
        batch.advance(topics)
        if batch.ranges != slices[number]:
            for later in batches[number + 1 :]:
                later.files.discard()
            del batches[number + 1 :]
    store.landed.topics, store.landed.batch = topics, first + len(batches) - 1
    transaction.commit(store.landed_note())
    return [part for batch in batches for part in batch.extents]
