"""Fills in the columns that a change leaves as they were: TOAST placeholders and partial updates."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import toast
from lakehouse_orchestration.core.arrow_types import whole, with_columns
from lakehouse_orchestration.core.columns import DELETES, has_op, old_keys
from lakehouse_orchestration.core.comparison import Mask, is_among, is_set, numbers, taken, where
from lakehouse_orchestration.core.position import in_order, latest_so_far


def inheritable(table: Table) -> list[str]:
    return [
        name
        for name, column in table.columns.items()
        if name not in table.identity and (table.has_partial_updates or toast.can_be_placeholder(column.data_type))
    ]


def unreadable(name: str) -> str:
    """In a held change's `_missing`: the column did change, but to a value that does not fit."""
    return f"!{name}"


def is_move(changes: pa.Table) -> Mask:
    """A change of key that leaves some values as they were under the old key."""
    return is_set(changes["_old_key"]) & is_set(changes["_missing"])


def lacks(changes: pa.Table, *names: str) -> Mask:
    """Whether a change is missing any of the columns."""
    missing, found = whole(changes["_missing"]), np.zeros(len(changes), bool)
    if missing.null_count < len(missing):
        found[numbers(pc.list_parent_indices(missing))[is_among(missing.flatten(), names)]] = True
    return found


def _listed(names: list[str], holds: list[Mask], like: pa.ChunkedArray) -> pa.Array:
    """For each row, the names whose mask holds; NULL where none does."""
    matrix = np.array(holds, bool).reshape(len(names), len(like)).T
    counts = matrix.sum(axis=1)
    offsets = pa.array(np.concatenate([[0], np.cumsum(counts)]), pa.int32())
    values = pa.array(names, pa.string()).take(np.nonzero(matrix)[1])
    return pa.ListArray.from_arrays(offsets, values, type=like.type, mask=pa.array(counts == 0))


def inherit(changes: pa.Table, table: Table) -> pa.Table:
    """Each missing value becomes the key's last known one. A delete forgets them, and so does a change of key."""
    if changes["_missing"].null_count == len(changes):
        return changes
    order, starts = in_order(changes, table)
    changes = changes.take(order)
    names, filled, unknown = inheritable(table), {}, []
    is_delete, has_moved, is_incomplete = (
        has_op(changes, *DELETES),
        is_set(changes["_old_key"]),
        is_set(changes["_missing"]),
    )
    for name in names:
        donors = latest_so_far(~lacks(changes, name) | has_moved, starts)
        filled[name] = taken(changes[name], donors)
        unknown.append(is_incomplete & ((donors < 0) | (is_delete | lacks(changes, name, unreadable(name)))[donors]))
    return with_columns(changes, filled | {"_missing": _listed(names, unknown, changes["_missing"])})


def follow_moves(changes: pa.Table, table: Table) -> pa.Table:
    """Give a row whose key changed the values that its old key had. Each round follows one link of a chain."""
    moved, names = is_move(changes), inheritable(table)
    others, moves = changes.filter(~moved), changes.filter(moved)
    unknown = len(whole(moves["_missing"]).flatten())
    while unknown:
        donors = inherit(pa.concat_tables([others, moves]), table)
        donors = donors.filter(~has_op(donors, *DELETES))
        # Each move looks for the newest change of its old key that lies before it.
        asking = with_columns(old_keys(moves, table), {"_position": moves["_position"]})
        order, starts = in_order(pa.concat_tables([asking, donors.select(asking.column_names)]), table)
        latest = latest_so_far(order >= len(moves), starts)
        chosen = np.zeros(len(order), np.int64)
        chosen[order] = np.where(latest < 0, -1, order[latest] - len(moves))
        has_donor, found = chosen[: len(moves)] >= 0, taken(donors, chosen[: len(moves)])
        filled = {name: where(lacks(moves, name), found[name], moves[name]) for name in names}
        still = _listed(names, [lacks(moves, name) & lacks(found, name) for name in names], moves["_missing"])
        # An empty list, so that the fold knows that the rules have not yet seen the filled row.
        still = still.fill_null(pa.scalar([], still.type))
        moves = with_columns(moves, filled | {"_missing": where(has_donor, still, moves["_missing"])})
        before, unknown = unknown, len(whole(moves["_missing"]).flatten())
        if unknown == before:
            break
    return pa.concat_tables([others, moves])
