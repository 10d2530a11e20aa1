"""Copies of data files' rows that are quicker to read than Parquet. A data file never changes, so none goes stale."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterable

import pyarrow as pa

from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_actions import DataFile

_SHARE_LEFT_FREE = 0.25


class FileCache:
    """In memory, of the files that a process has lately read or written."""

    def __init__(self, max_bytes: int) -> None:
        self._rows: OrderedDict[tuple[str, str], tuple[pa.Table, int]] = OrderedDict()
        self._max_bytes, self._bytes, self._lock = max_bytes, 0, threading.Lock()

    @staticmethod
    def _key(log: DeltaLog, file: DataFile) -> tuple[str, str]:
        return f"{log.path}/{file.path}", log.metadata["schemaString"]

    def get(self, log: DeltaLog, file: DataFile) -> pa.Table | None:
        with self._lock:
            if (key := self._key(log, file)) not in self._rows:
                return None
            self._rows.move_to_end(key)
            return self._rows[key][0]

    def put(self, log: DeltaLog, file: DataFile, rows: pa.Table) -> None:
        self.drop(log, file)
        with self._lock:
            self._rows[self._key(log, file)] = rows, (size := rows.get_total_buffer_size())
            self._bytes += size
            while self._bytes > self._max_bytes:
                self._bytes -= self._rows.popitem(last=False)[1][1]

    def drop(self, log: DeltaLog, file: DataFile) -> None:
        with self._lock:
            self._bytes -= self._rows.pop(self._key(log, file), (None, 0))[1]


RECENT_FILES = FileCache(256 << 20)


def mapped(parts: Iterable[pa.Table]) -> pa.Table | None:
    """A copy in a temporary file, of which a read touches only its own pages. None if the disk is short of room.

    The file has no name, so it goes when the copy does, or when the process is killed.
    """
    disk = shutil.disk_usage(tempfile.gettempdir())
    if disk.free < _SHARE_LEFT_FREE * (disk.used + disk.free):
        return None
    first = next(parts := iter(parts))
    with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
        with pa.ipc.new_stream(file, first.schema) as stream:
            for rows in itertools.chain([first], parts):
                stream.write_table(rows)
        file.flush()
        with pa.memory_map(f"/dev/fd/{file.fileno()}") as source:
            return pa.ipc.open_stream(source.read_buffer()).read_all()
    return None
