"""Applies a table's rules and recorded decisions, which settles what becomes of each record."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.sql_names import mentioned
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import columns
from lakehouse_orchestration.core.arrow_types import columns_of, shaped, with_columns
from lakehouse_orchestration.core.columns import DROPPED, ERASED, HELD, SKIPPED, UPSERT, VACATE, has_op
from lakehouse_orchestration.core.comparison import Mask, is_among, is_set, mask, where
from lakehouse_orchestration.core.formats.envelope import labelled
from lakehouse_orchestration.core.inherit import lacks


@dataclass(frozen=True)
class Validated:
    """`changes` has one row for each record, with its final `_op` and `_problem`. `failures` are by rule."""

    changes: pa.Table
    failures: dict[str, Mask]

    def journal_entries(self, table: Table) -> pa.Table:
        """The changes, and a marker for each key that an update moved a row away from."""
        kinds = columns.change_columns(table)
        moved = self.changes.filter(self.changes["_vacates"])
        if not len(moved):
            return self.changes.select(list(kinds))
        given = columns_of(moved, ["_position", "_declaration", "_time", "_emitted", "_has_key"]) | {"_op": VACATE}
        vacated = shaped(kinds, given | columns_of(columns.old_keys(moved, table)), len(moved))
        return pa.concat_tables([self.changes.select(list(kinds)), vacated])


def validate(
    changes: pa.Table,
    table: Table,
    is_skipped: Mask,
    transform: Callable[[pa.Table], pa.Table],
    fails: Callable[[str, pa.Table], Mask],
) -> Validated:
    """Rules see the transformed row. One about a value that the record leaves as it was has to wait for the fold."""
    is_skipped = is_skipped & ~has_op(changes, ERASED)
    is_sound = has_op(changes, UPSERT) & ~is_set(changes["_problem"]) & ~is_skipped
    required = [name for name in table.columns if not table.is_nullable(name) and name not in table.identity]
    rows = changes if is_sound.all() else changes.filter(is_sound)
    rows = transform(rows) if table.has_transform and (required or table.rules or table.layout.partition_by) else rows

    def failing(inputs: list[str], test: Callable[[pa.Table], Mask]) -> Mask:
        # A function may read any column.
        can_tell = ~lacks(rows, *(table.columns if table.transform.function else inputs))
        found = np.zeros(len(changes), bool)
        found[np.flatnonzero(is_sound)[can_tell]] = test(rows if can_tell.all() else rows.filter(can_tell))
        return found

    reasons, failures = [], {}
    for name in required:
        inputs = mentioned(table.transform.sql[name], table.columns) if name in table.transform.sql else [name]
        is_null = failing(inputs, lambda own: ~is_set(own[name]))  # noqa: B023
        reasons.append((is_null, f"{name} is missing or null"))
    for name in (name for name in table.layout.partition_by if table.columns[name].type == "string"):
        is_empty = failing(table.inputs_of(f"`{name}`"), lambda own: is_among(own[name], [""]))  # noqa: B023
        reasons.append((is_empty, f"{name} is the empty string, which Delta stores as NULL in a partition column"))
    is_dropped = np.zeros(len(changes), bool)
    for rule in table.rules:
        holds_record = rule.on_fail == "quarantine"
        failed = failing(table.inputs_of(rule.sql), lambda own: fails(rule.sql, own))  # noqa: B023
        failures[rule.name] = failed
        reasons += [(failed, f"rule {rule.name}\n{rule.sql}")] if holds_record else []
        is_dropped |= failed & (rule.on_fail == "drop")

    is_placed = mask(changes["_is_placed"])
    vacates = mask(changes["_vacates"]) & is_set(changes["_old_key"]) & mask(changes["_has_key"]) & is_placed
    final = {"_vacates": vacates & ~is_skipped}
    if not is_sound.all() or any(holds.any() for holds in (is_dropped, *(holds for holds, _ in reasons))):
        problems = where(~is_skipped, pc.coalesce(changes["_problem"], labelled(len(changes), *reasons)))
        outcomes = labelled(len(changes), (is_skipped, SKIPPED), (is_set(problems), HELD), (is_dropped, DROPPED))
        # A held record takes part in the order, and lends its values, only if it is a row with a sound position.
        has_place = ~is_set(problems) | (has_op(changes, UPSERT) & is_placed)
        final |= {
            "_op": pc.coalesce(outcomes, changes["_op"]),
            "_problem": problems,
            "_emitted": where(has_place, changes["_emitted"]),
            "_snapshot": where(has_place & ~is_skipped, changes["_snapshot"]),
        }
    return Validated(with_columns(changes, final), failures)
