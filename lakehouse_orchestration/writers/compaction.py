"""Chooses the small files to merge, so that each byte is rewritten only a few times, and writes the merged files."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable

from lakehouse_orchestration.storage.data_files import live_rows
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.properties import FileOptions
from lakehouse_orchestration.writers.base import count_rows, refuse_miscount
from lakehouse_orchestration.writers.parquet_files import Partition, write_data_file

# So many files of about the same size are merged. A row is thus copied at most three times before its file is left.
FILES_A_COMPACTION = 40
_SMALL_ROWS, _SMALL_BYTES = FILES_A_COMPACTION**3, 4 << 20
# As in Delta's own auto compaction.
_AUTO_COMPACT_FILES = 50
_ROW_GROUP_ROWS = 500_000


def by_partition(files: Iterable[DataFile]) -> dict[Partition, list[DataFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[file.partition].append(file)
    return groups


def worth_merging(files: list[DataFile]) -> list[DataFile]:
    """Not a file that is larger than the rest together. So each merge at least doubles the file that a byte is in."""
    by_size = sorted(files, key=lambda file: file.size)
    total = sum(file.size for file in by_size)
    while by_size and 2 * by_size[-1].size > total:
        total -= by_size.pop().size
    return by_size


def grouped(files: Iterable[DataFile], options: FileOptions) -> list[list[DataFile]]:
    """The files that are to become one. Oldest first, which keeps bronze's batches and rising keys together."""
    groups: list[list[DataFile]] = []
    for partition_files in by_partition(sorted(files, key=lambda file: file.action["modificationTime"])).values():
        groups.append([])
        size = rows = 0
        for file in partition_files:
            size, rows = size + file.size, rows + file.live_rows
            if size > options.file_size or 0 < options.rows_a_file < rows:
                groups.append([])
                size, rows = file.size, file.live_rows
            groups[-1].append(file)
    return [group for group in groups if len(group) > 1 or any(file.deleted_rows for file in group)]


def due_after_batch(log: DeltaLog, options: FileOptions) -> list[list[DataFile]]:
    """Few and small files, so that no batch waits long, unless the table has `auto_compact`."""
    small = [file for file in log.files if file.size < options.file_size // 2]
    if options.auto_compacts and len(small) >= _AUTO_COMPACT_FILES:
        return grouped((file for files in by_partition(small).values() for file in worth_merging(files)), options)
    tiers, most_rows = defaultdict(list), min(_SMALL_ROWS, options.rows_a_file // 2 or _SMALL_ROWS)
    for file in small:
        if file.size < _SMALL_BYTES and file.rows < most_rows:
            tiers[file.partition, int(math.log(max(1, file.rows), FILES_A_COMPACTION))].append(file)
    files = max(tiers.values(), key=len, default=[])[: 2 * FILES_A_COMPACTION]
    return grouped(files, options) if len(files) >= FILES_A_COMPACTION else []


def merged(log: DeltaLog, options: FileOptions, files: list[DataFile]) -> list[DataFile]:
    """One file with the live rows of them all, however much memory those would take, or none if no row is left."""
    pieces = bronze.in_batches(live_rows(log, files), _ROW_GROUP_ROWS)
    first = next(pieces, None)
    new = [write_data_file(log, options, files[0].partition, itertools.chain([first], pieces))] if first else []
    refuse_miscount(log.path, count_rows(files), count_rows(new))
    return new
