"""Every format by its name in a table file, and how to tell them apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.comparison import Mask
from lakehouse_orchestration.core.formats import (
    canal,
    debezium,
    debezium_flat,
    dms,
    goldengate,
    maxwell,
    mongodb,
    plain,
)
from lakehouse_orchestration.core.formats.envelope import Documents, Envelope, KafkaKey, labelled
from lakehouse_orchestration.core.json_values import ABSENT
from lakehouse_orchestration.core.objects import Objects

LOOKS_LIKE = "the record looks like format: "


@dataclass(frozen=True)
class Format:
    envelope: Callable[[Table, Documents], Envelope]
    is_own: Callable[[Objects], Mask]
    # The fields of a record that hold objects with the same fields from record to record: rows, and others.
    rows: Sequence[str] = ()
    objects: Sequence[str] = ()
    # What the Kafka key says of the row's key.
    key: Callable[[KafkaKey], KafkaKey] = lambda key: key
    # The field of a record that lists the columns of the primary key.
    key_names: str | None = None
    # Where a record names its source table, in a format whose topics may hold several: the path of each part.
    table_name: Sequence[Sequence[str]] = ()
    # The Connect fields of a record's rows, in a format that has its own way of giving their types.
    described: Callable[[Any], list[Any]] = lambda _: []


def _no_key(_: KafkaKey) -> KafkaKey:
    return KafkaKey(None, ABSENT)


_IN_DATABASE = [["database"], ["table"]]
_IN_METADATA = [["metadata", "schema-name"], ["metadata", "table-name"]]
# A record is of the first format that calls it its own.
FORMATS = {
    "debezium": Format(debezium.envelope, debezium.is_own, ("before", "after"), ("source",)),
    "debezium-mongodb": Format(mongodb.envelope, mongodb.is_own, (), ("source",), mongodb.key),
    "canal": Format(
        canal.envelope, canal.is_own, (), ("mysqlType", "sqlType"), _no_key, "pkNames", _IN_DATABASE, canal.described
    ),
    "maxwell": Format(maxwell.envelope, maxwell.is_own, ("data",), (), _no_key, "primary_key_columns", _IN_DATABASE),
    "dms": Format(dms.envelope, dms.is_own, ("data",), ("metadata",), _no_key, None, _IN_METADATA),
    "goldengate": Format(
        goldengate.envelope, goldengate.is_own, ("before", "after"), (), _no_key, "primary_keys", [["table"]]
    ),
    "debezium-flat": Format(debezium_flat.envelope, debezium_flat.is_own),
    "plain": Format(plain.envelope, lambda bodies: bodies.is_object),
}


def formats_of(bodies: Sequence[Any]) -> pa.Array:
    """The name of each record's format. NULL for one that is no object."""
    objects = Objects(bodies)
    return labelled(len(bodies), *((each.is_own(objects), name) for name, each in FORMATS.items()))
