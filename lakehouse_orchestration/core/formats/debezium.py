"""`format: debezium`: change envelopes, ordered by the source database's own positions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import columns
from lakehouse_orchestration.core.comparison import Indexes, Mask, is_among, is_set, numbers
from lakehouse_orchestration.core.convert.field import fields_of, schema_of
from lakehouse_orchestration.core.convert.times import LAST_MICROS
from lakehouse_orchestration.core.formats.envelope import NEEDS_KEY, Documents, Envelope, labelled, note
from lakehouse_orchestration.core.json_values import integers_in, integers_of, texts_of
from lakehouse_orchestration.core.objects import Objects

_OPERATIONS = {"r": columns.UPSERT, "c": columns.UPSERT, "u": columns.UPSERT, "d": columns.DELETE}
_OPERATIONS |= {"t": columns.TRUNCATE, "m": columns.MARKER}
_SNAPSHOT_ROWS, _SNAPSHOT_ENDS = ("true", "first", "first_in_data_collection"), ("last", "last_in_data_collection")
_SQL_SERVER_LSN = re.compile(r"[0-9a-f]{8}:[0-9a-f]{8}:[0-9a-f]{4}", re.IGNORECASE)

# Which records have a position, and its parts.
LogPosition = tuple[Mask, list[Indexes]]


def instants(*, millis: Sequence[Any], micros: Sequence[Any] | None = None) -> pa.Array:
    """In microseconds. Old connectors write 0 for a snapshot row's time, which gives NULL."""
    found = np.clip(numbers(integers_of(millis)), 0, LAST_MICROS // 1000 + 1) * 1000
    if micros is not None:
        exact = integers_of(micros)
        found = np.where(is_set(exact), numbers(exact), found)
    return pa.array(found, mask=(found < 1) | (found > LAST_MICROS))


def _postgres(source: Objects, _: Mask) -> LogPosition:
    """`sequence` is the text `["last commit's LSN","this change's LSN"]`; either may be null."""
    parts = pc.split_pattern(texts_of(source["sequence"]), ",")

    def part(index: int) -> pa.Array:
        item = pc.list_slice(parts, index, index + 1, return_fixed_size_list=True).values
        return integers_in(pc.ascii_trim(item, '[]" '))

    lsn = integers_of(source["lsn"])
    lsn = pc.coalesce(lsn, part(1)) if lsn.null_count else lsn
    # PostgreSQL sends changes in commit order, in which their own LSNs can run backwards.
    return is_set(lsn), [numbers(pc.max_element_wise(part(0), lsn)), numbers(lsn)]


def _binlog(source: Objects, in_snapshot: Mask) -> LogPosition:
    files = texts_of(source["file"]).dictionary_encode()
    number = integers_of([name.rpartition(".")[2] for name in files.dictionary.to_pylist()]).take(files.indices)
    place = integers_of(source["pos"])
    return is_set(place) & (is_set(number) | in_snapshot), [*map(numbers, (number, place, integers_of(source["row"])))]


def _sql_server(source: Objects, _: Mask) -> LogPosition:
    def halves(name: str) -> list[pa.Array]:
        texts = texts_of(source[name]).to_pylist()
        lsns = [int(text.replace(":", ""), 16) if _SQL_SERVER_LSN.fullmatch(text or "") else None for text in texts]
        return [pa.array([lsn and (lsn >> shift) % 2**40 for lsn in lsns], pa.int64()) for shift in (40, 0)]

    parts = [*halves("commit_lsn"), *halves("change_lsn"), integers_of(source["event_serial_no"])]
    return is_set(parts[0]), list(map(numbers, parts))


_CONNECTORS = {("postgresql",): _postgres, ("mysql", "mariadb"): _binlog, ("sqlserver",): _sql_server}


def _log_positions(source: Objects, connectors: pa.Array, in_snapshot: Mask) -> pa.Array:
    """Each change's place in its database's log. Empty where the record gives none."""
    lengths, matrix = np.zeros(len(source), np.int32), np.zeros((len(source), 8), np.int64)
    # Within one epoch, a snapshot's rows come before all that was streamed.
    matrix[:, 0] = ~in_snapshot
    for names, read in _CONNECTORS.items():
        wanted = (lengths == 0) & source.is_object & is_among(connectors, [*names, None])
        if wanted.any():
            has_position, parts = read(source, in_snapshot)
            lengths[wanted & has_position] = len(parts) + 1
            for index, part in enumerate(parts, 1):
                np.copyto(matrix[:, index], part, where=wanted & has_position)
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.array(matrix[np.arange(matrix.shape[1]) < lengths[:, None]]))


def envelope(table: Table, documents: Documents) -> Envelope:
    body = Objects(documents.bodies)
    source, codes, before = Objects(body["source"]), texts_of(body["op"]), body["before"]
    known = pc.index_in(codes, pa.array(list(_OPERATIONS)))
    operations = pc.if_else(documents.is_tombstone, columns.MARKER, pa.array(list(_OPERATIONS.values())).take(known))
    images, is_update = body["after"], is_among(codes, ["u"])
    for index in np.flatnonzero(is_among(codes, ["d"])).tolist():
        images[index] = before[index]
    rows, old_rows = Objects(images), Objects(before)
    if (old_rows.is_object & ~is_update).any():
        old_rows = Objects([image if is_wanted else None for image, is_wanted in zip(before, is_update, strict=True)])

    flags, connectors = texts_of(source["snapshot"]), texts_of(source["connector"])
    in_snapshot = is_among(flags, _SNAPSHOT_ROWS + _SNAPSHOT_ENDS)
    has_position = lacks_position = np.zeros(len(body), bool)
    positions = None
    if table.source.order == "source":
        positions = _log_positions(source, connectors, in_snapshot)
        has_position = numbers(pc.list_value_length(positions)) > 0
        lacks_position = ~has_position & is_among(connectors, [name for names in _CONNECTORS for name in names])

    is_upsert, is_change = is_among(operations, [columns.UPSERT]), ~is_among(operations, [columns.MARKER])
    problems: dict[int, str] = {}
    note(problems, is_change & ~is_set(codes), "not a Debezium envelope: it has no 'op'; check source.format")
    for index in np.flatnonzero(is_set(codes) & ~is_set(known)).tolist():
        problems[index] = f"unknown operation\n{codes[index].as_py()[:200]}"
    note(problems, is_upsert & ~rows.is_object, "the change has no 'after' row")
    if table.key:
        is_streamed = is_change & ~is_among(codes, ["r"]) & ~in_snapshot
        note(
            problems,
            is_streamed & lacks_position,
            "the change has no log position; if none has, set source.order to kafka",
        )
    else:
        note(problems, is_among(codes, ["u", "d", "t"]), NEEDS_KEY)

    emitted = instants(millis=body["ts_ms"], micros=body["ts_us"])
    return Envelope(
        operations,
        rows,
        fields_of(schema_of(fields_of(documents.schema), "after")),
        problems,
        old_rows=old_rows,
        source_positions=positions,
        times=pc.coalesce(instants(millis=source["ts_ms"], micros=source["ts_us"]), emitted),
        emitted=emitted,
        snapshots=labelled(
            len(body),
            (has_position & is_among(flags, _SNAPSHOT_ENDS), columns.SNAPSHOT_END),
            (has_position & in_snapshot, columns.SNAPSHOT_ROW),
            (lacks_position & is_upsert, columns.UNPOSITIONED),
        ),
    )
