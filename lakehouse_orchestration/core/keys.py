"""Finds rows by the values of some of their columns, in which NULL equals NULL."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.comparison import Indexes, Mask, is_uniform, mask, numbers, scalar_columns


def codes(columns: Sequence[Any]) -> Indexes:
    """One number for each row. Two rows have the same number only if they have the same values."""
    flat = [column for values in columns for column in scalar_columns(values)]
    if len(flat) == 1 and pa.types.is_integer(flat[0].type) and not flat[0].null_count:
        return numbers(flat[0])
    found, count = np.zeros(len(columns[0]), np.int64), 1
    for own, limit in map(_numbered, flat):
        if count * limit >= 2**62:
            found, count = numbers(pa.array(found).dictionary_encode().indices), len(found)
        found, count = found * limit + own if limit > 1 else found, count * limit
    return found


def _numbered(column: pa.Array) -> tuple[Indexes | int, int]:
    """A number from 0 for each value, and a limit to them. Offsets, partitions and one topic need no hashing."""
    if column.type == pa.string() and is_uniform(column):
        return 0, 1
    if pa.types.is_integer(column.type) and len(column) and not column.null_count:
        lowest, highest = int((own := column.to_numpy()).min()), int(own.max())
        if highest - lowest < len(own):
            return np.subtract(own, lowest, dtype=np.int64) if highest > lowest else 0, highest - lowest + 1
    encoded = column.dictionary_encode(null_encoding="encode")
    return numbers(encoded.indices), len(encoded.dictionary)


def groups_of(columns: Sequence[Any]) -> list[Indexes]:
    """For each distinct row, the places that have it, in rising order."""
    groups = codes(columns)
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if len(groups) else []


def index_in(rows: pa.Table, others: pa.Table) -> Indexes:
    """For each of `rows`, the first of `others` that equals it in all the columns of `others`; else -1."""
    if not len(rows) or not len(others):
        return np.full(len(rows), -1)
    parts = [rows] if rows is others else [rows, others]
    both = codes([pa.concat_arrays([whole(part[name]) for part in parts]) for name in others.column_names])
    if (span := int(both.max()) - int(both.min()) + 1) > 4 * len(both):
        return numbers(pc.index_in(pa.array(both[: len(rows)]), pa.array(both[-len(others) :])), -1)
    # Numbers that lie this close together can be places in an array.
    both, first = both - both.min(), np.full(span, len(others))
    np.minimum.at(first, both[-len(others) :], np.arange(len(others)))
    found = first[both[: len(rows)]]
    return np.where(found < len(others), found, -1)


def distinct(rows: pa.Table) -> pa.Table:
    return rows.filter(index_in(rows, rows) == np.arange(len(rows)))


class Keys:
    """A set of keys. The range of their first column tells which files cannot hold any of them."""

    def __init__(self, rows: pa.Table) -> None:
        self.rows, self.names = rows, rows.column_names
        first = whole(rows[0])
        self._is_ranged = not first.null_count and (pa.types.is_integer(first.type) or pa.types.is_string(first.type))
        self._sorted = first.take(pc.sort_indices(first)) if self._is_ranged else first

    def __len__(self) -> int:
        return len(self.rows)

    def _between(self, low: Any, high: Any) -> pa.Array:
        if not self._is_ranged or low is None or high is None:
            return self._sorted
        start = bisect.bisect_left(self._sorted, low, key=lambda value: value.as_py())
        return self._sorted[start : bisect.bisect_right(self._sorted, high, start, key=lambda value: value.as_py())]

    def may_be_between(self, low: Any, high: Any) -> bool:
        """A bound that is None is not known."""
        return len(self._between(low, high)) > 0

    def holds(self, rows: pa.Table) -> Mask:
        if not self._is_ranged or not len(rows):
            return index_in(rows, self.rows) >= 0
        first = rows[self.names[0]]
        found = mask(pc.is_in(first, self._between(*pc.min_max(first).as_py().values())))
        if len(self.names) > 1 and found.any():
            found[found] = index_in(rows.select(self.names).filter(found), self.rows) >= 0
        return found

    def pick(self, rows: pa.Table) -> pa.Table:
        return rows.filter(self.holds(rows))

    def leave_out(self, rows: pa.Table) -> pa.Table:
        return rows.filter(~self.holds(rows)) if len(self) else rows
