"""Reads a table's next batches from Kafka, and has them decoded, while the one before is being written."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from lakehouse_orchestration.ingest.decoding import Decoding, whole_chunks
from lakehouse_orchestration.sources import offsets
from lakehouse_orchestration.sources.kafka import Kafka, Ranges, TopicState
from lakehouse_orchestration.sources.topic_reader import RECORDS, TopicReader
from lakehouse_orchestration.tables.bronze import MAX_BATCH_BYTES

# It is told about how many records are to come.
StartDecoding = Callable[[int], Decoding]
# With only one, reading and decoding would stop whenever the writer is a little late.
_BATCHES_AHEAD = 2


@dataclass
class Fetched:
    ranges: Ranges
    records: pa.Table
    decoding: Decoding | None


def _outcome(ahead: Future[Fetched | None]) -> Fetched | None:
    """None after a failure, which shows again when the same range is read."""
    return None if ahead.exception() else ahead.result()


class Intake:
    """A connection to Kafka, for one table at a time. What it has read ahead is used only if bronze needs it next."""

    def __init__(self, kafka: Kafka) -> None:
        self.kafka = kafka
        self._reader, self._thread = TopicReader(self.kafka), ThreadPoolExecutor(1, "kafka")
        self._ahead: deque[Future[Fetched | None]] = deque()
        # Each topic's id and leader epochs. Under a new leader, what was read ahead may be gone from the log.
        self._logs: dict[str, tuple[str, dict[int, int]]] = {}
        self._record_bytes = 1.0
        # Set while tables take turns on it.
        self.is_shared = False

    def take(
        self, unread: Ranges, states: Mapping[str, TopicState], limit: int, decode: StartDecoding | None
    ) -> Fetched:
        """A first part of `unread`."""
        logs = {topic: (state.id, state.leader_epochs) for topic, state in states.items()}
        ahead = self._ahead and _outcome(self._ahead[0])
        is_same = all(self._logs.get(topic, log) == log for topic, log in logs.items())
        self._logs |= logs
        if (
            ahead
            and is_same
            and all(
                lane in unread and unread[lane][0] == start and end <= unread[lane][1]
                for lane, (start, end) in ahead.ranges.items()
            )
        ):
            self._ahead.popleft()
            return ahead
        self._drop_ahead()
        if not is_same:
            self._reader.close()
        return self._fetch(unread, limit, decode)

    def read_ahead(self, unread: Ranges, limit: int, decode: StartDecoding | None) -> None:
        """`unread` starts where the batch that was taken last has ended."""

        def fetch(earlier: list[Future[Fetched | None]]) -> Fetched | None:
            rest = unread
            for fetched in map(_outcome, earlier):
                rest = offsets.after(rest, fetched.ranges) if fetched else {}
            return self._fetch(rest, limit, decode) if rest else None

        while len(self._ahead) < _BATCHES_AHEAD:
            self._ahead.append(self._thread.submit(fetch, list(self._ahead)))

    def _drop_ahead(self) -> None:
        """The thread is idle afterwards."""
        while self._ahead:
            ahead = self._ahead.pop()
            if not ahead.cancel() and (fetched := _outcome(ahead)) and fetched.decoding:
                fetched.decoding.cancel()

    def batch_size(self, limit: int, share: float = 0.9) -> int:
        """The records that make such a share of a batch's bytes, by the size of those that it read last."""
        return max(1, min(limit, int(share * MAX_BATCH_BYTES / self._record_bytes)))

    def _fetch(self, unread: Ranges, limit: int, decode: StartDecoding | None) -> Fetched:
        # What a partition sends past its range is fetched again. With room to spare, even ones fill the batch first.
        ranges = offsets.first_part(unread, self.batch_size(limit, share=1.2))
        decoding = decode and decode(offsets.size(unread))
        chunks, waiting, size = list[pa.Table](), list[pa.Table](), 0

        def end_chunk() -> None:
            # The decoder needs each column in one piece. Joined here, the batch is in memory only once.
            chunks.append(pa.concat_tables(waiting).combine_chunks())
            waiting.clear()
            if decoding:
                decoding.add(chunks[-1])

        for records, ranges in self._reader.read(ranges):  # noqa: B007, B020
            waiting.append(records)
            if whole_chunks(pa.concat_tables(waiting)):
                end_chunk()
            if (size := size + records.nbytes) >= MAX_BATCH_BYTES:
                break
        if waiting:
            end_chunk()
        if self.is_shared:
            self._reader.rest()
        records = pa.concat_tables(chunks or [RECORDS.empty_table()])
        self._record_bytes = size / len(records) if len(records) else self._record_bytes
        return Fetched(ranges, records, decoding)

    def close(self) -> None:
        with contextlib.closing(self._reader), self._thread:
            self._drop_ahead()
