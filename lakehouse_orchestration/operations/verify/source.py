"""Bronze against its source, for what the source still holds."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.comparison import Mask, is_among, numbers, rows_at, same_rows
from lakehouse_orchestration.core.keys import groups_of, index_in
from lakehouse_orchestration.operations.verify.findings import Findings
from lakehouse_orchestration.operations.verify.report import LANDED_TWICE, NOT_AS_SENT, NOT_LANDED
from lakehouse_orchestration.sources.kafka import Kafka, Ranges
from lakehouse_orchestration.sources.offsets import after
from lakehouse_orchestration.sources.topic_reader import TopicReader
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.store import TableStore

_PLACE, _CONTENT = ["offset", "topic", "partition"], ["key", "value", "headers"]


@contextlib.contextmanager
def compared_meanwhile(
    store: TableStore,
    table: Table,
    parts: Sequence[bronze.Extent],
    runs: Sequence[bronze.Group],
    found: Findings,
    process: Executor | None,
) -> Iterator[None]:
    """All of bronze, while the caller compares the other layers. Without a `process` it takes a thread.

    That is slower, since Kafka's client holds the GIL for most of the time.
    """
    # The caller goes on using its store while this one is being sent.
    compare, has_ended = partial(_compared, copy.deepcopy(store), table, parts, runs), threading.Event()
    with ThreadPoolExecutor(1, "source") as thread:
        comparing = process.submit(compare) if process else thread.submit(compare, has_ended.is_set)
        try:
            yield
            found.take(comparing.result())
        finally:
            has_ended.set()


def _compared(
    store: TableStore,
    table: Table,
    parts: Sequence[bronze.Extent],
    runs: Sequence[bronze.Group],
    stop: Callable[[], bool] = bool,
) -> Findings:
    with SourceComparison(store, table, parts, found := Findings()) as source:
        for records in bronze.read_groups(store, runs):
            if stop():
                return found
            source.add(records)
        source.finish(store["bronze"].stacked([]))
    return found


class SourceComparison(contextlib.ExitStack):
    """It is given bronze's batches in their order, and reads each partition along with them."""

    def __init__(self, store: TableStore, table: Table, parts: Sequence[bronze.Extent], found: Findings) -> None:
        super().__init__()
        kafka, self._landed, self._found, self._parts = Kafka(store.engine.project), store.landed, found, parts
        expired = store.landed.expired
        # Kafka may still have records that bronze has let go.
        self._kept_from = expired.before.timestamp() * 1000 if expired.records and expired.before else None
        names = [*_PLACE, *_CONTENT, *(["timestamp"] if self._kept_from is not None else [])]
        self._kafka = kafka
        self._reader = self.enter_context(contextlib.closing(TopicReader(kafka, names)))
        states, topics = kafka.describe(table.source.topic) if table.source.topic else {}, store.landed.topics
        self._ids = {
            topic: state.id for topic, state in states.items() if topic in topics and topics[topic].id == state.id
        }
        self._left = {
            (topic, number): (
                max(states[topic].starts[number], topics[topic].first_offsets.get(number, 0)),
                min(end, states[topic].ends[number]),
            )
            for topic in self._ids
            for number, end in topics[topic].offsets.items()
        }
        # The last offset so far, by the topic's id and the partition.
        self._landed_to: dict[tuple[str, str | None, int], int] = {}

    def skip_to(self, batch: int) -> None:
        """For a table with no gaps, whose earlier batches are compared elsewhere."""
        for part in (part for part in self._parts if part.batch < batch):
            saved, lane = self._landed.topics.get(part.topic), (part.topic, part.partition)
            own = (part.topic, saved.id if saved else None, part.partition)
            self._landed_to[own] = max(self._landed_to.get(own, -1), part.last_offset)
            if lane in self._left:
                self._left[lane] = max(self._left[lane][0], part.last_offset + 1), self._left[lane][1]

    def add(self, records: pa.Table) -> None:
        records, ends = records.filter(~is_old) if (is_old := self._is_used_again(records)).any() else records, {}
        lane_columns = records.select(["topic", "topic_id", "partition"])
        offsets, is_repeat = numbers(records["offset"]), np.zeros(len(records), bool)
        is_current = np.zeros(len(records), bool)
        for own in groups_of(lane_columns.columns):
            lane = tuple(column[own[0]].as_py() for column in lane_columns.columns)
            own = own[np.argsort(offsets[own], kind="stable")]
            is_repeat[own] = (np.diff(offsets[own], prepend=-1) == 0) | (offsets[own] <= self._landed_to.get(lane, -1))
            self._landed_to[lane] = max(self._landed_to.get(lane, -1), int(offsets[own[-1]]))
            if lane[1] is not None and self._ids.get(lane[0]) == lane[1]:
                is_current[own], ends[lane[0], lane[2]] = True, self._landed_to[lane] + 1
        self._found.add(records.select(_PLACE), (is_repeat, LANDED_TWICE))
        self._compare(records if is_current.all() else records.filter(is_current), ends)

    def finish(self, no_records: pa.Table) -> None:
        self._compare(no_records, {lane: end for lane, (_, end) in self._left.items()})

    def _is_used_again(self, records: pa.Table) -> Mask:
        """After a broker has lost offsets, only the records that landed last under them are Kafka's."""
        found = np.zeros(len(records), bool)
        for gap in (gap for gap in self._landed.gaps if gap.kind == "truncated"):
            own = [part for part in self._parts if (part.topic, part.partition) == (gap.source, gap.partition)]
            is_in_lane = is_among(records["topic"], [gap.source]) & is_among(records["partition"], [gap.partition])
            batches, offsets = numbers(records["batch"]), numbers(records["offset"])
            for part in (part for part in own if (gap.first or 0) <= part.first_offset <= (gap.last or 0)):
                found |= is_in_lane & (batches < part.batch) & (offsets >= part.first_offset)
        return found

    def _compare(self, records: pa.Table, ends: dict[tuple[str, int], int]) -> None:
        wanted = {lane: (start, min(end, ends[lane])) for lane, (start, end) in self._left.items() if lane in ends}
        ranges: Ranges = {lane: (start, end) for lane, (start, end) in wanted.items() if start < end}
        for sent in bronze.in_batches(self._read(ranges), 100_000):
            places = index_in(sent, records.select(_PLACE))
            self._found.compared += int((places >= 0).sum())
            is_kept = self._kept_from is None or numbers(sent["timestamp"]) >= self._kept_from
            stored, differs = rows_at(records, places[places >= 0]), np.zeros(len(sent), bool)
            landed = sent if len(stored) == len(sent) else sent.filter(places >= 0)
            differs[places >= 0] = ~same_rows(stored, landed, _CONTENT) & ~bronze.is_stub(stored)
            self._found.add(sent.select(_PLACE), ((places < 0) & is_kept, NOT_LANDED), (differs, NOT_AS_SENT))
        self._left |= {lane: (end, self._left[lane][1]) for lane, (_, end) in ranges.items()}

    def _read(self, ranges: Ranges) -> Iterator[pa.Table]:
        """Retention or trimming may take the first records meanwhile."""
        while ranges:
            left = ranges
            try:
                for records, reached in self._reader.read(ranges):
                    left = after(ranges, reached)
                    yield records
                return
            except Unavailable:
                states = self._kafka.describe(sorted({topic for topic, _ in left}))
                starts = {(t, n): max(start, states[t].starts[n]) for (t, n), (start, _) in left.items() if t in states}
                if (ranges := after(left, {lane: (0, start) for lane, start in starts.items()})) == left:
                    raise
