"""`key_slices.py` on a cluster: Spark's shuffle takes the place of the temporary file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core.comparison import Indexes
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.spark.executors import Executors, Gathered, Piece
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.tables import key_slices
from lakehouse_orchestration.tables.stored import StoredTable

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_ROWS_A_TASK = 250_000
# A Delta table, and those of its files that are wanted.
Files = tuple[StoredTable, Sequence[DataFile]]


def by_slot(name: str, rows: pa.Table, slots: Indexes) -> Iterator[Piece]:
    order, counts = np.argsort(slots, kind="stable"), np.bincount(slots)
    rows, ends = rows if counts.max(initial=0) == len(rows) else rows.take(order), np.cumsum(counts)
    return (Piece(slot, name, rows[ends[slot] - counts[slot] : ends[slot]]) for slot in np.flatnonzero(counts).tolist())


def in_shares(files: Sequence[DataFile]) -> list[list[DataFile]]:
    """Small files are read by one task together."""
    shares, rows = list[list[DataFile]](), _ROWS_A_TASK
    for file in files:
        if rows >= _ROWS_A_TASK:
            shares.append([])
            rows = 0
        shares[-1].append(file)
        rows += file.rows
    return shares


def _boundaries(executors: Executors, source: Files, key: Sequence[str]) -> pa.Table:
    (stored, files), shares = source, in_shares(source[1])
    rows = sum(file.rows for file in files)
    # Half as large as in one process, since a worker has less memory, and so that no core is left long without one.
    count = math.ceil(2 * key_slices.slices_for(stored, files))
    if count <= 1:
        return stored.stacked([], key)
    samples = executors.each(len(shares), lambda n: key_slices.sample_of(stored, shares[n], key, rows // count))
    return key_slices.cuts_in(pa.concat_tables(samples), count)


def sliced(
    executors: Executors,
    key: Sequence[str],
    inputs: Mapping[str, Files],
    work: Callable[..., Iterable[Piece]],
    together: Keys | None,
) -> DataFrame:
    """For each range of keys, `work` gets each input's rows in it. The ranges follow the first input."""
    cuts = _boundaries(executors, next(iter(inputs.values())), key)
    shares = [(name, share) for name, (_, files) in inputs.items() for share in in_shares(files)]

    def split(number: int) -> Iterator[Piece]:
        name, share = shares[number]
        for rows in inputs[name][0].scan(files=share):
            yield from by_slot(name, rows, key_slices.slots_of(rows, cuts, together))

    def on_slice(_: int, gathered: Gathered) -> Iterable[Piece]:
        return work(*(stored.stacked(gathered.pop(name, [])).combine_chunks() for name, (stored, _) in inputs.items()))

    return executors.gathered(len(cuts) + 1 + bool(together), on_slice, executors.tasks(len(shares), split))
