"""`format: debezium-flat`: rows as Debezium's ExtractNewRecordState leaves them.

They are taken in Kafka order: `__source_lsn` alone misorders, and a tombstone has no position at all.
"""

from dataclasses import replace

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import DELETE
from lakehouse_orchestration.core.comparison import Mask, is_among, where
from lakehouse_orchestration.core.formats import plain
from lakehouse_orchestration.core.formats.envelope import NEEDS_KEY, Documents, Envelope, instants, labelled, note
from lakehouse_orchestration.core.formats.format import Format
from lakehouse_orchestration.core.json_values import texts_of
from lakehouse_orchestration.core.objects import Objects


def envelope(table: Table, documents: Documents) -> Envelope:
    found = plain.envelope(table, documents)
    rows = found.rows
    is_delete = is_among(texts_of(rows["__deleted"]), ["true"]) | is_among(texts_of(rows["__op"]), ["d"])
    if not table.key:
        note(found.problems, is_delete, NEEDS_KEY)
    return replace(
        found,
        operations=where(~is_delete, found.operations, labelled(len(rows), otherwise=DELETE)),
        times=instants(millis=rows["__source_ts_ms"]),
        is_metadata=lambda name: name.startswith("__"),
    )


def is_own(bodies: Objects) -> Mask:
    return bodies.has("__deleted") | bodies.has("__op") | bodies.has("__source_ts_ms")


FORMAT = Format(envelope, is_own)
