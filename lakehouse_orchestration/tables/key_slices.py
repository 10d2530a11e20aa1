"""Goes through whole tables a range of keys at a time, so that memory does not grow with them."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.comparison import Indexes, numbers, sorting_order
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.prefetching import prefetched
from lakehouse_orchestration.storage.spill import Spill
from lakehouse_orchestration.tables.stored import StoredTable

SLICE_BYTES = 48 << 20
_SAMPLES_A_SLICE = 200
_WRONG_STATISTICS = (
    "A data file has a key below the minimum that the Delta log gives for it, so something else wrote or replaced it. "
    "`lakehouse backfill TABLE --full` builds the table again from bronze."
)


@dataclass(frozen=True)
class Rows:
    """Rows to be sliced, and an empty table of their columns. `parts` are by the first slice that may need them."""

    parts: Mapping[int, Iterable[pa.Table]]
    empty: pa.Table

    @classmethod
    def of(cls, stored: StoredTable, cuts: pa.Table, names: Sequence[str] | None = None) -> Rows:
        """A file is read only once the slices have come to its keys, so a table in key order is never spilled."""
        files, column = defaultdict(list), stored.log.schema.physical_names[cuts.column_names[0]]
        has_bounds = pa.types.is_integer(cuts[0].type) or cuts[0].type == pa.string()
        nulls, values = cuts[0].null_count, cuts[0].drop_null().to_pylist() if has_bounds else []
        for file in stored.log.files:
            lowest = None if file.may_have_null(column) or not has_bounds else file.bounds(column)[0]
            files[0 if lowest is None else nulls + bisect.bisect_left(values, lowest)].append(file)
        return cls({slot: stored.scan(names, own) for slot, own in files.items()}, stored.stacked([], names))


def slices_for(stored: StoredTable, files: Sequence[DataFile], names: Sequence[str] | None = None) -> float:
    """How many times SLICE_BYTES the columns `names` of these files take in memory."""
    first = next(stored.scan(names, sorted(files, key=lambda file: file.size)[-1:]), None)
    rows = sum(file.live_rows for file in files)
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
        for slot in range(len(cuts) + 1 + bool(together)):
            for number, each in enumerate(inputs):
                for rows in prefetched(each.parts.get(slot, ())):
                    spill.add(number, rows, slots := slots_of(rows, cuts, together))
                    if (slots < slot).any():
                        raise LakehouseError(_WRONG_STATISTICS)
            yield [pa.concat_tables([each.empty, *spill.take(number, slot)]) for number, each in enumerate(inputs)]


def slices_of(stored: StoredTable, key: Sequence[str], names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """The columns `names` of one table."""
    cuts = boundaries(stored, key, names)
    return (rows for (rows,) in sliced(cuts, Rows.of(stored, cuts, names)))
