"""A Parquet file's rows as JSON objects that lose nothing."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import pyarrow as pa
import pyarrow.parquet

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.sources.file_checks import refuse_missing_columns
from lakehouse_orchestration.storage.object_path import Location

_encode = msgspec.json.Encoder(decimal_format="number").encode


def _as_written(kind: pa.DataType) -> pa.DataType:
    """JSON has no NaN and Python no nanoseconds, so floats and times go as the texts that Arrow makes of them."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_as_written(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _as_written(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.large_list(_as_written(kind.value_type))
    if pa.types.is_dictionary(kind):
        return _as_written(kind.value_type)
    return pa.string() if pa.types.is_floating(kind) or pa.types.is_temporal(kind) else kind


def parquet_records(path: Location, table: Table, landed: int | None) -> Iterator[tuple[int, bytes]]:
    """Each with its row's number, from 1."""
    try:
        with path.open("rb") as file:
            # In nanoseconds, Spark's and DMS's INT96 times would end with the year 2262.
            parquet = pyarrow.parquet.ParquetFile(
                file, coerce_int96_timestamp_unit="us", page_checksum_verification=True
            )
            names = parquet.schema_arrow.names
            if len(set(names)) < len(names):
                raise NeedsDecision(f"{path}: two columns have the same name. Rename one in the file.")
            if landed is not None and parquet.metadata.num_rows > landed:
                refuse_missing_columns(names, table, path)
            written = pa.schema([(field.name, _as_written(field.type)) for field in parquet.schema_arrow])
            rows = (row for batch in parquet.iter_batches(4096) for row in batch.cast(written).to_pylist())
            count = 0
            for count, row in enumerate(rows, 1):
                yield count, _encode(row)
            if count != parquet.metadata.num_rows:
                raise OSError(f"It has {count:,} of the {parquet.metadata.num_rows:,} rows that its footer counts.")
    except (OSError, pa.ArrowException, UnicodeError, TypeError) as error:
        raise NeedsDecision(f"{path} cannot be read as Parquet: {error} Replace the file, or move it away.") from None
