"""The epoch of each change: that of the newest snapshot that came before it.

Within a partition, offsets say what came before. Only where a partition has none of a snapshot's rows does the log
have to tell, or else the connector's clock. From the first change that these put after it, offsets decide again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.columns import DELETE, TRUNCATE, UPSERT, has_op, position_field
from lakehouse_orchestration.core.comparison import Indexes, Mask, is_among, is_set, numbers, ranks
from lakehouse_orchestration.core.position import Mark, Snapshot, arrivals_of, partitions_of

# In bronze, the topic of the copies by which `compare --repair` removes rows. Its offsets say nothing of the source.
REPAIRS_TOPIC = "_repairs"
# What an epoch follows from.
EPOCH_COLUMNS = ["_position", "_emitted", "_time", "_snapshot", "_op"]


@dataclass(frozen=True)
class Sent:
    """Some changes of one partition: their log positions, their connector's clock, and their database's."""

    sources: pa.Array
    members: Indexes
    sent: Indexes
    times: Indexes

    @classmethod
    def of(cls, changes: pa.Table) -> Sent:
        clocks = numbers(changes["_emitted"], -1), numbers(changes["_time"], -1)
        return cls(position_field(changes, "source"), np.arange(len(changes)), *clocks)

    def take(self, rows: Indexes) -> Sent:
        return Sent(self.sources, self.members[rows], self.sent[rows], self.times[rows])

    @property
    def log_positions(self) -> pa.Array:
        """Without the first number, which only puts a snapshot's rows before what is streamed."""
        return whole(pc.list_slice(self.sources.take(self.members), 1))

    def compared_with(self, position: Sequence[int]) -> Indexes:
        """Negative, zero or positive, by as many numbers as `position` has. Negative for a change that has none."""
        positions = whole(pc.list_slice(self.log_positions, 0, len(position)))
        ranked = ranks(pa.concat_arrays([positions, pa.array([position], positions.type)]))
        return np.asarray(ranked[:-1] - ranked[-1])

    def repeats(self, mark: Mark) -> Mask:
        """Whether the log and both clocks all put a change among those before the mark."""
        is_repeat = (self.sent <= mark.last_sent) & (self.times <= mark.last_time) & bool(mark.furthest)
        if is_repeat.any():
            early = self.take(np.flatnonzero(is_repeat))
            has_position = numbers(pc.list_value_length(early.log_positions)) > 0
            is_repeat[is_repeat] = has_position & (early.compared_with(mark.furthest) <= 0)
        return is_repeat


def marks_in(snapshots: Sequence[Snapshot], partition: str) -> list[tuple[Snapshot, Mark]]:
    """In the order of the partition."""
    marks = [(snapshot, snapshot.marks[partition]) for snapshot in snapshots if partition in snapshot.marks]
    return sorted(marks, key=lambda pair: (pair[1].batch, pair[1].offset))


def marks_passed(marks: Sequence[tuple[Snapshot, Mark]], arrivals: np.ndarray) -> Indexes:
    return np.searchsorted([complex(mark.batch, mark.offset) for _, mark in marks], arrivals, side="right")


def _by_marks(snapshots: Sequence[Snapshot], partition: str, changes: Sent, arrivals: np.ndarray) -> Indexes:
    marks = marks_in(snapshots, partition)
    passed = marks_passed(marks, arrivals)
    early = np.flatnonzero(changes.sent <= max((mark.last_sent for _, mark in marks), default=-1))
    for count in range(int(passed[early].max(initial=0)), 0, -1):
        rows = early[passed[early] == count]
        passed[rows[changes.take(rows).repeats(marks[count - 1][1])]] -= 1
    return np.maximum.accumulate([0, *(snapshot.started for snapshot, _ in marks)])[passed]


def without_marks(snapshots: Sequence[Snapshot], topic: str, partition: str, changes: Sent) -> Indexes:
    """The epochs by those snapshots that have no mark in the partition."""
    by_log, starts = [], [0]
    for snapshot in (snapshot for snapshot in snapshots if partition not in snapshot.marks):
        if snapshot.continues_log and snapshot.started > snapshot.first_sent and topic in snapshot.topics:
            by_log.append(snapshot)
        else:
            starts.append(snapshot.started)
    epochs = np.sort(starts)[np.searchsorted(np.sort(starts[1:]), changes.sent, side="right")]
    for snapshot in by_log:
        epochs = np.maximum(epochs, snapshot.started * (changes.compared_with(snapshot.position[1:]) >= 0))
    return epochs


def _of_repairs(snapshots: Sequence[Snapshot], changes: Sent) -> Indexes:
    """Each is a copy of an earlier record, with the time of the repair, and needs the epoch of that record."""
    epochs = np.zeros(len(changes.sent), np.int64)
    changes = Sent(changes.sources, changes.members, changes.sent, np.full(len(epochs), -1))
    for snapshot in snapshots:
        is_after = changes.sent >= snapshot.first_sent
        if snapshot.continues_log:
            is_after |= changes.compared_with(snapshot.position[1:]) >= 0
        for mark in snapshot.marks.values():
            is_after &= ~changes.repeats(mark)
        epochs = np.maximum(epochs, snapshot.started * is_after)
    return epochs


def snapshot_epochs(changes: pa.Table, snapshots: Sequence[Snapshot]) -> Indexes:
    """0 for a change that came before them all."""
    epochs = np.zeros(len(changes), np.int64)
    if not snapshots:
        return epochs
    sent, arrivals = Sent.of(changes), arrivals_of(changes)
    for topic, partition, rows in partitions_of(changes):
        part = sent.take(rows)
        if topic == REPAIRS_TOPIC:
            epochs[rows] = _of_repairs(snapshots, part)
        else:
            marked = _by_marks(snapshots, partition, part, arrivals[rows])
            epochs[rows] = np.maximum(marked, without_marks(snapshots, topic, partition, part))
    return epochs


def lacks_marks(changes: pa.Table, snapshots: Sequence[Snapshot]) -> bool:
    """Whether a change is the first of its partition to come after a snapshot that has no row there."""
    sent, arrivals = Sent.of(changes), arrivals_of(changes)
    return any(
        (without_marks(snapshots, topic, partition, part) > _by_marks(snapshots, partition, part, arrivals[rows])).any()
        for topic, partition, rows in partitions_of(changes)
        if any(partition not in snapshot.marks for snapshot in snapshots) and (part := sent.take(rows))
    )


def awaits_streaming(snapshot: Snapshot) -> bool:
    """A snapshot of one row has none that is flagged as its last. But a connector streams only once it is done."""
    return snapshot.ended == snapshot.first_sent and snapshot.complete != snapshot.topics


def complete_by_streaming(snapshots: Sequence[Snapshot], changes: pa.Table) -> None:
    if not (waiting := list(filter(awaits_streaming, snapshots))):
        return
    streamed = changes.filter(has_op(changes, UPSERT, DELETE, TRUNCATE) & ~is_set(changes["_snapshot"]))
    topics, epochs = position_field(streamed, "topic"), snapshot_epochs(streamed, snapshots)
    for snapshot in waiting:
        later = topics.filter(epochs == snapshot.started)
        snapshot.complete = sorted({*snapshot.complete, *later.filter(is_among(later, snapshot.topics)).to_pylist()})
