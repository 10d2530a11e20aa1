"""`encoding: json` and `csv`: records as JSON text, with or without an embedded Kafka Connect schema."""

from __future__ import annotations

import codecs
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.comparison import Indexes, mask, numbers
from lakehouse_orchestration.core.formats.envelope import Documents, Headers, KafkaKey
from lakehouse_orchestration.core.formats.known import FORMATS
from lakehouse_orchestration.core.json_values import (
    ABSENT,
    MAX_DEPTH,
    encode,
    field_of,
    has_every_key,
    may_be_too_deep,
    parse,
    text_of,
)
from lakehouse_orchestration.core.objects import Objects, Shape, struct_decoder
from lakehouse_orchestration.sources.writer_schema import TAG_LENGTHS

# With fewer records than this, looking for what they share costs more than it saves.
_FEW = 16
_MAX_SHAPE_FIELDS = 2000


def _payload(content: bytes) -> bytes:
    """Without a schema registry's prefix or a byte order mark. No JSON text starts with either."""
    tag = TAG_LENGTHS.get(content[:1], len(content))
    return content[tag:] if len(content) > tag else content.removeprefix(codecs.BOM_UTF8)


def _text(content: bytes | None) -> str | None:
    with contextlib.suppress(UnicodeDecodeError):
        return None if content is None else _payload(content).decode()
    return None


def json_key(content: bytes | None) -> KafkaKey:
    text = _text(content)
    value = ABSENT if text is None else parse(text)
    return KafkaKey(text, value, field_of(value, "schema") or None)


class JsonEncoding:
    def __init__(self, table: Table) -> None:
        self._table, self._is_envelope = table, table.source.has_debezium_envelopes

    def key(self, content: bytes | None, headers: Headers) -> KafkaKey:
        return json_key(content)

    def documents(self, values: pa.Array, headers: pa.Array) -> Iterator[Documents]:
        """Records that look like a sample of them are parsed together, and the others one by one."""
        is_empty = numbers(pc.binary_length(values)) == 0
        rest, is_worth_it = np.flatnonzero(~is_empty), True
        while len(rest) >= _FEW and is_worth_it:
            alike, unlike = self._like_the_sample(values if len(rest) == len(values) else values.take(rest), rest)
            if alike:
                yield alike
            rest, is_worth_it = unlike, len(unlike) < 0.75 * len(rest)
        places = np.concatenate([np.flatnonzero(is_empty), rest])
        yield from self._one_by_one(values.take(places).to_pylist(), places)

    def _has_schema(self, document: Any) -> bool:
        if self._is_envelope:
            return text_of(field_of(document, "op")) is None and field_of(document, "payload") is not ABSENT
        fields = field_of(document, "schema", "fields")
        is_described = isinstance(fields, list) and bool(fields) and text_of(field_of(fields[0], "field")) is not None
        declared = set(map(self._table.field_of, self._table.columns))
        if {"schema", "payload"} <= declared:
            is_described = is_described and field_of(document, "payload", "payload") is not ABSENT
        return field_of(document, "schema", "type") == "struct" and (is_described or "payload" not in declared)

    def _like_the_sample(self, values: pa.Array, places: Indexes) -> tuple[Documents | None, Indexes]:
        """The records that have the middle one's schema and fields, and the places of the others."""
        sample = values[len(values) // 2].as_py()
        document, schema = parse(_payload(sample)), None
        head, tail = sample[: len(sample) - len(_payload(sample))], b""
        if self._has_schema(document):
            if list(document) != ["schema", "payload"] or not sample.endswith(b"}"):
                return None, places
            written = msgspec.json.decode(_payload(sample), type=dict[str, msgspec.Raw])["payload"]
            head, tail = sample[: sample.rindex(bytes(written))], b"}"
            document, schema = document["payload"], document["schema"]
        shape = self._shape(document)
        if not shape or (not tail and ("payload" if self._is_envelope else "schema") in document):
            return None, places
        unlike = places[:0]
        if head:
            shares = mask(pc.and_(pc.starts_with(values, head), pc.ends_with(values, tail)))
            values = pc.binary_slice(values.filter(shares), len(head), -1 if tail else 2**31)
            places, unlike = places[shares], places[~shares]
        bodies, fit = _parsed_as(shape, values)
        return Documents(places[fit], bodies, schema), np.concatenate([unlike, places[~fit]])

    def _shape(self, document: Any) -> Shape | None:
        def fields(value: Any) -> Shape | None:
            if not isinstance(value, dict) or len(value) > _MAX_SHAPE_FIELDS:
                return None
            # msgspec takes no field name that JSON has to escape.
            return tuple((name, None) for name in value) if b"\\" not in encode(list(value)) else None

        if not fields(document):
            return None
        own = FORMATS[self._table.source.format]
        row = next(filter(None, (fields(document.get(name)) for name in reversed(own.rows))), None)
        inner = dict.fromkeys(own.rows, row) | {name: fields(document.get(name)) for name in own.objects}
        return tuple((name, inner.get(name)) for name in document)

    def _one_by_one(self, values: list[bytes | None], places: Indexes) -> Iterator[Documents]:
        members: dict[bytes, list[tuple[int, Any, bool]]] = defaultdict(list)
        schemas: dict[bytes, Any] = {b"": None}
        for index, content in enumerate(values):
            body, label = parse(_payload(content)) if content else ABSENT, b""
            if has_schema := self._has_schema(body):
                body, schema = body.get("payload", ABSENT), body.get("schema")
                schemas.setdefault(label := encode(schema), schema)
            # Old converters wrap a tombstone too.
            members[label].append((index, body, content is None or (has_schema and body is None)))
        for label, group in members.items():
            documents = Documents(places[[each[0] for each in group]], [each[1] for each in group], schemas[label])
            for number, (index, body, is_tombstone) in enumerate(group):
                if is_tombstone:
                    documents.tombstones.append(number)
                elif body is ABSENT and not label:
                    documents.unreadable[number] = self._why_unreadable(values[index])
            yield documents

    def _why_unreadable(self, content: bytes | None) -> str:
        if _text(content) is not None:
            return "not valid JSON"
        is_csv = self._table.source.encoding == "csv"
        return "not valid UTF-8" + ("; set source.csv.charset, such as windows-1252" if is_csv else "")


def _parsed_as(shape: Shape, values: pa.Array) -> tuple[list[Any], Any]:
    """The records that `parse` would accept and that have this shape, and which ones they are."""
    decode, contents = struct_decoder(shape).decode, values.to_pylist()
    bodies: list[Any] = []
    remaining = iter(contents)
    while len(bodies) < len(contents):
        try:
            bodies.extend(map(decode, remaining))
        except (ValueError, RecursionError):
            bodies.append(None)
    fit = np.fromiter(map(bool, bodies), bool, len(bodies))
    for index in np.flatnonzero(numbers(pc.binary_length(values)) >= 2 * MAX_DEPTH).tolist():
        fit[index] &= not may_be_too_deep(contents[index])
    if fit.all() and _most_keys(values) == _keys_of(shape, bodies):
        return bodies, fit
    # Checked in runs, which is quicker than one by one or all at once.
    kept = np.flatnonzero(fit).tolist()
    if not fit.all():
        contents, bodies = [contents[index] for index in kept], [bodies[index] for index in kept]
    for start in range(0, len(kept), 256):
        run = slice(start, start + 256)
        if not has_every_key(b"".join(contents[run]), bodies[run]):
            fit[kept[run]] = list(map(has_every_key, contents[run], bodies[run]))
    return bodies if fit.sum() == len(kept) else [body for body, n in zip(bodies, kept, strict=True) if fit[n]], fit


def _most_keys(values: pa.Array) -> int:
    """The texts have no more keys than this: each has a colon after its quote, or after white space."""
    start, end = np.frombuffer(values.buffers()[1], np.int32)[[values.offset, values.offset + len(values)]]
    text = np.frombuffer(values.buffers()[2], np.uint8)[start:end]
    # In pieces that stay in the processor's cache.
    pieces = (text[at : at + 100_001] for at in range(0, len(text), 100_000))
    return sum(int(np.count_nonzero((piece[1:] == ord(":")) & (piece[:-1] <= ord('"')))) for piece in pieces)


def _keys_of(shape: Shape, bodies: list[Any]) -> int:
    """Those that the shape names. If the texts can have no more, none of them has a key twice."""
    objects = Objects(bodies)
    return len(shape) * len(bodies) + sum(len(inner) * sum(map(bool, objects[name])) for name, inner in shape if inner)
