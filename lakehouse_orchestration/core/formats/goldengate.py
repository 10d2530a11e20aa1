"""`format: goldengate`: Oracle GoldenGate's JSON, in the order of `pos`, since `op_ts` can run backwards."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import DELETE, MARKER, TRUNCATE, UPSERT
from lakehouse_orchestration.core.comparison import Mask, is_among, is_set, numbers
from lakehouse_orchestration.core.formats.envelope import (
    NO_POSITION,
    Documents,
    Envelope,
    log_positions,
    note,
    note_missing_parts,
    old_keys_in,
    only_of,
    operations_of,
    written_instants,
)
from lakehouse_orchestration.core.formats.format import Format, no_key
from lakehouse_orchestration.core.json_values import texts_of
from lakehouse_orchestration.core.objects import Objects
from lakehouse_orchestration.core.value_columns import chosen, only_where

_OPERATIONS = {"I": UPSERT, "U": UPSERT, "D": DELETE, "T": TRUNCATE}


def is_own(bodies: Objects) -> Mask:
    return bodies.has("op_type") & (bodies.has("pos") | bodies.has("op_ts"))


def envelope(table: Table, documents: Documents) -> Envelope:
    body, problems = Objects(documents.bodies), dict[int, str]()
    codes, before = texts_of(body["op_type"]), body["before"]
    operations = only_of(table, operations_of(codes, _OPERATIONS, documents, problems), problems, body["table"])
    is_update, rows = is_among(codes, ["U"]), Objects(chosen(is_among(codes, ["D"]), before, body["after"]))
    # The trail file's number and the place in it, which together are too long for one integer.
    digits = texts_of(body["pos"])
    digits = pc.ascii_lpad(pc.if_else(pc.match_substring_regex(digits, r"^\d{1,36}$"), digits, None), 36, "0")
    halves = (numbers(pc.utf8_slice_codeunits(digits, start, start + 18).cast(pa.int64())) for start in (0, 18))
    found = Envelope(
        operations,
        rows,
        None,
        problems,
        old_rows=old_keys_in(table, rows, only_where(is_update, before)),
        source_positions=log_positions(table, is_set(digits), *halves),
        times=written_instants(table, body["op_ts"]),
        # By default a trail has only the columns that an update changed.
        is_partial=is_update,
    )
    note_missing_parts(table, found, is_update)
    if table.key and table.source.order == "source":
        note(problems, ~is_set(digits) & ~is_among(operations, [MARKER]), NO_POSITION)
    return found


FORMAT = Format(envelope, is_own, key=no_key, key_names="primary_keys", table_name=[["table"]])
