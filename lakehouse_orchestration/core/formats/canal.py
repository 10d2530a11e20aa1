"""`format: canal`: Canal's flat messages. One holds all the rows of a statement, each value as a string.

`es` is whole seconds and `id` numbers a batch, so the order is Kafka's, and then a row's place in its message.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import DELETE, MARKER, TRUNCATE, UPSERT
from lakehouse_orchestration.core.comparison import Mask, is_among
from lakehouse_orchestration.core.formats.envelope import (
    Documents,
    Envelope,
    instants,
    note_missing_parts,
    old_keys_in,
    only_of,
    operations_of,
)
from lakehouse_orchestration.core.formats.format import Format, no_key
from lakehouse_orchestration.core.json_values import field_of, texts_of
from lakehouse_orchestration.core.objects import Objects

_OPERATIONS = {"INSERT": UPSERT, "UPDATE": UPSERT, "DELETE": DELETE, "TRUNCATE": TRUNCATE}
_OPERATIONS |= dict.fromkeys(
    ("CREATE", "ALTER", "ERASE", "QUERY", "RENAME", "CINDEX", "DINDEX", "GTID", "MHEARTBEAT"), MARKER
)


_TYPES = {"tinyint": "smallint", "smallint": "int", "mediumint": "int", "year": "int", "bigint": "bigint"}
_TYPES |= {"int": "int", "integer": "int", "float": "float", "double": "double", "date": "date"}
# A TIMESTAMP is written in the zone of Canal's host, which no record names.
_TYPES |= dict.fromkeys(("datetime", "timestamp"), "timestamp_ntz")
_TYPES |= dict.fromkeys(("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"), "binary")
_UNSIGNED = {"int": "bigint", "integer": "bigint", "bigint": "decimal(20,0)"}


def _column_type(mysql_type: str) -> str:
    if found := re.match(r"decimal\((\d+), ?(\d+)\)", mysql_type):
        return found[0] if int(found[1]) <= 38 else "string"
    name = re.split(r"\W", mysql_type)[0]
    return (_TYPES | _UNSIGNED if "unsigned" in mysql_type else _TYPES).get(name, "string")


def described(body: Any) -> list[Any]:
    types = field_of(body, "mysqlType")
    named = types.items() if isinstance(types, dict) else ()
    return [{"field": name, "column_type": _column_type(str(kind).lower())} for name, kind in named]


def is_own(bodies: Objects) -> Mask:
    return bodies.has("isDdl") & bodies.has("type")


def envelope(table: Table, documents: Documents) -> Envelope:
    """It has one value for each row, and one for a message with none."""
    body, problems = Objects(documents.bodies), dict[int, str]()
    codes = texts_of(body["type"])
    operations = operations_of(codes, _OPERATIONS, documents, problems)
    operations = only_of(table, operations, problems, body["database"], body["table"])
    has_rows = is_among(operations, [UPSERT, DELETE]).tolist()
    data = [
        rows if wanted and type(rows) is list and rows else [None]
        for rows, wanted in zip(body["data"], has_rows, strict=True)
    ]
    earlier = [
        each
        for rows, old in zip(data, body["old"], strict=True)
        for each in (old if type(old) is list and len(old) == len(rows) else [None] * len(rows))
    ]
    records, rows = np.repeat(np.arange(len(body)), list(map(len, data))), Objects([row for own in data for row in own])
    found = Envelope(
        operations.take(records),
        rows,
        None,
        {index: problems[record] for index, record in enumerate(records.tolist()) if record in problems}
        if problems
        else {},
        old_rows=old_keys_in(table, rows, earlier),
        times=instants(millis=body["es"]).take(records),
        records=records,
    )
    return note_missing_parts(table, found, is_among(codes, ["UPDATE"])[records])


FORMAT = Format(
    envelope,
    is_own,
    key=no_key,
    key_names="pkNames",
    table_name=[["database"], ["table"]],
    described=described,
)
