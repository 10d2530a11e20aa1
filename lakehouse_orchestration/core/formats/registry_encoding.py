"""Records in Confluent's wire format, each read with the schema that it names: Avro, Protobuf or JSON Schema."""

from __future__ import annotations

import importlib
import uuid
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.core.comparison import Indexes, Mask, mask
from lakehouse_orchestration.core.formats.envelope import Documents, KafkaKey
from lakehouse_orchestration.core.formats.json_encoding import FEW, json_key
from lakehouse_orchestration.core.headers import Headers, has_header, header
from lakehouse_orchestration.core.json_values import ABSENT, json_text
from lakehouse_orchestration.sources.writer_schema import TAG_LENGTHS, WriterSchema

# By the registry's name for a kind of schema: its `source.encoding`, and its name in messages.
KINDS = {"AVRO": ("avro", "Avro"), "PROTOBUF": ("protobuf", "Protobuf"), "JSON": ("json-schema", "JSON Schema")}


class Reader(Protocol):
    """Gives records as Kafka Connect's JSON would have them, so that one converter serves all encodings."""

    def split(self, body: bytes) -> tuple[Hashable, bytes]:
        """Which of the schema's types a record has, and the rest of its bytes."""

    def connect(self, which: Hashable) -> dict[str, Any] | None: ...

    def read(self, which: Hashable, body: bytes) -> Any:
        """ABSENT unless the bytes are exactly one record."""


@runtime_checkable
class Scanning(Protocol):
    """A reader that can also read many records at once, of one of its schema's types."""

    scanned_type: Hashable

    def scan(self, bodies: pa.Array) -> tuple[Sequence[Any], Mask]:
        """Some of the records, and which ones they are. The others are left to `read`."""


def reader_of(schema: WriterSchema) -> Reader:
    """Raises ValueError, with the reason, for a schema that cannot be read."""
    if schema.kind not in KINDS:
        raise ValueError(f"its schema is of the unknown kind {schema.kind}")
    # Importing each kind's library is left to the tables that need it.
    module = importlib.import_module(f"{__package__}.{KINDS[schema.kind][0].replace('-', '_')}")
    reader: Reader = module.Reader(schema)
    return reader


def _leading_tag(content: bytes | None) -> bytes | None:
    """0x00 and a schema's id, or 0x01 and its GUID."""
    length = TAG_LENGTHS.get(content[:1], 0) if content else 0
    return content[:length] if content and 0 < length <= len(content) else None


def tag_and_body(content: bytes, headers: Headers, part: str) -> tuple[bytes | None, bytes]:
    """A schema's tag is in a header or, failing that, in front of the bytes."""
    if headers and (tag := _leading_tag(named := header(headers, f"__{part}_schema_id"))):
        # For Protobuf, the header also says which of the schema's messages this is.
        return tag, (named or b"")[len(tag) :] + content
    tag = _leading_tag(content)
    return tag, content[len(tag or b"") :]


def tags_in(records: pa.Table) -> set[bytes]:
    """Of every schema that the records may name."""
    found = set()
    for part in ("key", "value"):
        contents, has_headers = records[part], pa.array(has_header(records["headers"], f"__{part}_schema_id"))
        bare = contents.filter(pc.invert(has_headers))
        for first, length in TAG_LENGTHS.items():
            found |= set(pc.binary_slice(bare.filter(pc.starts_with(bare, first)), 0, length).unique().to_pylist())
        pairs = zip(*(each.filter(has_headers).to_pylist() for each in (contents, records["headers"])), strict=True)
        found |= {tag_and_body(content, headers, part)[0] for content, headers in pairs if content is not None}
    return {tag for tag in found if _leading_tag(tag)}


class RegistryEncoding:
    def __init__(self, encoding: str, schemas: Mapping[bytes, WriterSchema]) -> None:
        self._kind, self._name = next((kind, name) for kind, (own, name) in KINDS.items() if own == encoding)
        self._schemas, self._readers = schemas, dict[bytes | None, Reader]()
        self._refusals: dict[bytes | None, str] = {None: f"not {self._name}: the record names no schema"}
        for tag, schema in schemas.items():
            label = uuid.UUID(bytes=tag[1:]) if tag[0] else int.from_bytes(tag[1:])
            try:
                self._readers[tag] = reader_of(schema)
            except ValueError as error:
                self._refusals[tag] = f"{error}\nschema {label}"
            if schema.kind != self._kind:
                self._refusals[tag] = f"its schema is {schema.kind}, not {self._name}\nschema {label}"

    def key(self, content: bytes | None, headers: Headers) -> KafkaKey:
        tag, body = (None, b"") if content is None else tag_and_body(content, headers, "key")
        if tag is None:
            return json_key(content)
        if (reader := self._readers.get(tag)) is None:
            return KafkaKey(None, ABSENT)
        which, body = reader.split(body)
        value = reader.read(which, body)
        return KafkaKey(None if value is ABSENT else json_text(value), value, reader.connect(which))

    def documents(self, values: pa.Array, headers: pa.Array) -> Iterator[Documents]:
        is_left, is_bare = np.ones(len(values), bool), ~has_header(headers, "__value_schema_id")
        for tag, reader in self._readers.items():
            if tag and isinstance(reader, Scanning) and tag not in self._refusals:
                places = np.flatnonzero(mask(pc.starts_with(values, tag)) & is_bare)
                if len(places) >= FEW:
                    bodies, fits = reader.scan(pc.binary_slice(values.take(places), len(tag), 2**31))
                    is_left[places[fits]] = False
                    if fits.any():
                        yield Documents(places[fits], bodies, reader.connect(reader.scanned_type))
        yield from self._one_by_one(values.filter(is_left), headers.filter(is_left), np.flatnonzero(is_left))

    def _one_by_one(self, values: pa.Array, headers: pa.Array, places: Indexes) -> Iterator[Documents]:
        tagged: dict[bytes | None, dict[int, bytes]] = defaultdict(dict)
        tombstones = []
        for index, content, own in zip(places.tolist(), values.to_pylist(), headers.to_pylist(), strict=True):
            if content is None:
                tombstones.append(index)
            else:
                tag, body = tag_and_body(content, own, "value")
                tagged[tag][index] = body
        if tombstones:
            yield Documents(np.array(tombstones), [ABSENT] * len(tombstones), tombstones=list(range(len(tombstones))))
        for tag, members in tagged.items():
            if tag in self._readers and tag not in self._refusals:
                yield from self._read(self._readers[tag], members)
                continue
            reason = self._refusals.get(tag, f"the registry does not have the schema\ntag {(tag or b'').hex().upper()}")
            yield Documents(
                np.array(list(members)), [ABSENT] * len(members), unreadable=dict.fromkeys(range(len(members)), reason)
            )

    def _read(self, reader: Reader, members: dict[int, bytes]) -> Iterator[Documents]:
        by_type: dict[Hashable, dict[int, Any]] = defaultdict(dict)
        for index, content in members.items():
            which, body = reader.split(content)
            by_type[which][index] = reader.read(which, body)
        for which, own in by_type.items():
            bodies, reason = list(own.values()), f"not valid {self._name} for its schema"
            unreadable = {number: reason for number, body in enumerate(bodies) if body is ABSENT}
            yield Documents(np.array(list(own)), bodies, reader.connect(which), unreadable=unreadable)
