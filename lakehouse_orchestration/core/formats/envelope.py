"""What an encoding makes of records' bytes, and what a format then says about each record."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core.comparison import Indexes, Mask
from lakehouse_orchestration.core.objects import Objects

Headers = list[dict[str, Any]] | None
NEEDS_KEY = "an update, delete or truncate needs 'key' in the table file"


@dataclass
class Documents:
    """Some of a batch's records, parsed, that share one Kafka Connect schema or have none.

    `places` are their indexes in the batch. A body that could not be parsed is ABSENT, and `unreadable` says why.
    """

    places: Indexes
    bodies: Sequence[Any]
    schema: Any = None
    tombstones: list[int] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.bodies)

    @property
    def is_tombstone(self) -> Mask:
        found = np.zeros(len(self), bool)
        found[self.tombstones] = True
        return found


@dataclass(frozen=True)
class KafkaKey:
    """`text` is None for a key that is absent or no text. `value` is ABSENT where the text is no JSON."""

    text: str | None
    value: Any
    schema: Any = None


class Encoding(Protocol):
    def documents(self, values: pa.Array, headers: pa.Array) -> Iterator[Documents]: ...

    def key(self, content: bytes | None, headers: Headers) -> KafkaKey: ...


@dataclass
class Envelope:
    """One value for each record. Times are in microseconds; where one is NULL, the record's Kafka time is taken."""

    operations: pa.Array
    rows: Objects
    row_fields: list[Any] | None
    problems: dict[int, str]
    old_rows: Objects | None = None
    source_positions: pa.Array | None = None
    times: pa.Array | None = None
    emitted: pa.Array | None = None
    snapshots: pa.Array | None = None
    is_metadata: Callable[[str], bool] | None = None


def note(problems: dict[int, str], records: Mask, reason: str) -> None:
    """Give a reason to those of the records that have none yet."""
    for index in np.flatnonzero(records).tolist():
        problems.setdefault(index, reason)


def labelled(count: int, *cases: tuple[Mask, str | None], otherwise: str | None = None) -> pa.Array:
    """For each record, the label of the first case that holds."""
    chosen = np.select([holds for holds, _ in cases], range(len(cases)), len(cases)) if cases else np.zeros(count, int)
    return pa.array([*(label for _, label in cases), otherwise], pa.string()).take(chosen)


def header(headers: Headers, name: str) -> bytes | None:
    return next((each["value"] for each in reversed(headers or ()) if each["key"] == name), None)
