"""What an encoding makes of records' bytes, and what a format then says about each record."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.column import Column
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import DELETE, MARKER, TRUNCATE, UPSERT
from lakehouse_orchestration.core.comparison import Indexes, Mask, is_among, is_set, numbers, where
from lakehouse_orchestration.core.convert.field import Field
from lakehouse_orchestration.core.convert.scalars import convert_scalars
from lakehouse_orchestration.core.convert.times import LAST_MICROS
from lakehouse_orchestration.core.headers import Headers
from lakehouse_orchestration.core.json_values import integers_of, texts_of
from lakehouse_orchestration.core.objects import Objects
from lakehouse_orchestration.core.value_columns import (
    Structs,
    absent_among,
    chosen,
    only_where,
    picked,
)

# As the last part of a position: after every number that a source gives.
LAST = 2**63 - 1
_TIME = Column.model_validate({"type": "timestamp", "nanoseconds": "cut"})
NO_POSITION = "the change has no log position; if none has, set source.order to kafka"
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

    def repeated(self, records: Indexes) -> Documents:
        """Each of them as often as `records` names it."""
        numbered, tombstones = list(enumerate(records.tolist())), set(self.tombstones)
        return Documents(
            self.places[records],
            picked(self.bodies, records),
            self.schema,
            [index for index, record in numbered if record in tombstones],
            {index: self.unreadable[record] for index, record in numbered if record in self.unreadable},
        )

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
    # Where a record can hold several changes: the record that each comes from.
    records: Indexes | None = None
    # The updates in which an absent field keeps its value.
    is_partial: Mask | None = None
    # For changes from a MySQL binlog: what `on_servers` gives.
    binlog: pa.Array | None = None


def note(problems: dict[int, str], records: Mask, reason: str) -> None:
    """Give a reason to those of the records that have none yet."""
    for index in np.flatnonzero(records).tolist():
        problems.setdefault(index, reason)


def labelled(count: int, *cases: tuple[Mask, str | None], otherwise: str | None = None) -> pa.Array:
    """For each record, the label of the first case that holds."""
    chosen = np.select([holds for holds, _ in cases], range(len(cases)), len(cases)) if cases else np.zeros(count, int)
    return pa.array([*(label for _, label in cases), otherwise], pa.string()).take(chosen)


def operations_of(
    codes: pa.Array, known: Mapping[str, str], documents: Documents, problems: dict[int, str]
) -> pa.Array:
    """Each record's operation by its format's code for it. An unknown code is a problem."""
    found = pc.index_in(codes, pa.array(list(known)))
    for index in np.flatnonzero(is_set(codes) & ~is_set(found)).tolist():
        problems[index] = f"unknown operation\n{codes[index].as_py()[:200]}"
    operations = pa.array(list(known.values())).take(found)
    return pc.if_else(documents.is_tombstone, MARKER, operations) if documents.tombstones else operations


def only_of(table: Table, operations: pa.Array, problems: dict[int, str], *name_parts: Sequence[Any]) -> pa.Array:
    """With `source.table`, the changes of other source tables become markers."""
    if not table.source.table:
        return operations
    names = pc.binary_join_element_wise(*map(texts_of, name_parts), ".")
    others = [name for name in names.unique().drop_null().to_pylist() if not fnmatchcase(name, table.source.table)]
    is_other = is_among(names, others)
    for index in np.flatnonzero(is_other).tolist():
        problems.pop(index, None)
    return pc.if_else(is_other, MARKER, operations)


def note_missing_parts(table: Table, found: Envelope, is_update: Mask) -> Envelope:
    """For the formats that say which row was deleted only by that row."""
    note(
        found.problems,
        ~is_set(found.operations),
        f"not a change in the format {table.source.format}; check source.format",
    )
    note(found.problems, is_among(found.operations, [UPSERT, DELETE]) & ~found.rows.is_object, "the change has no row")
    if not table.key:
        is_own = ~is_among(found.operations, [MARKER])
        note(found.problems, (is_update & is_own) | is_among(found.operations, [DELETE, TRUNCATE]), NEEDS_KEY)
    return found


def old_keys_in(table: Table, rows: Objects, earlier: Sequence[Any], prefix: str = "") -> Objects:
    """The key that each update began with, from the `earlier` values of the fields that it changed."""
    fields, before = list(map(table.field_of, table.key)), Objects(earlier)
    old = [before[prefix + name] for name in fields]
    keys = {name: chosen(absent_among(own), rows[name], own) for name, own in zip(fields, old, strict=True)}
    has_changed = ~np.all([np.ones(len(rows), bool), *map(absent_among, old)], axis=0)
    return Objects(only_where(has_changed, Structs(keys, np.ones(len(rows), bool))))


def log_positions(table: Table, has_position: Mask, *parts: Indexes) -> pa.Array | None:
    """The parts of each record's position as one list, which is empty where it has none."""
    if table.source.order != "source":
        return None
    offsets = pa.array(np.concatenate([[0], np.cumsum(has_position * len(parts))]), pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.array(np.stack(parts, axis=1)[has_position].ravel(), pa.int64()))


def instants(*, millis: Sequence[Any], micros: Sequence[Any] | None = None) -> pa.Array:
    """In microseconds. Old connectors write 0 for a snapshot row's time, which gives NULL."""
    found = np.clip(numbers(integers_of(millis)), 0, LAST_MICROS // 1000 + 1) * 1000
    if micros is not None:
        exact = integers_of(micros)
        found = np.where(is_set(exact), numbers(exact), found)
    return pa.array(found, mask=(found < 1) | (found > LAST_MICROS))


def written_instants(table: Table, texts: Sequence[Any]) -> pa.Array:
    """In microseconds, and in UTC where a text names no zone. NULL for what is no time."""
    field = Field("", _TIME.data_type, _TIME, table.source, None)
    return convert_scalars(texts, field)[0].cast(pa.int64())


def on_servers(places: Any, server_ids: Any) -> pa.Array:
    """Places in a binlog, each with the id of the server that wrote it, or 0."""
    fields = {"place": places, "server": pa.array(numbers(integers_of(server_ids)))}
    return where(is_set(places), pa.table(fields).to_struct_array().combine_chunks())


def binlog_places(files: pa.Array, places: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The number of each file, such as `bin.000012`, and the two as one number that orders them."""
    names = files.dictionary_encode()
    number = integers_of([name.rpartition(".")[2] for name in names.dictionary.to_pylist()]).take(names.indices)
    both = numbers(number).clip(0, 2**23 - 1) << 40 | numbers(places).clip(0, 2**40 - 1)
    return number, pa.array(both, mask=~(is_set(number) & is_set(places)))
