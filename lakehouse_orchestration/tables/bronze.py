"""Bronze: each source record once, as it came."""

from __future__ import annotations

import datetime
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.core.arrow_types import columns_of, shaped, with_columns
from lakehouse_orchestration.core.columns import BRONZE_COLUMNS, STUB_SIZE
from lakehouse_orchestration.core.comparison import Indexes, Mask, is_among, numbers, where
from lakehouse_orchestration.core.keys import Keys, groups_of
from lakehouse_orchestration.sources.offsets import TopicProgress
from lakehouse_orchestration.storage.data_files import stored_rows
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.spill import Spill
from lakehouse_orchestration.tables.key_search import may_hold
from lakehouse_orchestration.tables.store import TableStore

MAX_BATCH_BYTES = 64 << 20
# A producer may set any time, and few readers cope with the year 50,000. This is 9999-12-31, in milliseconds.
_LAST_TIMESTAMP = 253_402_214_400_000
_MAX_AHEAD_MILLIS = 5 * 60_000
_LANE = ["batch", "topic", "partition"]
_MEASURES = [
    *(("offset", measure) for measure in ("count", "min", "max")),
    *(("timestamp", "min"), ("order_time", "max"), ("size", "sum")),
]
Group = tuple[int, int]


@dataclass(frozen=True)
class Extent:
    """What one batch holds of one partition."""

    batch: int
    topic: str
    partition: int
    records: int
    first_offset: int
    last_offset: int
    oldest: datetime.datetime | None
    order_time: datetime.datetime | None
    size: int | None


def extents_of(parts: Iterable[pa.Table]) -> list[Extent]:
    found = [rows.group_by(_LANE, use_threads=False).aggregate(_MEASURES) for rows in parts]
    if not found:
        return []
    totals, names = pa.concat_tables(found), list(map("_".join, _MEASURES))
    if len(found) > 1:
        again = [(f"{column}_{measure}", measure.replace("count", "sum")) for column, measure in _MEASURES]
        totals, names = totals.group_by(_LANE, use_threads=False).aggregate(again), list(map("_".join, again))
    rows = (Extent(*row.values()) for row in totals.select([*_LANE, *names]).to_pylist())
    return sorted(rows, key=lambda each: (each.batch, each.topic, each.partition))


def extents(store: TableStore, first_batch: int, last_batch: int) -> list[Extent]:
    return extents_of(scan(store, first_batch, last_batch, [*_LANE, "offset", "timestamp", "order_time", "size"]))


def offsets_of(parts: Sequence[Extent]) -> dict[str, str]:
    """First and last offset by `topic[partition]`."""
    firsts, lasts = dict[str, int](), dict[str, int]()
    for part in parts:
        firsts.setdefault(f"{part.topic}[{part.partition}]", part.first_offset)
        lasts[f"{part.topic}[{part.partition}]"] = part.last_offset
    return {lane: f"{first}-{lasts[lane]}" for lane, first in firsts.items()}


def as_batch(records: pa.Table, number: int) -> pa.Table:
    given = columns_of(records) | {"batch": number, "size": pc.binary_length(records["value"])}
    return shaped(BRONZE_COLUMNS, given, len(records))


def with_order(records: pa.Table, topics: Mapping[str, TopicProgress]) -> pa.Table:
    """Add `order_time`, each partition's latest record time so far. With the offset it orders across partitions.

    A time in the future does not count, since all later records of its partition would inherit it.
    """
    now, millis = time.time_ns() // 10**6, np.minimum(numbers(records["timestamp"]), _LAST_TIMESTAMP)
    latest, in_topic = millis.copy(), np.zeros(len(records), np.int32)
    for own in groups_of([records["topic"], records["partition"]]):
        topic, partition = records["topic"][own[0]].as_py(), records["partition"][own[0]].as_py()
        floor = max(topics[topic].order_times.get(partition, 0), topics[topic].order_floor)
        believed = np.where(millis[own] > now + _MAX_AHEAD_MILLIS, 0, millis[own])
        if not floor and believed[0] != millis[own[0]]:
            believed[0] = next(iter(believed[believed > 0]), now)
        latest[own], in_topic[own] = np.maximum(np.maximum.accumulate(believed), floor), list(topics).index(topic)
    ids = pa.array([saved.id for saved in topics.values()], pa.string()).take(in_topic)
    return with_columns(records, {"timestamp": millis * 1000, "order_time": latest * 1000, "topic_id": ids})


def is_stub(records: pa.Table) -> Mask:
    return is_among(records["size"], [STUB_SIZE])


def with_stubs(records: pa.Table, is_erased: Mask) -> pa.Table:
    """`records`, with no payload in those that are erased."""
    emptied = {name: where(~is_erased, records[name]) for name in ("key", "value", "headers")}
    return with_columns(
        records, emptied | {"size": pc.if_else(is_erased, pa.scalar(STUB_SIZE, pa.int32()), records["size"])}
    )


def _batches_of(file: DataFile) -> Group:
    first, last = file.bounds("batch")
    return (0, 2**62) if first is None or last is None else (first, last)


def _files(store: TableStore, first_batch: int, last_batch: int) -> list[DataFile]:
    files = store["bronze"].log.files if first_batch <= last_batch else []
    wanted = (file for file in files if _batches_of(file)[0] <= last_batch and _batches_of(file)[1] >= first_batch)
    return sorted(wanted, key=_batches_of)


def records_between(store: TableStore, first_batch: int, last_batch: int) -> int:
    """At most. It opens no file."""
    return sum(file.rows for file in _files(store, first_batch, last_batch))


def _within(rows: pa.Table, first_batch: int, last_batch: int) -> pa.Table:
    batches = numbers(rows["batch"], -1)
    wanted = (first_batch <= batches) & (batches <= last_batch)
    return rows if wanted.all() else rows.filter(wanted)


def scan(
    store: TableStore, first_batch: int, last_batch: int, names: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """A piece at a time, roughly in the order of the batches. `names` must have `batch`."""
    stored = store["bronze"]
    for file in _files(store, first_batch, last_batch):
        # Upkeep puts thousands of batches in one file.
        parts = stored_rows(stored.log, file, names, ("batch", first_batch, last_batch))
        for rows in stored.scan(names, [file]) if file.deleted_rows else parts:
            yield _within(rows, first_batch, last_batch)


def read(store: TableStore, first_batch: int, last_batch: int) -> pa.Table:
    return store["bronze"].stacked(scan(store, first_batch, last_batch))


def named(store: TableStore, records: Keys) -> pa.Table:
    stored = store["bronze"]
    return stored.stacked(map(records.pick, stored.scan(files=may_hold(stored.log, stored.log.files, records))))


def in_batches(parts: Iterable[pa.Table], max_records: int) -> Iterator[pa.Table]:
    """Pieces of records, joined until they are about as large as a batch may be."""
    held: list[pa.Table] = []
    records = size = 0
    for rows in filter(len, parts):
        held.append(rows)
        records, size = records + len(rows), size + rows.nbytes
        if records >= max_records or size >= MAX_BATCH_BYTES // 2:
            yield pa.concat_tables(held)
            held, records, size = [], 0, 0
    if held:
        yield pa.concat_tables(held)


def groups(parts: Sequence[Extent], first_batch: int, last_batch: int, max_records: int) -> list[Group]:
    """The batches in runs of at most `max_records`. A batch is never split, since its landing bounded it."""
    records, sizes = Counter[int](), Counter[int]()
    for part in parts:
        records[part.batch] += part.records
        sizes[part.batch] += part.size or 0
    runs: list[Group] = []
    run_records = run_bytes = 0
    for batch in range(first_batch, last_batch + 1):
        run_records, run_bytes = run_records + records[batch], run_bytes + sizes[batch]
        if runs and run_records <= max_records and run_bytes <= MAX_BATCH_BYTES:
            runs[-1] = (runs[-1][0], batch)
        else:
            runs.append((batch, batch))
            run_records, run_bytes = records[batch], sizes[batch]
    return runs


def group_numbers(batches: pa.Array, runs: Sequence[Group]) -> Indexes:
    """A batch that is in none of them counts to the nearest."""
    return np.searchsorted([first for first, _ in runs[1:]], numbers(batches), side="right")


def read_groups(store: TableStore, runs: Sequence[Group]) -> Iterator[pa.Table]:
    """Each run's records in turn. A compacted file that has those of several runs is read only once."""
    stored, own_files = store["bronze"], [list[DataFile]() for _ in runs]
    with Spill() as spill:
        for file in _files(store, runs[0][0], runs[-1][1]):
            first, last = group_numbers(pa.array(_batches_of(file)), runs)
            if first == last:
                own_files[first].append(file)
            for rows in stored.scan(files=[file]) if first != last else ():
                spill.add("", rows, group_numbers(rows["batch"], runs))
        for number, run in enumerate(runs):
            yield _within(stored.stacked([*spill.take("", number), *stored.scan(files=own_files[number])]), *run)
