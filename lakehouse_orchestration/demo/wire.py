"""Rows as Debezium's PostgreSQL connector writes them, with no embedded schema."""

from __future__ import annotations

import base64
import datetime
import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

Row = dict[str, Any]
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


@dataclass(frozen=True)
class Message:
    topic: str
    key: bytes
    value: bytes | None
    at: datetime.datetime


def as_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=_encoded).encode()


def _encoded(value: Decimal | datetime.datetime) -> str:
    if isinstance(value, datetime.datetime):
        return f"{value:%Y-%m-%dT%H:%M:%S.%fZ}"
    cents = int(value * 100)
    return base64.b64encode(cents.to_bytes(cents.bit_length() // 8 + 1, signed=True)).decode()


def milliseconds(at: datetime.datetime) -> int:
    return (at - _EPOCH) // datetime.timedelta(milliseconds=1)


def change(table: str, operation: str, key: Row, row: Row | None, lsn: int, at: datetime.datetime) -> Message:
    source = {
        "connector": "postgresql",
        "name": "shop",
        "db": "shop",
        "schema": "public",
        "table": table,
        "snapshot": "false",
    }
    place = {"ts_ms": milliseconds(at), "sequence": json.dumps([str(lsn - 1), str(lsn)]), "lsn": lsn}
    envelope = {
        "before": None if row else key,
        "after": row,
        "source": source | place,
        "op": operation,
        "ts_ms": milliseconds(at),
    }
    return Message(f"shop.public.{table}", as_json(key), as_json(envelope), at)
