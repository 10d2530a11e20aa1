"""Reads many Avro records of one schema, a field at a time. What it is unsure of, it leaves to fastavro."""

from __future__ import annotations

import binascii
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core.comparison import Indexes, Mask
from lakehouse_orchestration.core.record_bytes import RecordBytes
from lakehouse_orchestration.core.value_columns import Scalars, Structs, nothing, picked, spread

_FLOATS: dict[str, np.dtype[Any]] = {"float": np.dtype("<f4"), "double": np.dtype("<f8")}


def scanned(
    records: pa.Array, schema: Any, respelled: Mapping[str, Callable[[Any], Any]]
) -> tuple[Sequence[Any], Mask]:
    """The records that could be read, and which ones they are. `respelled` gives the JSON value of a float."""
    scanner = _Scanner(records, respelled)
    values = scanner.read(schema, np.arange(len(records)))
    fits = scanner.fits & (scanner.places == scanner.ends)
    return picked(values, np.flatnonzero(fits)), fits


class _Scanner(RecordBytes):
    """Each method reads one value of each of the records `own`, and moves their `places` past it."""

    def __init__(self, records: pa.Array, respelled: Mapping[str, Callable[[Any], Any]]) -> None:
        super().__init__(records)
        self.places, self.fits, self._respelled = self.starts.copy(), np.ones(len(records), bool), respelled

    def _refuse(self, own: Indexes, unless: Mask | bool) -> None:
        self.fits[own] &= unless

    def read(self, schema: Any, own: Indexes) -> Sequence[Any]:
        kind = "union" if isinstance(schema, list) else schema if isinstance(schema, str) else schema["type"]
        if kind == "null" or not len(own):
            return nothing(len(own))
        if kind == "record":
            fields = {field["name"]: self.read(field["type"], own) for field in schema["fields"]}
            return Structs(fields, np.ones(len(own), bool))
        if kind == "union" and len(members := [each for each in schema if each != "null"]) == 1:
            has_value = self._choice(own, len(schema)) == schema.index(members[0])
            return spread(self.read(members[0], own[has_value]), has_value)
        if kind == "array":
            return self._arrays(schema["items"], own)
        return self._scalars(kind, schema, own)

    def _scalars(self, kind: str, schema: Any, own: Indexes) -> Sequence[Any]:
        if kind in ("int", "long"):
            return Scalars(int, pa.array(self._integers(own)))
        if kind == "boolean":
            flags = self.at(self.places[own])
            self.places[own] += 1
            self._refuse(own, flags < 2)
            return Scalars(bool, pa.array(flags == 1))
        if kind == "enum" and schema["symbols"]:
            return Scalars(str, pa.array(schema["symbols"]).take(self._choice(own, len(schema["symbols"]))))
        if kind == "string":
            try:
                return Scalars(str, self._bytes(own, self._integers(own)).cast(pa.string()))
            except pa.ArrowInvalid:
                kind = "not UTF-8"
        if kind in ("bytes", "fixed"):
            sizes = self._integers(own) if kind == "bytes" else np.full(len(own), schema["size"])
            lines = b"".join(map(binascii.b2a_base64, self._bytes(own, sizes).to_pylist())).decode()
            return Scalars(str, pa.array(lines.split("\n")[:-1], pa.string()))
        if kind in _FLOATS:
            content = self.at(self.places[own, None] + np.arange(_FLOATS[kind].itemsize))
            self.places[own] += _FLOATS[kind].itemsize
            return list(map(self._respelled[kind], content.view(_FLOATS[kind]).ravel().tolist()))
        self._refuse(own, False)
        return nothing(len(own))

    def _integers(self, own: Indexes) -> Indexes:
        """Zigzag numbers of up to nine bytes."""
        places, found, goes_on = self.places[own], np.zeros(len(own), np.int64), np.ones(len(own), bool)
        for shift in range(0, 63, 7):
            byte = self.at(places)
            found |= ((byte & 127) * goes_on).astype(np.int64) << shift
            places += goes_on
            goes_on &= byte > 127
            if not goes_on.any():
                break
        else:
            self._refuse(own, ~goes_on)
        self.places[own] = places
        return (found >> 1) ^ -(found & 1)

    def _choice(self, own: Indexes, count: int) -> Indexes:
        found = self._integers(own)
        if not (is_known := (found >= 0) & (found < count)).all():
            self._refuse(own, is_known)
        return found * is_known

    def _bytes(self, own: Indexes, sizes: Indexes) -> pa.Array:
        starts = self.places[own]
        is_inside = (sizes >= 0) & (sizes <= self.ends[own] - starts) & self.fits[own]
        self.fits[own], self.places[own] = is_inside, starts + sizes * is_inside
        return self.cut(starts * is_inside, (starts + sizes) * is_inside)

    def _arrays(self, items: Any, own: Indexes) -> Sequence[Any]:
        """Those of one short block, as most are."""
        counts, lists = self._integers(own), [list[Any]() for _ in own]
        self._refuse(own, (counts >= 0) & (counts <= 100))
        counts *= self.fits[own]
        for number in range(counts.max()):
            having = np.flatnonzero(counts > number)
            for index, item in zip(having.tolist(), self.read(items, own[having]), strict=True):
                lists[index].append(item)
        self._refuse(own[counts > 0], self._integers(own[counts > 0]) == 0)
        return lists
