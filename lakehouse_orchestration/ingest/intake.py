"""Reads a table's next batch from Kafka, and has it decoded, while the one before it is being written."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest.decoding import Decoding
from lakehouse_orchestration.sources import offsets
from lakehouse_orchestration.sources.kafka import Kafka, Ranges, TopicState
from lakehouse_orchestration.sources.topic_reader import RECORDS, TopicReader
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.tables.bronze import MAX_BATCH_BYTES


@dataclass
class Fetched:
    ranges: Ranges
    records: pa.Table
    decoding: Decoding | None


class Intake:
    """One table's connection to Kafka. What it has read ahead is used only if bronze still goes on from there."""

    def __init__(self, engine: Engine, kafka: Kafka | None = None) -> None:
        self._engine, self.kafka = engine, kafka or Kafka(engine.project)
        self._reader, self._thread = TopicReader(self.kafka), ThreadPoolExecutor(1, "kafka")
        self._ahead: Future[Fetched] | None = None
        self._topic_ids: dict[str, str] = {}
        self._record_bytes = 1.0

    def take(self, unread: Ranges, states: Mapping[str, TopicState], limit: int, decode_as: Table | None) -> Fetched:
        """A first part of `unread`."""
        ids, ahead = {topic: state.id for topic, state in states.items()}, self._finish_ahead()
        is_same = ids == self._topic_ids
        if (
            ahead
            and is_same
            and all(
                lane in unread and unread[lane][0] == start and end <= unread[lane][1]
                for lane, (start, end) in ahead.ranges.items()
            )
        ):
            return ahead
        if ahead and ahead.decoding:
            ahead.decoding.cancel()
        if not is_same:
            self._reader.close()
            self._topic_ids = ids
        return self._fetch(unread, limit, decode_as)

    def read_ahead(self, unread: Ranges, limit: int, decode_as: Table | None) -> None:
        self._ahead = self._thread.submit(self._fetch, unread, limit, decode_as)

    def _finish_ahead(self) -> Fetched | None:
        ahead, self._ahead = self._ahead, None
        # A failure shows again when the same range is read.
        return ahead.result() if ahead and not ahead.exception() else None

    def _fetch(self, unread: Ranges, limit: int, decode_as: Table | None) -> Fetched:
        ranges = offsets.first_part(unread, max(1, min(limit, int(0.9 * MAX_BATCH_BYTES / self._record_bytes))))
        decoding = Decoding(self._engine, decode_as, offsets.size(unread)) if decode_as else None
        parts, size = [RECORDS.empty_table()], 0
        for records, ranges in self._reader.read(ranges):  # noqa: B007, B020
            parts.append(records)
            if decoding:
                decoding.add(records)
            if (size := size + records.nbytes) >= MAX_BATCH_BYTES:
                break
        records = pa.concat_tables(parts[1:] or parts)
        self._record_bytes = size / len(records) if len(records) else self._record_bytes
        return Fetched(ranges, records, decoding)

    def close(self) -> None:
        with contextlib.closing(self._reader), self._thread:
            if (ahead := self._finish_ahead()) and ahead.decoding:
                ahead.decoding.cancel()
