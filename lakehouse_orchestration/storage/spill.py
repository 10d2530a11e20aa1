"""Sorts rows into slots that are read one at a time, for work on more rows than memory holds."""

from __future__ import annotations

import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Hashable

import numpy as np
import pyarrow as pa

_MAX_HELD_BYTES = 128 << 20


class Spill(contextlib.ExitStack):
    """What does not fit goes to a temporary file that has no name, so a kill leaves no row behind."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: dict[tuple[Hashable, int], list[pa.Table | tuple[int, int]]] = defaultdict(list)
        self._file, self._held = self.enter_context(tempfile.TemporaryFile()), 0  # noqa: SIM115

    def add(self, name: Hashable, rows: pa.Table, slots: np.typing.NDArray[np.int64]) -> None:
        """`slots` has a number for each row."""
        used = np.flatnonzero(np.bincount(slots)).tolist()
        for slot in used:
            part = rows if len(used) == 1 else rows.filter(slots == slot)
            if self._held < _MAX_HELD_BYTES:
                self._held += part.nbytes
                self._parts[name, slot].append(part)
                continue
            start = self._file.seek(0, 2)
            with pa.ipc.new_stream(self._file, part.schema) as stream:
                stream.write_table(part)
            self._parts[name, slot].append((start, self._file.tell() - start))

    def take(self, name: Hashable, slot: int) -> list[pa.Table]:
        """The slot is empty afterwards, which makes room for other rows."""
        parts = self._parts.pop((name, slot), [])
        self._held -= sum(each.nbytes for each in parts if isinstance(each, pa.Table))
        return [each if isinstance(each, pa.Table) else self._load(*each) for each in parts]

    def _load(self, start: int, size: int) -> pa.Table:
        self._file.seek(start)
        return pa.ipc.open_stream(self._file.read(size)).read_all()
