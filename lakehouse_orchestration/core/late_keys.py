"""Which keys of a batch cannot be folded from their stored rows, and need their whole past from the journal."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.columns import DELETES, has_op, old_keys
from lakehouse_orchestration.core.comparison import Indexes, is_set, ranks
from lakehouse_orchestration.core.fold import lends_values
from lakehouse_orchestration.core.keys import Keys, distinct, index_in


def late_keys(changes: pa.Table, stored: pa.Table, earlier: pa.Table, truncates: pa.Table, table: Table) -> pa.Table:
    """Those whose `stored` version does not sum up all that lies before their first new change.

    `earlier` are the keys' deletes and held changes from before the batch.
    """
    keys, is_incomplete = changes.select(table.key), is_set(changes["_missing"])
    if not (len(stored) or len(earlier) or len(truncates)):
        return keys.slice(0, 0)
    parts = [
        changes,
        stored,
        earlier.filter(has_op(earlier, *DELETES)),
        earlier.filter(lends_values(earlier)),
        truncates,
    ]
    ranked = ranks(pa.concat_arrays([whole(part["_position"]) for part in parts]))
    new, kept, deleted, held, truncated = np.split(ranked, np.cumsum([len(part) for part in parts[:-1]]))

    def newest(part: pa.Table, own: Indexes) -> Indexes:
        """For each change, the highest rank of its key in `part`; else -1."""
        found = np.full(len(keys) + 1, -1)
        np.maximum.at(found, index_in(part, keys), own)
        return found[index_in(keys, keys)]

    last_stored = np.maximum(newest(stored, kept), newest(parts[2], deleted))
    last_held, last_truncate = newest(parts[3], held), truncated.max(initial=-1)
    # A transformed row cannot lend its values.
    needs_past = is_incomplete & (table.has_transform | (last_held > last_stored))
    is_late = (
        (new <= last_stored) | needs_past | (new <= last_truncate) | ((last_held >= 0) & (last_held <= last_truncate))
    )
    return distinct(keys.filter(is_late))


def linked_keys(start: pa.Table, moves: pa.Table, table: Table) -> pa.Table:
    """Every key that a chain of `moves` links to one of `start`."""
    ends = moves.select(table.key), old_keys(moves, table)
    reached, count = start.select(table.key), None
    while True:
        keys = Keys(reached)
        is_touched = keys.holds(ends[0]) | keys.holds(ends[1])
        reached = distinct(pa.concat_tables([end.filter(is_touched) for end in ends]))
        if count == (count := len(reached)):
            return reached
