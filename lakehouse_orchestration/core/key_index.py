"""An index from keys to the numbers of the rows that may hold them: 12 bytes a row, sorted by a hash of the key."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core.comparison import Indexes, numbers, scalar_columns


def hashes_of(keys: pa.Table) -> Indexes:
    """They hold only within one process. A single integer is its own hash, so a range of keys stays a range."""
    found = np.zeros(len(keys), np.int64)
    for values in keys.columns:
        if pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type):
            own = numbers(values)
        else:
            own = np.fromiter(map(hash, scalar_columns(values)[0].to_pylist()), np.int64, len(values))
        found = found * 0x1E3779B97F4A7C15 + own
    return found


def index_of(parts: Iterable[pa.Table]) -> pa.Table:
    """The parts have the key columns of consecutive rows. None of them is nested."""
    hashes = np.concatenate([np.zeros(0, np.int64), *map(hashes_of, parts)])
    order = np.argsort(hashes, kind="stable")
    return pa.table({"hash": hashes[order], "row": order.astype(np.uint32)})


def candidates(index: pa.Table, wanted: Indexes) -> Indexes:
    """In rising order, the rows that have one of the hashes, which are sorted and distinct."""
    if not len(index):
        return np.zeros(0, np.int64)
    hashes, rows = (column.chunk(0).to_numpy() for column in index.columns)
    wanted = wanted[wanted.searchsorted(hashes[0]) : wanted.searchsorted(hashes[-1], "right")]
    starts = hashes.searchsorted(wanted)
    is_there = hashes[starts] == wanted
    starts, ends = starts[is_there], hashes.searchsorted(wanted[is_there], "right")
    counts = ends - starts
    return np.sort(rows[np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())]).astype(np.int64)
