"""The bytes of many records as one array, in which a reader works on the same field of all of them at once."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lakehouse_orchestration.core.comparison import Indexes, Mask

Bytes = NDArray[np.uint8]
# In bytes. So many are copied from every piece, however short it is.
_FIRST_LOOK = 256


class RecordBytes:
    """Record `n` is `content[starts[n] : ends[n]]`. A place past the last record reads as some other place."""

    def __init__(self, records: pa.Array) -> None:
        _, offsets, content = records.buffers()
        bounds = np.frombuffer(offsets, np.int32)[records.offset : records.offset + len(records) + 1].astype(np.int64)
        self._buffer = content[bounds[0] : bounds[-1]] if bounds[-1] > bounds[0] else pa.py_buffer(b"\0")
        self.content: Bytes = np.frombuffer(self._buffer, np.uint8)
        self.starts, self.ends = bounds[:-1] - bounds[0], bounds[1:] - bounds[0]

    def at(self, places: Indexes) -> Bytes:
        return self.content.take(places, mode="clip")

    def _windows(self, size: int) -> NDArray[np.bytes_]:
        """For each place, so many bytes from there on."""
        return np.ndarray((len(self.content) - size + 1,), f"S{size}", self._buffer, strides=(1,))

    def holds(self, places: Indexes, literal: bytes) -> Mask:
        """Whether the bytes from each place on are those of the literal, which has no zero byte."""
        if len(literal) > len(self.content):
            return np.zeros(len(places), bool)
        windows = self._windows(len(literal))
        inside = places.clip(0, len(windows) - 1)
        found, is_inside = windows[inside], inside == places
        all_found, size = pa.py_buffer(found), len(literal)
        # They are all equal if each equals the next, which one comparison tells.
        are_equal = len(places) and found[0] == literal and all_found[size:].equals(all_found[: len(all_found) - size])
        holds: Mask = is_inside if are_equal else is_inside & (found == literal)
        return holds

    def find(self, literal: bytes, starts: Indexes, ends: Indexes, likely_distance: int) -> Indexes:
        """The first place of such a literal in each piece, or -1. It looks twice as far each time."""
        found, starts, last_places = np.full(len(starts), -1), starts.copy(), ends - len(literal)
        left, size = np.flatnonzero(starts <= last_places), min(likely_distance, _FIRST_LOOK) + len(literal) + 8
        while len(left):
            windows = self._windows(size := min(size, len(self.content)))
            inside = np.minimum(starts[left], len(windows) - 1)
            distances = np.strings.find(windows[inside], literal, starts[left] - inside)
            found[left] = np.where(distances < 0, -1, inside + distances)
            starts[left] = inside + size - len(literal) + 1
            left, size = left[(distances < 0) & (starts[left] <= last_places[left])], 2 * size
        return np.where(found <= last_places, found, -1)

    def cut(self, starts: Indexes, ends: Indexes) -> pa.Array:
        """The pieces, as binary values. Each lies within the content."""
        bounds = np.zeros(2 * len(starts) + 1, np.int32)
        bounds[1::2], bounds[2::2] = starts, ends
        # Every second value of this array is a piece. The others are never looked at.
        with_gaps = pa.Array.from_buffers(pa.binary(), 2 * len(starts), [None, pa.py_buffer(bounds), self._buffer])
        return with_gaps.take(np.arange(1, len(with_gaps), 2))
