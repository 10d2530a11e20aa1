"""From changes to the versions that their keys go through, and from these to silver's rows and history's intervals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import columns, inherit, tombstones, truncates
from lakehouse_orchestration.core.arrow_types import columns_of, shaped, whole, with_columns
from lakehouse_orchestration.core.columns import DELETE, DELETES, DROPPED, HELD, UPSERT, has_op
from lakehouse_orchestration.core.comparison import (
    Mask,
    differs_from_previous,
    is_set,
    mask,
    ranks,
    same_rows,
    taken,
    where,
)
from lakehouse_orchestration.core.keys import index_in
from lakehouse_orchestration.core.position import highest_so_far, in_order, latest_so_far

# The `_op` of a version that breaks a constraint only once its missing values are filled in. It is never stored.
HELD_AFTER_FILL = "held after fill"
# The same for a rule that drops it.
DROPPED_AFTER_FILL = "dropped after fill"


@dataclass(frozen=True)
class RowLogic:
    """What the table file does to rows. `transform` changes the upserts among some changes."""

    transform: Callable[[pa.Table], pa.Table]
    breaks_constraints: Callable[[pa.Table], Mask]
    is_dropped: Callable[[pa.Table], Mask]


def lends_values(changes: pa.Table) -> Mask:
    """A held change of a database row is not published, but later placeholders stand for its values."""
    return has_op(changes, HELD, DROPPED) & mask(changes["_has_key"]) & is_set(changes["_emitted"])


def taking_part(changes: pa.Table, table: Table) -> pa.Table:
    wanted = has_op(changes, UPSERT, *DELETES)
    wanted |= lends_values(changes) if table.lends_held_values else False
    return changes if wanted.all() else changes.filter(wanted)


def with_whole_past(changes: pa.Table, table: Table, truncated_by: pa.Table) -> pa.Table:
    """Place and add what can be known only from all the changes that some keys ever had."""
    marked, changes = changes, truncates.with_borrowed_positions(taking_part(changes, table), table)
    changes = tombstones.with_their_deletes(changes, marked, table)
    changes = truncates.with_truncates(changes, truncated_by, table) if len(truncated_by) else changes
    return inherit.follow_moves(changes, table) if inherit.is_move(changes).any() else changes


def fold_changes(changes: pa.Table, table: Table, logic: RowLogic, stored: pa.Table | None = None) -> pa.Table:
    """Upserts and deletes, after the `stored` versions that they carry on from, which have `_opened_by` set."""
    versions = with_columns(changes, {"_opened_by": pa.nulls(len(changes), changes["_position"].type)})
    versions = with_columns(versions, {"_is_filled": is_set(changes["_missing"]) & bool(table.key)})
    is_incomplete = mask(versions["_is_filled"]).any()
    if stored is not None:
        versions = pa.concat_tables([versions, with_columns(stored, {"_is_filled": np.zeros(len(stored), bool)})])
    versions = inherit.inherit(versions, table) if is_incomplete else versions
    is_version = has_op(versions, UPSERT, *DELETES)
    versions = versions if is_version.all() else versions.filter(is_version)
    if table.has_transform:
        is_new = ~is_set(versions["_opened_by"])
        versions = pa.concat_tables([logic.transform(versions.filter(is_new)), versions.filter(~is_new)])
    if is_incomplete:
        for outcome, test in ((DROPPED_AFTER_FILL, logic.is_dropped), (HELD_AFTER_FILL, logic.breaks_constraints)):
            has_failed = mask(versions["_is_filled"]).copy()
            has_failed[has_failed] = test(versions.filter(has_failed))
            versions = with_columns(versions, {"_op": pc.if_else(has_failed, outcome, versions["_op"])})
    return versions.drop_columns("_is_filled")


def published(versions: pa.Table) -> pa.Table:
    is_held = has_op(versions, HELD_AFTER_FILL, DROPPED_AFTER_FILL)
    return versions.filter(~is_held) if is_held.any() else versions


def winners(versions: pa.Table, table: Table) -> pa.Table:
    """One a key: the newest or, under `unique_by`, the first."""
    order, starts = in_order(versions, table)
    return versions if starts.all() else versions.take(order[np.roll(starts, -1) if table.key else starts])


def live_rows(versions: pa.Table, table: Table) -> pa.Table:
    """The rows of silver."""
    versions = winners(versions, table) if table.identity else versions
    is_live, rows = has_op(versions, UPSERT), versions.select(list(columns.row_columns(table)))
    return rows if is_live.all() else rows.filter(is_live)


def intervals(versions: pa.Table, table: Table) -> pa.Table:
    """The rows of history (SCD type 2). A version with `_opened_by` carries on a stored interval.

    An interval starts no earlier than the one before it, so none overlap when the source's clock runs backwards.
    """
    order, starts = in_order(versions, table)
    versions = versions.take(order)
    is_live, is_last = has_op(versions, UPSERT), np.roll(starts, -1)
    was_live = np.roll(is_live, 1) & ~starts
    tracked = [versions[name] for name in table.columns if name not in table.untracked]
    has_changed = differs_from_previous(tracked) if tracked else starts
    opens = is_set(versions["_opened_by"]) | (is_live != was_live) | (is_live & has_changed)
    times = where(opens, whole(versions["_time"]))
    valid_from = times if starts.all() else times.take(highest_so_far(ranks(times), starts))
    valid_to = taken(valid_from, np.where(is_last, -1, np.arange(1, len(versions) + 1)))
    openers = where(~is_set(versions["_opened_by"]), versions["_position"], versions["_opened_by"])
    given = columns_of(versions) | {"_valid_from": valid_from, "_valid_to": valid_to, "_is_current": valid_to.is_null()}
    given["_opened_by"] = taken(openers, latest_so_far(opens, starts))
    closes = is_live & (is_last | np.roll(opens, -1))
    return shaped(columns.history_columns(table), given, len(versions)).filter(closes)


def as_versions(stored: pa.Table, table: Table) -> pa.Table:
    """Rows of silver, delete markers or each key's last interval, as the versions that new changes carry on from."""
    given = {"_op": UPSERT, "_opened_by": stored["_position"]} | columns_of(stored)
    if "_is_current" in given:
        is_current = mask(stored["_is_current"])
        kept = (*table.identity, "_position")
        given |= {name: where(is_current, stored[name]) for name in columns.row_columns(table) if name not in kept}
        given["_op"] = pc.if_else(is_current, UPSERT, DELETE)
        given["_time"] = pc.coalesce(stored["_valid_to"], stored["_valid_from"])
    return shaped(columns.change_columns(table) | {"_opened_by": columns.position_type(table)}, given, len(stored))


def difference(stored: pa.Table, wanted: pa.Table, key: list[str]) -> tuple[pa.Table, pa.Table]:
    """The upserts and the deletes that turn the `stored` rows into the `wanted` ones."""
    if not len(stored):
        return wanted, stored
    found = index_in(wanted, stored.select(key))
    is_same = found >= 0
    # Most rows that are there already differ in their position, and need no further look.
    for names in (["_position"], wanted.column_names):
        is_same[is_same] = same_rows(
            wanted.select(names).filter(is_same), stored.select(names).take(found[is_same]), names
        )
    return wanted.filter(~is_same), stored.filter(index_in(stored, wanted.select(key)) < 0)
