"""Compares saved offsets with Kafka's: what is left to read, and what was lost."""

from __future__ import annotations

import math
from typing import Literal

from pydantic import BaseModel

from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.sources.kafka import Offsets, Ranges, TopicState


class TopicProgress(BaseModel):
    """`offsets` are the next to read. `id` is None until the topic first exists."""

    id: str | None = None
    offsets: Offsets = {}
    first_offsets: Offsets = {}
    first_batch: int = 0
    # For each partition, the latest record time before the newest batch, in milliseconds.
    order_times: dict[int, int] = {}
    order_floor: int = 0
    # For each partition, its leader's epoch when `offsets` were last found to be what was read.
    leader_epochs: dict[int, int] = {}
    # When all of it had last been read, in seconds; and whether an offset has had no record since.
    caught_up_at: int = 0
    has_holes: bool = False
    # How many keys were deleted by tombstones that expired unread.
    missed_deletes: int = 0


class Gap(BaseModel):
    """Records that can no longer be read."""

    kind: Literal["expired", "recreated", "truncated", "changed", "tombstones"]
    source: str
    partition: int | None = None
    first: int | None = None
    last: int | None = None
    keys: int = 0
    accepted_at: str | None = None
    accepted_by: str | None = None

    def __str__(self) -> str:
        offsets = f"offsets {self.first} to {self.last} of {self.source} partition {self.partition}"
        return {
            "expired": f"{offsets} expired before they were read",
            "truncated": f"{offsets} were read, but the broker has since lost them",
            "tombstones": f"the tombstones of {counted(self.keys, 'key')} in {self.source} expired before they were "
            "read, since the table was behind for longer than the topic's delete.retention.ms",
            "recreated": f"the topic {self.source} was deleted and created again",
            "changed": f"the file {self.source} was changed after it was read",
        }[self.kind]


def find_gaps(topic: str, saved: TopicProgress, state: TopicState, refilled_from: Offsets) -> list[Gap]:
    if saved.id not in (None, state.id):
        return [Gap(kind="recreated", source=topic)]
    gaps = []
    for partition, start in state.starts.items():
        offset, end = saved.offsets.get(partition, 0), refilled_from.get(partition, state.ends[partition])
        if offset < start:
            gaps.append(Gap(kind="expired", source=topic, partition=partition, first=offset, last=start - 1))
        elif offset > end:
            gaps.append(Gap(kind="truncated", source=topic, partition=partition, first=end, last=offset - 1))
    if saved.missed_deletes:
        gaps.append(Gap(kind="tombstones", source=topic, keys=saved.missed_deletes))
    return gaps


def unread(topic: str, saved: TopicProgress, state: TopicState) -> Ranges:
    """Start and end for each partition that has offsets left. An added partition starts at 0."""
    ranges = {(topic, number): (saved.offsets.get(number, 0), end) for number, end in state.ends.items()}
    return {lane: (start, end) for lane, (start, end) in ranges.items() if start < end}


def size(ranges: Ranges) -> int:
    """An upper bound on records: markers, aborted records and compaction leave offsets unused."""
    return sum(end - start for start, end in ranges.values())


def first_part(ranges: Ranges, limit: int) -> Ranges:
    """About `limit` offsets, the same share of each partition, so that they keep pace in time."""
    share = min(1.0, limit / size(ranges))
    return {lane: (start, min(end, start + math.ceil((end - start) * share))) for lane, (start, end) in ranges.items()}


def after(ranges: Ranges, part: Ranges) -> Ranges:
    """What is left of the ranges once a first part of them has been read."""
    rest = ((lane, part[lane][1] if lane in part else start, end) for lane, (start, end) in ranges.items())
    return {lane: (start, end) for lane, start, end in rest if start < end}
