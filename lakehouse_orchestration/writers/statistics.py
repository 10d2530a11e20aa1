"""The statistics that the Delta log keeps of a file, by which readers skip it."""

from __future__ import annotations

import datetime
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.storage.arrow_schema import arrow_type
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.tables.properties import INDEXED_COLUMNS, STATISTICS

_PREFIX = 32
# No reader skips a file by these, and a file's statistics are written again with each new deletion vector.
_UNSEARCHED = ("_position", "_opened_by", "_declaration", "_missing")
_VARIANT = arrow_type(parse_type("variant"))
_encode = msgspec.json.Encoder(decimal_format="number").encode


def _leaves(path: tuple[str, ...], values: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not pa.types.is_struct(values.type) or values.type == _VARIANT:
        yield path, values
        return
    for name, child in zip(values.type.names, values.flatten(), strict=True):
        yield from _leaves((*path, name), child)


class Statistics:
    """Of one file, whose rows come a piece at a time and have the names that they have in the file."""

    def __init__(self, log: DeltaLog) -> None:
        self._log, self._count = log, 0
        self._unsearched = {log.schema.physical_names.get(name) for name in _UNSEARCHED}
        self._nulls = Counter[tuple[str, ...]]()
        self._bounds: dict[tuple[str, ...], list[Any]] = defaultdict(list)

    def add(self, rows: pa.Table) -> None:
        properties, names = self._log.properties, rows.column_names
        limit = int(properties.get(INDEXED_COLUMNS, 32))
        if STATISTICS in properties:
            listed = {name.strip(" `").lower() for name in re.split("[,.]", properties[STATISTICS])}
            wanted = {own for name, own in self._log.schema.physical_names.items() if name.lower() in listed}
            names, limit = [name for name in names if name in wanted], -1
        leaves = [leaf for name in names for leaf in _leaves((name,), rows[name])]
        self._count += len(rows)
        for path, values in leaves if limit < 0 else leaves[:limit]:
            if path[0] in self._unsearched:
                continue
            self._nulls[path] += values.null_count
            self._bounds[path] += _bounds(values) if values.null_count < len(values) else ()

    def as_json(self) -> str:
        known = {path: bounds for path, bounds in self._bounds.items() if bounds and None not in bounds}
        found = {
            "minValues": _nested({path: min(bounds) for path, bounds in known.items()}),
            "maxValues": _nested({path: max(bounds) for path, bounds in known.items()}),
            "nullCount": _nested(self._nulls),
        }
        return str(_encode({"numRecords": self._count} | found).decode())


def _nested(by_path: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path, value in by_path.items():
        place = found
        for name in path[:-1]:
            place = place.setdefault(name, {})
        place[path[-1]] = value
    return found


def _bounds(values: Any) -> tuple[Any, Any]:
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _bounds(values.combine_chunks().dictionary)
    if pa.types.is_nested(kind) or kind in (pa.binary(), pa.bool_()):
        return None, None
    try:
        low, high = pc.min_max(values).as_py().values()
    except OverflowError:
        # A time outside the years 1 to 9999.
        return None, None
    if isinstance(low, str):
        # The protocol lets a long string be cut, as long as the upper bound stays above it.
        is_short = len(high) <= _PREFIX or high[_PREFIX] == "\U0010ffff"
        return low[:_PREFIX], high if is_short else f"{high[:_PREFIX]}\U0010ffff"
    if isinstance(low, datetime.datetime):
        # Readers allow for the cut to milliseconds.
        return tuple(time.isoformat(timespec="milliseconds").replace("+00:00", "Z") for time in (low, high))  # type: ignore[return-value]
    if isinstance(low, float) and (pc.any(pc.is_nan(values)).as_py() or math.isinf(low) or math.isinf(high)):
        return None, None
    return low, high
