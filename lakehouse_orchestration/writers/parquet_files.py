"""Cuts rows into Parquet files, by partition and size, and describes each as the Delta log does."""

from __future__ import annotations

import itertools
import math
import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.comparison import is_uniform, numbers
from lakehouse_orchestration.core.keys import groups_of
from lakehouse_orchestration.storage.delta_log import DeltaLog, now_millis
from lakehouse_orchestration.storage.delta_schema import COLUMN_ID, physical_name
from lakehouse_orchestration.storage.file_cache import RECENT_FILES
from lakehouse_orchestration.storage.files import make_folder, sync_to_disk
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.tables.key_search import FILE_THREADS
from lakehouse_orchestration.tables.properties import FileOptions
from lakehouse_orchestration.writers.statistics import Statistics

Partition = tuple[tuple[str, str | None], ...]
# In memory. Upkeep makes larger files of these.
_MAX_FILE_BYTES = 192 << 20
_MAX_FILE_ROWS = 1_000_000
_MAX_WAITING_BYTES = 128 << 20
_CODECS = {"uncompressed": "none"}


def _leaf_paths(path: str, kind: pa.DataType) -> list[tuple[str, pa.DataType]]:
    if pa.types.is_struct(kind):
        return [leaf for field in kind for leaf in _leaf_paths(f"{path}.{field.name}", field.type)]
    if pa.types.is_map(kind):
        return [
            *_leaf_paths(f"{path}.key_value.key", kind.key_type),
            *_leaf_paths(f"{path}.key_value.value", kind.item_type),
        ]
    return _leaf_paths(f"{path}.list.element", kind.value_type) if pa.types.is_list(kind) else [(path, kind)]


def _quick_to_write(rows: pa.Table) -> pa.Table:
    """For all the rows of a file. A column with no NULL is marked as required, and so needs no definition levels.

    A text that fills a column, as a batch's topic does, is hashed and compared once and not for each row.
    """
    for index, (name, values) in enumerate(zip(rows.column_names, rows.columns, strict=True)):
        if not values.null_count:
            is_one_text = values.type == pa.string() and is_uniform(whole(values))
            own = (
                pa.DictionaryArray.from_arrays(np.zeros(len(rows), np.int32), whole(values[:1]), safe=False)
                if is_one_text
                else values
            )
            rows = rows.set_column(index, pa.field(name, own.type, nullable=False), own)
    return rows


def write_parquet(path: Location, pieces: Iterable[pa.Table], options: FileOptions) -> int:
    """Each piece is a row group. Returns the file's size."""
    first = next(pieces := iter(pieces))
    leaves = [leaf for field in first.schema for leaf in _leaf_paths(field.name, field.type)]
    filters = {name: {"ndv": max(1, len(first))} for name in options.bloom_filters if name in first.column_names}
    packed = [name for name, kind in leaves if pa.types.is_integer(kind) or pa.types.is_timestamp(kind)]
    if isinstance(path, Path):
        make_folder(path.parent)
    with pa.OSFile(str(path), "wb") if isinstance(path, Path) else pa.BufferOutputStream() as sink:
        with pyarrow.parquet.ParquetWriter(
            sink,
            first.schema,
            compression=_CODECS.get(options.compression, options.compression),
            # A dictionary of numbers or raw bytes costs more time than it saves space.
            use_dictionary=[name for name, kind in leaves if kind == pa.string() or pa.types.is_dictionary(kind)],
            column_encoding=dict.fromkeys(packed, "DELTA_BINARY_PACKED") if options.packs_integers else None,
            # Those of raw values would also copy personal data into the footer.
            write_statistics=[name for name, kind in leaves if kind != pa.binary() and "." not in name],
            bloom_filter_options=filters or None,
            # Trino reads only this version of page quickly.
            data_page_version="1.0",
            # Pages are limited by their bytes. More of them would help only readers of a page index, and there is none.
            max_rows_per_page=_MAX_FILE_ROWS,
            store_decimal_as_integer=True,
            store_schema=False,
            # A page is looked at for its size after so many rows.
            write_batch_size=max(1, min(4096, (4 << 20) * len(first) // max(1, first.nbytes))),
        ) as writer:
            for rows in itertools.chain([first], pieces):
                writer.write_table(rows)
        size: int = sink.tell()
        if not isinstance(path, Path):
            path.write_bytes(sink.getvalue().to_pybytes())
    return size


def write_data_file(
    log: DeltaLog,
    options: FileOptions,
    partition: Partition,
    pieces: Iterable[pa.Table],
    *,
    is_change_feed: bool = False,
) -> DataFile:
    """There is at least one piece."""
    folders = [f"{quote(name, '')}={quote(value or '__HIVE_DEFAULT_PARTITION__', '')}" for name, value in partition]
    name = f"{'cdc' if is_change_feed else 'part'}-{uuid.uuid4()}.parquet"
    path, statistics = "/".join([*(["_change_data"] if is_change_feed else []), *folders, name]), Statistics(log)

    def stored() -> Iterator[pa.Table]:
        for rows in (_as_in_files(log, each) for each in pieces):
            if not is_change_feed:
                statistics.add(rows)
            yield rows

    size = write_parquet(log.path / path, stored(), options.with_names(log.schema.physical_names))
    for written in (log.path / path, (log.path / path).parent):
        sync_to_disk(written)
    action = {"path": quote(path, "/="), "partitionValues": dict(partition), "size": size}
    action |= {} if is_change_feed else {"modificationTime": now_millis(), "stats": statistics.as_json()}
    return DataFile(log.path, action)


def _physical_field(field: dict[str, Any], kind: pa.DataType) -> pa.Field:
    metadata = {"PARQUET:field_id": str(field["metadata"][COLUMN_ID])} if COLUMN_ID in field["metadata"] else None
    return pa.field(physical_name(field), _physical_type(field["type"], kind), metadata=metadata)


def _physical_type(stored: Any, kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([_physical_field(field, own.type) for field, own in zip(stored["fields"], kind, strict=True)])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _physical_type(stored["valueType"], kind.item_type))
    is_list = pa.types.is_list(kind)
    return pa.list_(pa.field("element", _physical_type(stored["elementType"], kind.value_type))) if is_list else kind


def _as_in_files(log: DeltaLog, rows: pa.Table) -> pa.Table:
    """Without the partition columns, and with the names that column mapping gives."""
    rows, described = rows.drop_columns(log.partitioned_by), {field["name"]: field for field in log.schema.fields}
    if not any(COLUMN_ID in field["metadata"] for field in described.values()):
        return rows
    fields = [_physical_field(described[own.name], own.type) if own.name in described else own for own in rows.schema]
    chunks = (
        [chunk.view(field.type) for chunk in values.chunks] for field, values in zip(fields, rows.columns, strict=True)
    )
    return pa.table(list(map(pa.chunked_array, chunks)), schema=pa.schema(fields))


def _partition_text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else (f"{value:f}" if isinstance(value, Decimal) else str(value)) or None


class FileSink:
    """Rows that make half a file or more get files of their own. Fewer wait for others of their partition."""

    def __init__(self, log: DeltaLog, options: FileOptions, *, is_change_feed: bool = False) -> None:
        self._log, self._options, self._is_change_feed = log, options, is_change_feed
        self._max_rows = options.rows_a_file or _MAX_FILE_ROWS
        self._waiting: dict[Partition, list[pa.Table]] = defaultdict(list)
        self._waiting_bytes = 0
        self._writing: deque[Future[DataFile]] = deque()
        self._written: list[DataFile] = []

    def add(self, rows: pa.Table) -> None:
        for partition, part in self._by_partition(rows):
            if 2 * len(part) >= self._max_rows:
                self._write(partition, part)
                continue
            self._waiting[partition].append(part)
            self._waiting_bytes += part.nbytes
        if self._waiting_bytes >= _MAX_WAITING_BYTES:
            self.write_waiting()

    def finish(self) -> list[DataFile]:
        """The files that were written since the last call."""
        self.write_waiting()
        while self._writing:
            self._written.append(self._writing.popleft().result())
        written, self._written = self._written, []
        return written

    def discard(self) -> None:
        self._waiting.clear()
        for file in self.finish():
            (self._log.path / file.path).unlink()

    def _by_partition(self, rows: pa.Table) -> list[tuple[Partition, pa.Table]]:
        names = self._log.partitioned_by
        if not names or not len(rows):
            return [((), rows)] if len(rows) else []
        groups = groups_of([rows[name] for name in names])
        parts = [rows] if len(groups) == 1 else list(map(rows.take, groups))
        physical = self._log.schema.physical_names
        return [(tuple((physical[n], _partition_text(part[n][0].as_py())) for n in names), part) for part in parts]

    def write_waiting(self) -> None:
        for partition, parts in self._waiting.items():
            self._write(partition, pa.concat_tables(parts))
        self._waiting, self._waiting_bytes = defaultdict(list), 0

    def _write(self, partition: Partition, rows: pa.Table) -> None:
        count = max(round(len(rows) / self._max_rows), math.ceil(rows.nbytes / _MAX_FILE_BYTES), 1)
        # Cut in the order of the key, each file holds a range of keys, and a batch can leave the others alone.
        is_sorted = count > 1 and self._options.sort_by
        order = numbers(pc.sort_indices(rows[self._options.sort_by])) if is_sorted else np.arange(len(rows))
        for own in np.array_split(order, min(count, len(rows))):
            if len(self._writing) >= 4:
                self._written.append(self._writing.popleft().result())
            part = rows.take(own) if is_sorted else rows.slice(own[0], len(own))
            self._writing.append(FILE_THREADS.submit(self._write_file, partition, part))

    def _write_file(self, partition: Partition, rows: pa.Table) -> DataFile:
        is_kept = self._options.is_merged and not self._is_change_feed
        rows = rows.combine_chunks() if is_kept else rows
        pieces = [_quick_to_write(rows)]
        file = write_data_file(self._log, self._options, partition, pieces, is_change_feed=self._is_change_feed)
        if is_kept:
            RECENT_FILES.put(self._log, file, rows)
        return file
