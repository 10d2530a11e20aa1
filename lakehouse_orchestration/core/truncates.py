"""Changes with no key or no position of their own: truncates, sweeps, and rows of an incremental snapshot."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import columns
from lakehouse_orchestration.core.arrow_types import columns_of, shaped, whole
from lakehouse_orchestration.core.columns import DELETE, TRUNCATE, position_field
from lakehouse_orchestration.core.comparison import is_among, is_set, numbers, ranks
from lakehouse_orchestration.core.convert.times import UTC_TIME
from lakehouse_orchestration.core.position import (
    Snapshot,
    highest_so_far,
    in_order,
    just_after,
    positions,
    sent_times,
    with_position_field,
)

_AFTER_SNAPSHOT_ROWS = [0, 2**63 - 1]


def sweeps(table: Table, snapshots: Sequence[Snapshot] | None) -> pa.Table:
    """Each accepted sweep, as a truncate that spares its snapshot's rows."""
    swept = [(snapshot.started, topic) for snapshot in snapshots or () for topic in snapshot.swept]
    if not swept:
        return shaped(columns.change_columns(table), {}, 0)
    started, topics = (pa.array(values) for values in zip(*swept, strict=True))
    place = {"source": _AFTER_SNAPSHOT_ROWS, "topic": topics, "partition": 0, "offset": 0, "batch": 0}
    position = positions(table, len(swept), epoch=started, time=started.cast(UTC_TIME), **place)
    given = {"_position": position, "_time": started, "_op": TRUNCATE, "_snapshot": columns.SNAPSHOT_END}
    return shaped(columns.change_columns(table), given, len(swept))


def with_truncates(changes: pa.Table, truncates: pa.Table, table: Table) -> pa.Table:
    """Add a delete for each change that a truncate or a sweep finds to be its key's newest."""
    ranked = ranks(pa.concat_arrays([whole(changes["_position"]), whole(truncates["_position"])]))
    order, starts = in_order(changes, table)
    own, cuts = ranked[order], ranked[len(changes) :]
    following = np.where(np.roll(starts, -1), len(ranked), np.roll(own, -1))
    topics, epochs = position_field(changes, "topic").take(order), numbers(position_field(changes, "epoch"))[order]
    ended_by, is_sweep = np.full(len(changes), -1), is_set(truncates["_snapshot"])
    for index in np.argsort(cuts)[::-1]:
        position = truncates["_position"][index].as_py()
        reaches = (own < cuts[index]) & (cuts[index] < following)
        # A truncate or a snapshot speaks only for its own topic.
        if len(table.source.topic) > 1:
            reaches &= is_among(topics, [position["topic"]])
        ended_by[reaches & ~(is_sweep[index] & (epochs == position["epoch"]))] = index
    keys, causes = changes.take(order[ended_by >= 0]), truncates.take(ended_by[ended_by >= 0])
    given = columns_of(keys, table.identity) | columns_of(causes, ["_position", "_time", "_snapshot"])
    return pa.concat_tables([changes, shaped(columns.change_columns(table), given | {"_op": DELETE}, len(keys))])


def with_borrowed_positions(changes: pa.Table, table: Table) -> pa.Table:
    """A snapshot row with no log position takes that of the furthest change to its key that was sent before it."""
    if not is_among(changes["_snapshot"], [columns.UNPOSITIONED]).any():
        return changes
    sent = pa.array(sent_times(changes, table))
    order, starts = in_order(changes, table, sent, *(position_field(changes, n) for n in ("time", "batch", "offset")))
    changes = changes.take(order)
    furthest, epochs = highest_so_far(ranks(changes["_position"]), starts), numbers(position_field(changes, "epoch"))
    borrowers = np.flatnonzero(is_among(changes["_snapshot"], [columns.UNPOSITIONED]) & (epochs[furthest] == epochs))
    sources = position_field(changes, "source")
    borrowed = sources.take(furthest[borrowers])
    # In the other formats, later changes may have no position either, and must win by Kafka's order.
    borrowed = just_after(borrowed, np.full(len(borrowed), table.source.format == "debezium"))
    chosen = np.arange(len(changes))
    chosen[borrowers] = len(changes) + np.arange(len(borrowers))
    return with_position_field(changes, "source", pa.concat_arrays([sources, borrowed]).take(chosen))
