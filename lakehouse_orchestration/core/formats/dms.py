"""`format: dms`: what AWS DMS writes to Kafka, and the rows of the Parquet files that it writes to S3.

`metadata.timestamp` is when DMS sent a change, and has ties. With transaction details, changes are ordered by the time
of their commit. Transaction ids do not rise with commits in every database, so Kafka's order decides the rest.
"""

from __future__ import annotations

import numpy as np
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import DELETE, MARKER, TRUNCATE, UNPOSITIONED, UPSERT
from lakehouse_orchestration.core.comparison import Mask, is_among, is_set, numbers
from lakehouse_orchestration.core.formats.envelope import (
    Documents,
    Envelope,
    labelled,
    log_positions,
    note_missing_parts,
    old_keys_in,
    only_of,
    operations_of,
    written_instants,
)
from lakehouse_orchestration.core.formats.format import Format, no_key
from lakehouse_orchestration.core.json_values import texts_of
from lakehouse_orchestration.core.objects import Objects

_OPERATIONS = {"load": UPSERT, "insert": UPSERT, "update": UPSERT, "delete": DELETE, "truncate-table": TRUNCATE}
_OPERATIONS |= {"I": UPSERT, "U": UPSERT, "D": DELETE, "control": MARKER}
# A before-image is beside the row's own fields, or in an object of its own.
_BEFORE_PREFIX, _BEFORE = "BI_", "before-image"


def is_own(bodies: Objects) -> Mask:
    return Objects(bodies["metadata"]).has("record-type")


def envelope(table: Table, documents: Documents) -> Envelope:
    if table.source.encoding == "parquet":
        return _of_files(table, documents)
    body, problems = Objects(documents.bodies), dict[int, str]()
    metadata, rows = Objects(body["metadata"]), Objects(body["data"])
    codes = texts_of(metadata["operation"])
    is_control = is_among(texts_of(metadata["record-type"]), ["control"]) & ~is_among(codes, ["truncate-table"])
    operations = operations_of(pc.if_else(is_control, "control", codes), _OPERATIONS, documents, problems)
    is_copied, committed = is_among(codes, ["load"]), written_instants(table, metadata["commit-timestamp"])
    has_image = Objects(body[_BEFORE]).is_object.any()
    found = Envelope(
        only_of(table, operations, problems, metadata["schema-name"], metadata["table-name"]),
        rows,
        None,
        problems,
        old_rows=old_keys_in(table, rows, body[_BEFORE])
        if has_image
        else old_keys_in(table, rows, body["data"], _BEFORE_PREFIX),
        source_positions=log_positions(table, is_set(committed) & ~is_copied, numbers(committed)),
        times=pc.coalesce(committed, written_instants(table, metadata["timestamp"])),
        snapshots=labelled(len(body), (is_copied, UNPOSITIONED)),
        is_metadata=lambda name: name.startswith(_BEFORE_PREFIX),
    )
    return note_missing_parts(table, found, is_among(codes, ["update"]))


def _of_files(table: Table, documents: Documents) -> Envelope:
    """The rows of a full load have no `Op`. Their files are named LOAD…, which sorts after the changes' dates."""
    rows, problems = Objects(documents.bodies), dict[int, str]()
    codes = texts_of(rows["Op"])
    found = Envelope(
        operations_of(codes.fill_null("load"), _OPERATIONS, documents, problems),
        rows,
        None,
        problems,
        source_positions=log_positions(table, rows.is_object, is_set(codes).astype(np.int64)),
        is_metadata=lambda name: name == "Op",
    )
    return note_missing_parts(table, found, is_among(codes, ["U"]))


FORMAT = Format(
    envelope,
    is_own,
    key=no_key,
    table_name=[["metadata", "schema-name"], ["metadata", "table-name"]],
)
