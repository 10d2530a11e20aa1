"""Goes through whole tables a range of keys at a time, so that memory does not grow with them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.comparison import Indexes, numbers, sorting_order
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.storage.log_files import DataFile
from lakehouse_orchestration.storage.spill import Spill
from lakehouse_orchestration.tables.stored import StoredTable

SLICE_BYTES = 96 << 20
_SAMPLES_A_SLICE = 200


@dataclass(frozen=True)
class Rows:
    """Rows to be sliced, and an empty table of their columns."""

    parts: Iterable[pa.Table]
    empty: pa.Table

    @classmethod
    def of(cls, stored: StoredTable, names: Sequence[str] | None = None) -> Rows:
        return cls(stored.scan(names), stored.stacked([], names))


def slices_for(stored: StoredTable, files: Sequence[DataFile], names: Sequence[str] | None = None) -> float:
    """How many times SLICE_BYTES the columns `names` of these files take in memory."""
    first = next(stored.scan(names, sorted(files, key=lambda file: file.size)[-1:]), None)
    rows = sum(file.rows - file.deleted_rows for file in files)
    return rows * first.nbytes / len(first) / SLICE_BYTES if first else 0.0


def sample_of(stored: StoredTable, files: Sequence[DataFile], key: Sequence[str], rows_a_slice: int) -> pa.Table:
    step = max(1, rows_a_slice // _SAMPLES_A_SLICE)
    return stored.stacked((rows.take(np.arange(0, len(rows), step)) for rows in stored.scan(key, files)), key)


def cuts_in(sample: pa.Table, count: int) -> pa.Table:
    return sample.take(sorting_order(sample.columns)[np.arange(1, count) * len(sample) // count])


def boundaries(stored: StoredTable, key: Sequence[str], names: Sequence[str] | None = None) -> pa.Table:
    """Keys that cut the columns `names` of a table into slices of about SLICE_BYTES."""
    count = math.ceil(slices_for(stored, stored.log.files, names))
    if count <= 1:
        return stored.stacked([], key)
    return cuts_in(sample_of(stored, stored.log.files, key, stored.log.rows // count), count)


def _slots(keys: pa.Table, cuts: pa.Table) -> Indexes:
    if not len(cuts):
        return np.zeros(len(keys), np.int64)
    if keys.num_columns == 1 and pa.types.is_integer(keys[0].type):
        return np.searchsorted(numbers(cuts[0], -(2**63)), numbers(keys[0], -(2**63)), side="right")
    order = sorting_order(pa.concat_arrays([whole(cuts[name]), whole(keys[name])]) for name in cuts.column_names)
    slots = np.zeros(len(order), np.int64)
    slots[order] = np.cumsum(order < len(cuts))
    return slots[len(cuts) :]


def slots_of(rows: pa.Table, cuts: pa.Table, together: Keys | None) -> Indexes:
    """The slice of each row. The keys `together` make a last slice of their own."""
    slots = _slots(rows.select(cuts.column_names), cuts)
    return np.where(together.holds(rows), len(cuts) + 1, slots) if together else slots


def sliced(cuts: pa.Table, *inputs: Rows, together: Keys | None = None) -> Iterator[list[pa.Table]]:
    """For each range of keys, each input's rows in it."""
    with Spill() as spill:
        for number, rows in ((number, rows) for number, each in enumerate(inputs) for rows in each.parts):
            spill.add(number, rows, slots_of(rows, cuts, together))
        for slot in range(len(cuts) + 1 + bool(together)):
            parts = (itertools.chain([each.empty], spill.parts(number, slot)) for number, each in enumerate(inputs))
            yield [pa.concat_tables(each) for each in parts]
