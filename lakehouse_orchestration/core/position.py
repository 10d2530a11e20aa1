"""A change's position, which orders it among its key's changes whenever it arrives.

A log position cannot place a full snapshot: a transaction that was open during it has a lower one, and a restored
database starts again. But a connector sends nothing else while it takes one. So each change belongs to the epoch
of the newest snapshot that was sent before it, and log positions are compared only within that epoch: see `epochs`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import TEMPORAL
from lakehouse_orchestration.core import columns
from lakehouse_orchestration.core.arrow_types import columns_of, shaped, whole, with_columns
from lakehouse_orchestration.core.columns import DELETE, ERASED, STUB_SIZE, UPSERT, has_op, position_field
from lakehouse_orchestration.core.comparison import (
    Indexes,
    Mask,
    differs_from_previous,
    is_among,
    numbers,
    ranks,
    sorting_order,
    where,
)
from lakehouse_orchestration.core.convert.times import UTC_TIME
from lakehouse_orchestration.core.keys import codes, groups_of

# Past this, the "snapshots" are single rows with a position each, and are ordered by it.
MAX_SNAPSHOTS = 1000
Arrivals = npt.NDArray[np.complex128]


class Mark(BaseModel):
    """The record with which a snapshot's epoch begins in one partition."""

    batch: int
    offset: int
    # False in a partition that has none of the snapshot's rows.
    is_row: bool = True
    # The limits of the changes before it. A later record that is within all three is one of those, sent again.
    furthest: list[int] = []
    last_sent: int = -1
    last_time: int = -1


class Snapshot(BaseModel):
    """Its rows share `position`. Times are in microseconds."""

    position: list[int]
    # Its epoch: when it was sent, or just after all that came before it if a clock has gone back.
    started: int
    topics: list[str] = []
    # When its first row was sent; None in a note that has no marks yet. And when its last row so far was.
    sent: int | None = None
    ended: int = 0
    complete: list[str] = []
    swept: list[str] = []
    # By `topic[partition]`.
    marks: dict[str, Mark] = {}
    # Whether its position is past all that came before it, as it is unless the database was restored or replaced.
    continues_log: bool = False
    # False while `started` and the marks have yet to be worked out from the journal: see `snapshot_marks`.
    is_placed: bool = False

    @property
    def first_sent(self) -> int:
        return self.started if self.sent is None else self.sent


def positions(table: Table, count: int, **fields: Any) -> pa.Array:
    return whole(shaped(dict(columns.position_type(table).children), {"epoch": 0} | fields, count).to_struct_array())


def with_position_field(changes: pa.Table, name: str, values: Any) -> pa.Table:
    old = whole(changes["_position"])
    fields = [values if field.name == name else own for field, own in zip(old.type, old.flatten(), strict=True)]
    return with_columns(changes, {"_position": pa.StructArray.from_arrays(fields, fields=list(old.type))})


def just_after(sources: Any, is_moved: Mask) -> pa.Array:
    """Log positions, of which some are moved to between themselves and the next that a source can give."""
    own = whole(sources)
    moved = pa.array([each and [*each, 0] for each in own.filter(is_moved).to_pylist()], own.type)
    return pa.concat_arrays([own, moved]).take(
        np.where(is_moved, len(own) + np.cumsum(is_moved) - 1, np.arange(len(own)))
    )


def placed(decoded: pa.Table, records: pa.Table, table: Table, declaration: str) -> pa.Table:
    """Decoded records, with where and when each belongs. Of an erased record only its place is left."""
    # A file's records have no `order_time`: they are ordered by path and line.
    arrival = pc.coalesce(records["order_time"], records["timestamp"])
    source, time = decoded["_source"], pc.coalesce(decoded["_time"], arrival)
    given = columns_of(decoded.drop_columns("_source"))
    if table.source.format == "canal":
        parts = [records["order_time"], records["partition"], records["offset"], decoded["_part"]]
        matrix = np.stack(list(map(numbers, parts)), axis=1)
        source = pa.ListArray.from_arrays(np.arange(0, matrix.size + 1, len(parts), dtype=np.int32), matrix.ravel())
    if table.order_by:
        source = columns.numbered([decoded[name] for name in table.order_by])
        if table.columns[table.order_by[0]].type in TEMPORAL:
            time = decoded[table.order_by[0]].cast(pa.timestamp("us")).cast(UTC_TIME)
        is_upsert = has_op(decoded, UPSERT)
        given |= {name: where(is_upsert, decoded[name]) for name in table.order_by if name not in table.identity}
    given |= {"_time": time, "_emitted": pc.coalesce(decoded["_emitted"], arrival.cast(pa.int64()))}
    is_whole = numbers(records["size"]) != STUB_SIZE
    if not is_whole.all():
        given, source = {name: where(is_whole, values) for name, values in given.items()}, where(is_whole, source)
        given["_op"] = pc.if_else(is_whole, given["_op"], ERASED)
        given |= {name: given[name].fill_null(False) for name in ("_has_key", "_vacates", "_is_placed")}
    record = columns_of(records, columns.RECORD_ID)
    position = positions(table, len(records), source=source, time=records["order_time"], **record)
    return pa.table(given | {"_position": position, "_declaration": pa.repeat(declaration, len(records))})


def in_order(changes: pa.Table, table: Table, *by: Any) -> tuple[Indexes, Mask]:
    """The order of the changes by key and then by position, or `by`; and which of them then start a key."""
    keys = codes([changes[name] for name in table.identity])
    order = np.argsort(keys, kind="stable")
    starts = np.ones(len(keys), bool)
    starts[1:] = keys[order[1:]] != keys[order[:-1]]
    # Only the keys with several changes need their positions compared.
    shares_key = ~(starts & np.roll(starts, -1))
    if shares_key.any():
        several = order[shares_key]
        values = [each.take(several) for each in by or [changes["_position"]]]
        order[shares_key] = several[sorting_order([pa.array(keys[several]), *values])]
    return order, starts


def latest_so_far(is_chosen: Mask, starts: Mask) -> Indexes:
    """For each of the ordered changes, the last chosen one of its key up to and including itself; else -1."""
    own = np.arange(len(starts))
    latest = np.maximum.accumulate(np.where(is_chosen, own, -1))
    return np.where(latest >= np.maximum.accumulate(np.where(starts, own, 0)), latest, -1)


def highest_so_far(ranks: Indexes, starts: Mask) -> Indexes:
    """For each of the ordered changes, the one of its key with the highest rank up to and including itself."""
    lifted = ranks + np.cumsum(starts) * (ranks.max(initial=0) + 2)
    return latest_so_far(lifted == np.maximum.accumulate(lifted), starts)


def in_snapshot(changes: pa.Table) -> Mask:
    return is_among(changes["_snapshot"], [columns.SNAPSHOT_ROW, columns.SNAPSHOT_END])


def partitions_of(changes: pa.Table) -> Iterator[tuple[str, str, Indexes]]:
    """For each partition: its topic, its name as `topic[partition]`, and which of the changes it has."""
    topics, partitions = position_field(changes, "topic"), position_field(changes, "partition")
    for rows in groups_of([topics, partitions]):
        yield (topic := topics[rows[0]].as_py()), f"{topic}[{partitions[rows[0]]}]", rows


def arrivals_of(changes: pa.Table) -> Arrivals:
    """The order within a partition. NumPy orders complex numbers as pairs: here the batch, and then the offset."""
    return numbers(position_field(changes, "batch")) + 1j * numbers(position_field(changes, "offset"))


def sent_times(changes: pa.Table, table: Table) -> Indexes:
    """When each was sent, but no later than any change to its key that follows it in its partition."""
    fields = [position_field(changes, name) for name in ("topic", "partition", "batch", "offset")]
    order, starts = in_order(changes, table, *fields)
    starts |= differs_from_previous([values.take(order) for values in fields[:2]])
    backwards, sent = order[::-1], numbers(changes["_emitted"]).copy()
    earliest = highest_so_far(ranks(pa.array(-sent[backwards])), np.roll(starts, -1)[::-1])
    sent[backwards] = sent[backwards[earliest]]
    return sent


def with_new_snapshots(known: list[Snapshot] | None, changes: pa.Table) -> list[Snapshot] | None:
    """None once there are too many. The result is the same for any order in which it is given changes."""
    if known is None:
        return None
    rows = changes.select(["_position", "_emitted", "_snapshot"]).filter(in_snapshot(changes))
    merged = {tuple(snapshot.position): snapshot.model_copy(deep=True) for snapshot in known}
    if len(groups := groups_of([position_field(rows, "source")])) > MAX_SNAPSHOTS:
        return None
    for snapshot_rows in map(rows.take, groups) if len(groups) != 1 else [rows]:
        source, sent = position_field(snapshot_rows, "source")[0].as_py(), int(numbers(snapshot_rows["_emitted"]).min())
        _take_in(merged.setdefault(tuple(source), Snapshot(position=source, started=sent, sent=sent)), snapshot_rows)
    return None if len(merged) > MAX_SNAPSHOTS else sorted(merged.values(), key=lambda snapshot: snapshot.started)


def _take_in(snapshot: Snapshot, rows: pa.Table) -> None:
    sent, is_end = numbers(rows["_emitted"]), is_among(rows["_snapshot"], [columns.SNAPSHOT_END])
    arrivals, snapshot.ended = arrivals_of(rows), max(snapshot.ended, int(sent.max()))
    if snapshot.sent is not None and sent.min() < snapshot.sent:
        snapshot.sent, snapshot.is_placed = int(sent.min()), False
    for topic, partition, members in partitions_of(rows):
        snapshot.topics = sorted({*snapshot.topics, topic})
        if is_end[members].any():
            snapshot.complete = sorted({*snapshot.complete, topic})
        first, mark = arrivals[members].min(), snapshot.marks.get(partition)
        if not (mark and mark.is_row and (mark.batch, mark.offset) <= (first.real, first.imag)):
            snapshot.marks[partition], snapshot.is_placed = Mark(batch=int(first.real), offset=int(first.imag)), False


def starts_of(snapshots: Sequence[Snapshot] | None) -> list[int]:
    """When the first row of each was sent."""
    return [snapshot.first_sent for snapshot in snapshots or ()]


def is_in_kafka_order(changes: pa.Table, table: Table) -> Mask:
    """The upserts and deletes that have no position in their source."""
    if table.order_by:
        return np.zeros(len(changes), bool)
    has_none: Mask = numbers(pc.list_value_length(position_field(changes, "source"))) == 0
    return has_none & has_op(changes, UPSERT, DELETE) & is_among(changes["_snapshot"], [None])
