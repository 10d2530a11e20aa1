"""`format: debezium`: change envelopes, ordered by the source database's own positions."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import columns
from lakehouse_orchestration.core.comparison import Indexes, Mask, is_among, is_set, numbers, where
from lakehouse_orchestration.core.convert.field import fields_of, schema_of
from lakehouse_orchestration.core.formats.envelope import (
    LAST,
    NEEDS_KEY,
    NO_POSITION,
    Documents,
    Envelope,
    binlog_places,
    instants,
    labelled,
    note,
    on_servers,
    operations_of,
)
from lakehouse_orchestration.core.formats.format import Format
from lakehouse_orchestration.core.json_values import integers_in, integers_of, texts_of
from lakehouse_orchestration.core.objects import Objects
from lakehouse_orchestration.core.value_columns import chosen, only_where

OPERATIONS = {"r": columns.UPSERT, "c": columns.UPSERT, "u": columns.UPSERT, "d": columns.DELETE}
OPERATIONS |= {"t": columns.TRUNCATE, "m": columns.MARKER}
_SNAPSHOT_ROWS, _SNAPSHOT_ENDS = ("true", "first", "first_in_data_collection"), ("last", "last_in_data_collection")
_NEEDS_ROW_KEY = (
    f"{NEEDS_KEY}; if the source table has none, list all columns there, each with 'nullable: true', "
    "and run `lakehouse backfill --full` on the table"
)
_SQL_SERVER_LSN = re.compile(r"[0-9a-f]{8}:[0-9a-f]{8}:[0-9a-f]{4}", re.IGNORECASE)

# Which records have a position, and its parts.
LogPosition = tuple[Mask, list[Indexes]]


def _postgres(source: Objects, _: Mask) -> LogPosition:
    """`sequence` is the text `["last commit's LSN","this change's LSN"]`; either may be null."""
    parts = pc.split_pattern(texts_of(source["sequence"]), ",")

    def part(index: int) -> pa.Array:
        item = pc.list_slice(parts, index, index + 1, return_fixed_size_list=True).values
        return integers_in(pc.ascii_trim(item, '[]" '))

    lsn = integers_of(source["lsn"])
    lsn = pc.coalesce(lsn, part(1)) if lsn.null_count else lsn
    # PostgreSQL sends changes in commit order, in which their own LSNs can run backwards.
    commit, own = numbers(part(0), -1), numbers(lsn)
    # A read-only incremental snapshot has the last commit's LSN as its own, and so comes before all of the next commit.
    is_between = (
        (commit == own) & is_among(texts_of(source["snapshot"]), ["incremental"]) if (commit == own).any() else False
    )
    return is_set(lsn), [np.maximum(commit, own), np.where(is_between, 0, own)]


def _binlog(source: Objects, in_snapshot: Mask) -> LogPosition:
    """`row` starts again in each of the events that share a place, so Kafka's order decides among those."""
    place = integers_of(source["pos"])
    number, _ = binlog_places(texts_of(source["file"]), place)
    last = np.where(in_snapshot, numbers(integers_of(source["row"])), LAST)
    return is_set(place) & (is_set(number) | in_snapshot), [numbers(number), numbers(place), last]


def _oracle(source: Objects, _: Mask) -> LogPosition:
    """Transactions take effect in the order of their commits."""
    own = integers_of(source["scn"])
    return is_set(own), [numbers(pc.coalesce(integers_of(source["commit_scn"]), own)), numbers(own)]


def _sql_server(source: Objects, _: Mask) -> LogPosition:
    def halves(name: str) -> list[pa.Array]:
        texts = texts_of(source[name]).to_pylist()
        lsns = [int(text.replace(":", ""), 16) if _SQL_SERVER_LSN.fullmatch(text or "") else None for text in texts]
        return [pa.array([lsn and (lsn >> shift) % 2**40 for lsn in lsns], pa.int64()) for shift in (40, 0)]

    parts = [*halves("commit_lsn"), *halves("change_lsn"), integers_of(source["event_serial_no"])]
    return is_set(parts[0]), list(map(numbers, parts))


_CONNECTORS = {("postgresql",): _postgres, ("mysql", "mariadb"): _binlog, ("sqlserver",): _sql_server}
_CONNECTORS[("oracle",)] = _oracle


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
    problems: dict[int, str] = {}
    operations = operations_of(codes, OPERATIONS, documents, problems)
    rows = Objects(chosen(is_among(codes, ["d"]), before, body["after"]))

    flags, connectors = texts_of(source["snapshot"]), texts_of(source["connector"])
    in_snapshot = is_among(flags, _SNAPSHOT_ROWS + _SNAPSHOT_ENDS)
    has_position = lacks_position = np.zeros(len(body), bool)
    positions = binlog = None
    if table.source.order == "source":
        positions = _log_positions(source, connectors, in_snapshot)
        has_position = numbers(pc.list_value_length(positions)) > 0
        lacks_position = ~has_position & is_among(connectors, [name for names in _CONNECTORS for name in names])
        if (is_binlog := is_among(connectors, ["mysql", "mariadb"])).any():
            _, places = binlog_places(texts_of(source["file"]), integers_of(source["pos"]))
            binlog = on_servers(where(is_binlog, places), source["server_id"])

    is_upsert, is_change = is_among(operations, [columns.UPSERT]), ~is_among(operations, [columns.MARKER])
    note(problems, is_change & ~is_set(codes), "not a Debezium envelope: it has no 'op'; check source.format")
    note(problems, is_upsert & ~rows.is_object, "the change has no 'after' row")
    if table.key:
        is_streamed = is_change & ~is_among(codes, ["r"]) & ~in_snapshot
        note(problems, is_streamed & lacks_position, NO_POSITION)
    else:
        # PostgreSQL's REPLICA IDENTITY FULL, and MySQL always.
        note(problems, is_among(codes, ["u"]) & Objects(before).is_object, _NEEDS_ROW_KEY)
        note(problems, is_among(codes, ["u", "d", "t"]), NEEDS_KEY)

    emitted = instants(millis=body["ts_ms"], micros=body["ts_us"])
    return Envelope(
        operations,
        rows,
        fields_of(schema_of(fields_of(documents.schema), "after")),
        problems,
        old_rows=Objects(only_where(is_among(codes, ["u"]), before)),
        source_positions=positions,
        times=pc.coalesce(instants(millis=source["ts_ms"], micros=source["ts_us"]), emitted),
        emitted=emitted,
        binlog=binlog,
        snapshots=labelled(
            len(body),
            (has_position & is_among(flags, _SNAPSHOT_ENDS), columns.SNAPSHOT_END),
            (has_position & in_snapshot, columns.SNAPSHOT_ROW),
            (lacks_position & is_upsert, columns.UNPOSITIONED),
        ),
    )


def is_own(bodies: Objects) -> Mask:
    has_image = bodies.has("after") | bodies.has("before")
    return bodies.has("op") & has_image & ~is_among(texts_of(Objects(bodies["source"])["connector"]), ["mongodb"])


FORMAT = Format(envelope, is_own)
