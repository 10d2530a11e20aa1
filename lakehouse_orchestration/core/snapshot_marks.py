"""Places a table's snapshots among its changes. It reads them all, so that their batches make no difference."""

from __future__ import annotations

import contextlib
import graphlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core.columns import MARKER, has_op, position_field
from lakehouse_orchestration.core.comparison import Indexes, extreme, is_among, is_set
from lakehouse_orchestration.core.epochs import (
    EPOCH_COLUMNS,
    REPAIRS_TOPIC,
    Sent,
    marks_in,
    marks_passed,
    without_marks,
)
from lakehouse_orchestration.core.keys import groups_of
from lakehouse_orchestration.core.position import Mark, Snapshot, arrivals_of, partitions_of, with_new_snapshots

# Each call gives all of the table's changes, in pieces and in any order.
Changes = Callable[[], Iterable[pa.Table]]
RestartEpochs = Callable[[pa.Table], Indexes]


@dataclass
class _Limits:
    """Of some changes of one partition."""

    furthest: list[int] = field(default_factory=list)
    first_sent: int = 2**62
    last_sent: int = -1
    last_time: int = -1
    last_restart: int = -1

    @classmethod
    def of(cls, changes: Sent, restarts: Indexes) -> _Limits:
        furthest = extreme(changes.log_positions, is_highest=True)[0].as_py() or []
        return cls(furthest, *map(int, (changes.sent.min(), changes.sent.max(), changes.times.max(), restarts.max())))

    def __or__(self, other: _Limits) -> _Limits:
        return _Limits(
            max(self.furthest, other.furthest),
            min(self.first_sent, other.first_sent),
            max(self.last_sent, other.last_sent),
            max(self.last_time, other.last_time),
            max(self.last_restart, other.last_restart),
        )


def sent_by_connector(changes: pa.Table) -> pa.Table:
    """A tombstone has only the time of its Kafka record, and a repair is a copy."""
    changes = changes.select(EPOCH_COLUMNS)
    is_other = has_op(changes, MARKER) | is_among(position_field(changes, "topic"), [REPAIRS_TOPIC])
    is_other |= ~is_set(changes["_emitted"])
    return changes.filter(~is_other) if is_other.any() else changes


def placed_snapshots(known: list[Snapshot], changes: Changes, restart_epochs: RestartEpochs) -> list[Snapshot]:
    """With their epochs, and a mark in each partition that has come past them."""

    def read() -> Iterable[pa.Table]:
        return map(sent_by_connector, changes())

    snapshots = [snapshot.model_copy(deep=True) for snapshot in known]
    if any(snapshot.sent is None for snapshot in snapshots):
        snapshots = [snapshot.model_copy(update={"sent": snapshot.first_sent}) for snapshot in snapshots]
        for part in read():
            snapshots = with_new_snapshots(snapshots, part) or snapshots
    for snapshot in snapshots:
        snapshot.marks = {partition: mark for partition, mark in snapshot.marks.items() if mark.is_row}
        snapshot.started, snapshot.continues_log, snapshot.is_placed = snapshot.first_sent, True, True
    partitions = _set_limits(snapshots, read, restart_epochs, of_rows=True)
    _raise_later_epochs(snapshots, partitions)
    if any(partitions - snapshot.marks.keys() for snapshot in snapshots) and _mark_other_partitions(snapshots, read):
        _set_limits(snapshots, read, restart_epochs, of_rows=False)
    return sorted(snapshots, key=lambda snapshot: snapshot.started)


def _set_limits(snapshots: Sequence[Snapshot], read: Changes, restarts: RestartEpochs, *, of_rows: bool) -> set[str]:
    """Of the marks that are rows, or of the others. Returns the partitions that have changes."""
    # By partition, and by how many of its marks the changes have passed.
    stretches, first_rows, partitions = defaultdict[tuple[str, int], _Limits](_Limits), {}, set()
    for part in read():
        sent, arrivals, epochs = Sent.of(part), arrivals_of(part), restarts(part)
        for _, partition, rows in partitions_of(part):
            partitions.add(partition)
            marks = marks_in(snapshots, partition)
            passed = marks_passed(marks, arrivals[rows])
            for group in groups_of([pa.array(passed)]):
                count, members = int(passed[group[0]]), rows[group]
                if count < len(marks):
                    stretches[partition, count] |= _Limits.of(sent.take(members), epochs[members])
                first = members[arrivals[members].argmin()]
                if count and arrivals[first] == complex(marks[count - 1][1].batch, marks[count - 1][1].offset):
                    first_rows[partition, count - 1] = _Limits.of(sent.take(np.array([first])), epochs[[first]])
    for partition in partitions:
        before = _Limits()
        for number, (snapshot, mark) in enumerate(marks_in(snapshots, partition)):
            before |= stretches[partition, number]
            if mark.is_row == of_rows:
                mark.furthest, mark.last_sent, mark.last_time = before.furthest, before.last_sent, before.last_time
            if of_rows:
                _follow(snapshot, partition, before, first_rows.get((partition, number)), is_first=not number)
    return partitions


def _follow(snapshot: Snapshot, partition: str, before: _Limits, row: _Limits | None, *, is_first: bool) -> None:
    """Puts the snapshot after the changes `before` its first `row` in a partition."""
    mark = snapshot.marks[partition]
    if row and before | row == before | _Limits(first_sent=row.first_sent, last_restart=row.last_restart):
        # The log and both clocks have gone back, so they cannot tell a change that is sent again from a new one.
        mark.furthest, mark.last_sent, mark.last_time = [], -1, -1
        if is_first and snapshot.first_sent <= before.first_sent:
            # It is older than all else by every sign: the table's first snapshot, which came late.
            mark.batch = mark.offset = 0
            return
    snapshot.started = max(snapshot.started, before.last_sent + 1, before.last_restart + 1)
    snapshot.continues_log &= snapshot.position[1:] >= before.furthest


def _raise_later_epochs(snapshots: Sequence[Snapshot], partitions: Iterable[str]) -> None:
    """An epoch that was raised by one partition must stay below the next in every other."""
    by_position = {tuple(snapshot.position): snapshot for snapshot in snapshots}
    earlier = defaultdict[tuple[int, ...], set[tuple[int, ...]]](set)
    for partition in partitions:
        for (first, _), (second, _) in itertools.pairwise(marks_in(snapshots, partition)):
            earlier[tuple(second.position)].add(tuple(first.position))
    # Partitions disagree only where several connectors write to one topic, and no order is the right one.
    with contextlib.suppress(graphlib.CycleError):
        for position in list(graphlib.TopologicalSorter(earlier).static_order()):
            floors = [by_position[before].started + 1 for before in earlier[position]]
            by_position[position].started = max([by_position[position].started, *floors])


def _mark_other_partitions(snapshots: Sequence[Snapshot], read: Changes) -> bool:
    """Each at the first change that the log or the clock puts after a snapshot."""
    firsts = dict[tuple[str, int], tuple[int, int]]()
    for part in read():
        sent, arrivals = Sent.of(part), arrivals_of(part)
        for topic, partition, rows in partitions_of(part):
            epochs = without_marks(snapshots, topic, partition, sent.take(rows))
            for group in (group for group in groups_of([pa.array(epochs)]) if epochs[group[0]]):
                first, key = arrivals[rows[group]].min(), (partition, int(epochs[group[0]]))
                firsts[key] = min(firsts.get(key, (2**62, 0)), (int(first.real), int(first.imag)))
    for (partition, epoch), (batch, offset) in firsts.items():
        for snapshot in (snapshot for snapshot in snapshots if snapshot.started == epoch):
            snapshot.marks.setdefault(partition, Mark(batch=batch, offset=offset, is_row=False))
    return bool(firsts)
