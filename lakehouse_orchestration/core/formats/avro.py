"""`encoding: avro`: records in Confluent's wire format, each read with its own writer's schema."""

from __future__ import annotations

import base64
import contextlib
import io
import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.core.formats.avro_schemas import layout
from lakehouse_orchestration.core.formats.envelope import Documents, Headers, KafkaKey, header
from lakehouse_orchestration.core.formats.json_encoding import json_key
from lakehouse_orchestration.core.json_values import ABSENT, Fraction, double_text, json_text
from lakehouse_orchestration.sources.writer_schema import WriterSchema

Respell = Callable[[Any], Any]
_TAG_LENGTHS = {b"\0": 5, b"\1": 17}


def _leading_tag(content: bytes | None) -> bytes | None:
    """0x00 and a schema's id, or 0x01 and its GUID."""
    length = _TAG_LENGTHS.get(content[:1], 0) if content else 0
    return content[:length] if content and 0 < length <= len(content) else None


def tag_and_body(content: bytes, headers: Headers, part: str) -> tuple[bytes | None, bytes]:
    """A schema's tag is in a header or, failing that, in front of the bytes."""
    if headers and (tag := _leading_tag(header(headers, f"__{part}_schema_id"))):
        return tag, content
    tag = _leading_tag(content)
    return tag, content[len(tag or b"") :]


def tags_in(records: pa.Table) -> set[bytes]:
    """Of every schema that the records may name."""
    found = set()
    for part in ("key", "value"):
        contents, has_headers = records[part], pc.is_valid(records["headers"])
        bare = contents.filter(pc.invert(has_headers))
        for first, length in _TAG_LENGTHS.items():
            found |= set(pc.binary_slice(bare.filter(pc.starts_with(bare, first)), 0, length).unique().to_pylist())
        pairs = zip(*(each.filter(has_headers).to_pylist() for each in (contents, records["headers"])), strict=True)
        found |= {tag_and_body(content, headers, part)[0] for content, headers in pairs if content is not None}
    return {tag for tag in found if _leading_tag(tag)}


class _Reader:
    """Gives a record as Kafka Connect's JSON would have it, so that one converter serves both."""

    def __init__(self, schema: WriterSchema) -> None:
        described = layout(schema)
        try:
            self._schema = fastavro.parse_schema(described.physical)
        except Exception:  # fastavro raises several kinds.
            raise ValueError("its schema is not valid Avro") from None
        self.connect, self._respell = described.connect, _respelling(described.physical)

    def __call__(self, body: bytes) -> Any:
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


_RESPELLED: dict[str, Respell] = {
    "bytes": lambda content: base64.b64encode(content).decode(),
    "double": _number(double_text),
    "float": _number(lambda number: double_text(number, repr(float(str(np.float32(number)))))),
}
_RESPELLED["fixed"] = _RESPELLED["bytes"]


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
    return _RESPELLED.get(kind)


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


class AvroEncoding:
    def __init__(self, schemas: Mapping[bytes, WriterSchema]) -> None:
        self._readers: dict[bytes | None, _Reader] = {}
        self._refusals: dict[bytes | None, str] = {None: "not Avro: the record names no schema"}
        for tag, schema in schemas.items():
            try:
                self._readers[tag] = _Reader(schema)
            except ValueError as error:
                label = uuid.UUID(bytes=tag[1:]) if tag[0] else int.from_bytes(tag[1:])
                self._refusals[tag] = f"{error}\nschema {label}"

    def key(self, content: bytes | None, headers: Headers) -> KafkaKey:
        tag, body = (None, b"") if content is None else tag_and_body(content, headers, "key")
        if tag is None:
            return json_key(content)
        with contextlib.suppress(KeyError):
            value = self._readers[tag](body)
            return KafkaKey(None if value is ABSENT else json_text(value), value, self._readers[tag].connect)
        return KafkaKey(None, ABSENT)

    def documents(self, values: pa.Array, headers: pa.Array) -> Iterator[Documents]:
        tagged: dict[bytes | None, dict[int, bytes]] = defaultdict(dict)
        tombstones = []
        for index, (content, own) in enumerate(zip(values.to_pylist(), headers.to_pylist(), strict=True)):
            if content is None:
                tombstones.append(index)
            else:
                tag, body = tag_and_body(content, own, "value")
                tagged[tag][index] = body
        if tombstones:
            yield Documents(np.array(tombstones), [ABSENT] * len(tombstones), tombstones=list(range(len(tombstones))))
        for tag, members in tagged.items():
            reader = self._readers.get(tag)
            bodies = list(map(reader, members.values())) if reader else [ABSENT] * len(members)
            unknown = f"the registry does not have the schema\ntag {(tag or b'').hex().upper()}"
            reason = "not valid Avro for its schema" if reader else self._refusals.get(tag, unknown)
            unreadable = {number: reason for number, body in enumerate(bodies) if body is ABSENT}
            yield Documents(np.array(list(members)), bodies, reader and reader.connect, unreadable=unreadable)
