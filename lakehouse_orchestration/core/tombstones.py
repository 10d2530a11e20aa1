"""Tombstones with no delete before them, as a compacted topic has them.

A connector follows each delete with a tombstone, which then only marks it. Compaction keeps a key's last record alone.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import columns
from lakehouse_orchestration.core.arrow_types import columns_of, shaped
from lakehouse_orchestration.core.columns import DELETE, DELETES, MARKER, has_op, position_field
from lakehouse_orchestration.core.comparison import Indexes, Mask, mask, ranks
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.core.position import highest_so_far, in_order, with_position_field


def is_tombstone(changes: pa.Table) -> Mask:
    return has_op(changes, MARKER) & mask(changes["_has_key"])


def _in_kafka_order(changes: pa.Table, table: Table) -> tuple[pa.Table, Mask, Mask]:
    """The changes by key and arrival, which of them start a key, and which are tombstones that follow no delete."""
    order, starts = in_order(changes, table, *(position_field(changes, name) for name in ("time", "batch", "offset")))
    changes = changes.take(order)
    return changes, starts, is_tombstone(changes) & (starts | ~np.roll(has_op(changes, DELETE), 1))


def keys_with_lone_tombstones(entries: pa.Table, table: Table) -> pa.Table:
    """`entries` must have the keys' deletes and tombstones. Their upserts make no difference."""
    wanted = entries.filter(is_tombstone(entries) | has_op(entries, DELETE))
    ordered, _, is_lone = _in_kafka_order(wanted, table)
    return ordered.select(table.identity).filter(is_lone)


def with_their_deletes(changes: pa.Table, entries: pa.Table, table: Table) -> pa.Table:
    """Add a delete for each lone tombstone in `entries`, just after the furthest earlier change to its key."""
    if not is_tombstone(entries).any() or not len(lone := keys_with_lone_tombstones(entries, table)):
        return changes
    own = Keys(lone).pick(pa.concat_tables([changes, entries.filter(is_tombstone(entries))]))
    own, starts, is_lone = _in_kafka_order(own, table)
    keys, is_marker = np.cumsum(starts), is_tombstone(own)
    # A delete that has no tombstone right after it may be what a lone one belongs to.
    is_unmarked = has_op(own, DELETE) & ~np.roll(is_marker & ~starts, -1)
    furthest: Indexes = highest_so_far(np.where(is_marker, 0, ranks(own["_position"]) + 1), starts)
    is_lone &= ~np.isin(keys, keys[is_unmarked]) & ~(is_marker | has_op(own, *DELETES))[furthest]
    deletes, deleted = own.filter(is_lone), own.take(furthest[is_lone])
    for name in ("epoch", "source"):
        deletes = with_position_field(deletes, name, position_field(deleted, name))
    given = columns_of(deletes, [*table.identity, "_position", "_time"]) | {"_op": DELETE}
    return pa.concat_tables([changes, shaped(columns.change_columns(table), given, len(deletes))])
