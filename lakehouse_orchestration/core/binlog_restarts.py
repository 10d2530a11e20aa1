"""Finds where a MySQL binlog began again with no new snapshot: a failover, `RESET BINARY LOGS` or a new base name.

Within a partition, a position goes back either because changes are sent again, or because the log is a new one. It is
new if the change comes from a server that has sent none so far, or is later than all before it. From that record on,
the partition's changes are in an epoch of their own; and so are those of other partitions from its time on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.comparison import Indexes, is_set, numbers
from lakehouse_orchestration.core.epochs import Sent
from lakehouse_orchestration.core.position import arrivals_of, in_snapshot, partitions_of

# Past this, a topic has the changes of several servers, whose positions were never comparable.
MAX_RESTARTS = 100


class Furthest(BaseModel):
    """Of one partition: the highest place in the present log, the latest time, and when the log before it ended."""

    place: int = 0
    time: int = 0
    old_log_ended: int = 0
    restarted: int = 0
    # The first place that was seen of the present log.
    first_place: int = 0
    # The `server_id`s that changes have come from.
    servers: list[int] = []
    # The epoch of its last snapshot or restart is below this.
    next_epoch: int = 0


class Restart(BaseModel):
    """The record with which a new log begins in a partition."""

    batch: int
    offset: int
    epoch: int
    # A later record within these places, and no later than this time, is one of the old log that was sent again.
    old_places: tuple[int, int]
    old_log_ended: int


Restarts = dict[str, list[Restart]]


def note_restarts(times: list[int], restarts: Restarts, lanes: dict[str, Furthest], changes: pa.Table) -> None:
    """For changes that are met for the first time, in the order of their batches. It moves the first three on."""
    if changes["_binlog"].null_count == len(changes):
        return
    logged = changes.select(["_binlog", "_time", "_emitted", "_position", "_snapshot"])
    logged = logged.filter(is_set(changes["_binlog"]))
    arrivals, sent = arrivals_of(logged), numbers(logged["_emitted"])
    places, servers = map(numbers, whole(logged["_binlog"]).flatten())
    # A snapshot has an epoch already, and its rows' times are not those of any change.
    source_times = np.where(in_snapshot(logged), -1, numbers(logged["_time"]))
    for _, partition, rows in partitions_of(logged):
        rows = rows[np.argsort(arrivals[rows], kind="stable")]
        lane = lanes.setdefault(partition, Furthest(first_place=int(places[rows[0]])))
        goes_on = (np.diff(places[rows], prepend=lane.place) >= 0).all() and np.isin(servers[rows], lane.servers).all()
        if goes_on and source_times[rows].min() >= lane.restarted:
            lane.place, lane.time = int(places[rows[-1]]), max(lane.time, int(source_times[rows].max()))
            continue
        fields = (values[rows].tolist() for values in (arrivals, places, servers, source_times, sent))
        for arrival, place, server, time, sent_at in zip(*fields, strict=True):
            if time < 0:
                lane.place, lane.first_place = place, min(lane.first_place, place)
                lane.next_epoch = max(lane.next_epoch, sent_at + 1)
                continue
            is_new_server = bool(lane.servers) and server not in lane.servers
            if server not in lane.servers:
                lane.servers = [*lane.servers, server][-MAX_RESTARTS:]
            is_boundary = False
            if place < lane.place and (is_new_server or time > lane.time):
                is_boundary = time > lane.time
                _keep(restarts.setdefault(partition, []), _begin_log(lane, arrival, place, time))
            elif time > lane.old_log_ended:
                lane.place, lane.time = max(lane.place, place), max(lane.time, time)
                # Its transaction began before the one by which the restart was found.
                is_boundary, lane.restarted = time < lane.restarted, min(lane.restarted, time)
            if is_boundary and time not in times and len(times) < MAX_RESTARTS:
                times[:] = sorted([*times, time])


def _begin_log(lane: Furthest, arrival: complex, place: int, time: int) -> Restart:
    # If the new log begins within the old one's places and times, nothing tells the two apart but the offsets.
    is_apart = time > lane.time or place < lane.first_place
    restart = Restart(
        batch=int(arrival.real),
        offset=int(arrival.imag),
        epoch=max(time, lane.time + 1, lane.next_epoch),
        old_places=(lane.first_place, lane.place),
        old_log_ended=lane.time if is_apart else -1,
    )
    lane.place, lane.first_place, lane.next_epoch = place, place, restart.epoch + 1
    lane.old_log_ended, lane.restarted, lane.time = lane.time, max(time, lane.time + 1), max(time, lane.time)
    return restart


def _keep(known: list[Restart], restart: Restart) -> None:
    """A rebuild finds those again that it has kept."""
    if len(known) < MAX_RESTARTS and all((old.batch, old.offset) != (restart.batch, restart.offset) for old in known):
        known.append(restart)
        known.sort(key=lambda kept: (kept.batch, kept.offset))


def restart_epochs(changes: pa.Table, times: Sequence[int], restarts: Mapping[str, Sequence[Restart]]) -> Indexes:
    """0 for a change in the first log. `times` rise."""
    if not (times or restarts):
        return np.zeros(len(changes), np.int64)
    sent, arrivals = Sent.of(changes), arrivals_of(changes)
    epochs = np.array([0, *times])[np.searchsorted(np.array(times, np.int64), sent.times, side="right")]
    for _, partition, rows in partitions_of(changes):
        # From the newest, since a change that is sent again may be from several logs ago.
        is_open = np.ones(len(rows), bool)
        for restart in reversed(restarts.get(partition, ())):
            is_after = is_open & (arrivals[rows] >= complex(restart.batch, restart.offset))
            early = np.flatnonzero(is_after & (sent.times[rows] <= restart.old_log_ended))
            first, last = (divmod(place, 2**40) for place in restart.old_places)
            old = sent.take(rows[early])
            is_after[early] = (old.compared_with(first) < 0) | (old.compared_with(last) > 0)
            epochs[rows[is_after]] = np.maximum(epochs[rows[is_after]], restart.epoch)
            is_open &= ~is_after
    return epochs
