"""`encoding: avro`: a record, read with its writer's schema."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core.comparison import Mask
from lakehouse_orchestration.core.formats.avro_scan import scanned
from lakehouse_orchestration.core.formats.avro_schemas import layout
from lakehouse_orchestration.core.json_values import ABSENT, Fraction, double_text
from lakehouse_orchestration.sources.writer_schema import WriterSchema

Respell = Callable[[Any], Any]


class Reader:
    """Gives a record as Kafka Connect's JSON would have it, so that one converter serves both."""

    scanned_type = None

    def __init__(self, schema: WriterSchema) -> None:
        described = layout(schema)
        try:
            self._schema = fastavro.parse_schema(described.physical)
        except Exception:  # fastavro raises several kinds.
            raise ValueError("its schema is not valid Avro") from None
        self._physical = described.physical
        self._connect, self._respell = described.connect, _respelling(described.physical)

    def split(self, body: bytes) -> tuple[Hashable, bytes]:
        return None, body

    def connect(self, _: Hashable) -> dict[str, Any]:
        return self._connect

    def scan(self, bodies: pa.Array) -> tuple[Sequence[Any], Mask]:
        return scanned(bodies, self._physical, RESPELLED)

    def read(self, _: Hashable, body: bytes) -> Any:
        """ABSENT unless the bytes are exactly one record."""
        stream = io.BytesIO(body)
        try:
            value = fastavro.schemaless_reader(stream, self._schema, None)
        except Exception:  # As above.
            return ABSENT
        if stream.tell() < len(body):
            return ABSENT
        return self._respell(value) if self._respell else value


def _number(text: Callable[[float], str]) -> Respell:
    return lambda number: Fraction(text(number)) if math.isfinite(number) else double_text(number)


RESPELLED: dict[str, Respell] = {
    "bytes": lambda content: base64.b64encode(content).decode(),
    "double": _number(double_text),
    "float": _number(lambda number: double_text(number, repr(float(str(np.float32(number)))))),
}
RESPELLED["fixed"] = RESPELLED["bytes"]


def _respelling(schema: Any) -> Respell | None:
    """None where fastavro's value needs no change."""
    if isinstance(schema, list):
        return _of_union(schema)
    kind = schema if isinstance(schema, str) else schema["type"]
    if kind == "record":
        fields = [(each["name"], inner) for each in schema["fields"] if (inner := _respelling(each["type"]))]

        def of_record(record: dict[str, Any]) -> dict[str, Any]:
            for name, respell in fields:
                record[name] = respell(record[name])
            return record

        return of_record if fields else None
    if kind == "array" and (item := _respelling(schema["items"])):
        return lambda items: [item(each) for each in items]
    if kind == "map" and (entry := _respelling(schema["values"])):
        return lambda entries: {key: entry(value) for key, value in entries.items()}
    return RESPELLED.get(kind)


def _of_union(schema: list[Any]) -> Respell | None:
    """A union of several types is an object with a field for each, of which one is set."""
    members = [member for member in schema if member != "null"]
    if members in (["int", "long"], ["long", "int"], ["float", "double"], ["double", "float"]):
        members = ["long" if "long" in members else "double"]
    respellings = list(map(_respelling, members))
    if len(members) < 2:
        only = next(iter(respellings), None)
        return only and (lambda value: None if value is None else only(value))

    def of_several(value: Any) -> Any:
        if value is None:
            return None
        own = next(n for n, member in enumerate(members) if fastavro.validate(value, member, raise_errors=False))
        respell = respellings[own]
        return {f"member{n}": None for n in range(len(members))} | {
            f"member{own}": respell(value) if respell else value
        }

    return of_several
