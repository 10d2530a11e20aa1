"""Reads a Delta table's Parquet files as rows of its present columns, a bounded piece at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.storage import deletion_vectors
from lakehouse_orchestration.storage.arrow_schema import arrow_type, conformed
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.delta_protocol import COLUMN_MAPPING, unsupported
from lakehouse_orchestration.storage.log_actions import DataFile

_PIECE_ROWS, _PIECE_BYTES = 250_000, 64 << 20
Between = tuple[str, int, int]


def stored_rows(
    log: DeltaLog, file: DataFile, names: Sequence[str] | None = None, between: Between | None = None
) -> Iterator[pa.Table]:
    """In the file's order, and with those that its deletion vector marks.

    With `between`, it leaves out the row groups in which no value of that column is within the two bounds.
    """
    schema = log.schema
    if log.properties.get(COLUMN_MAPPING) == "id":
        raise unsupported(log.path, "columns that are mapped by id")
    with file.open() as parquet:
        wanted, count = list(names or schema.columns), parquet.metadata.num_rows
        present = [own for name in wanted if (own := schema.physical_names[name]) in parquet.schema_arrow.names]
        size = sum(parquet.metadata.row_group(number).total_byte_size for number in range(parquet.num_row_groups))
        step = max(1, min(_PIECE_ROWS, _PIECE_BYTES * count // max(1, size)))
        groups = [n for n in range(parquet.num_row_groups) if not between or _may_hold(parquet.metadata, n, *between)]
        for batch in parquet.iter_batches(step, groups, present, use_threads=False):
            yield pa.table({name: _column(log, file, name, batch) for name in wanted})


def _may_hold(metadata: Any, group: int, column: str, low: int, high: int) -> bool:
    chunks = map(metadata.row_group(group).column, range(metadata.num_columns))
    known = next((chunk.statistics for chunk in chunks if chunk.path_in_schema == column), None)
    return not (known and known.has_min_max) or bool(known.min <= high and known.max >= low)


def _column(log: DeltaLog, file: DataFile, name: str, batch: pa.RecordBatch) -> pa.Array:
    schema = log.schema
    kind, physical = arrow_type(schema.columns[name]), schema.physical_names[name]
    if name in log.partitioned_by:
        return pa.repeat(pa.array([dict(file.partition)[physical] or None], pa.string()).cast(kind)[0], len(batch))
    if physical not in batch.schema.names:
        return pa.nulls(len(batch), kind)
    values = conformed(batch[physical], arrow_type(schema.physical_types[name]))
    return values if values.type == kind else values.view(kind)


def is_live(log: DeltaLog, file: DataFile) -> np.typing.NDArray[np.bool_] | None:
    """For each of the file's rows. None if all are."""
    if not file.deleted_rows:
        return None
    live = np.ones(file.rows, bool)
    live[np.asarray(deletion_vectors.read(log.path, file.vector).to_array(), np.int64)] = False
    return live


def live_rows(log: DeltaLog, files: Iterable[DataFile], names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    for file in files:
        live, start = is_live(log, file), 0
        for rows in stored_rows(log, file, names):
            yield rows if live is None else rows.filter(live[start : start + len(rows)])
            start += len(rows)
