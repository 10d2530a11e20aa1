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
from lakehouse_orchestration.core.formats.envelope import Documents, KafkaKey
from lakehouse_orchestration.core.formats.json_scan import like_the_sample
from lakehouse_orchestration.core.headers import Headers
from lakehouse_orchestration.core.json_values import (
    ABSENT,
    encode,
    field_of,
    parse,
    text_of,
    why_refused,
)
from lakehouse_orchestration.sources.writer_schema import TAG_LENGTHS

# With fewer records than this, looking for what they share costs more than it saves.
FEW = 300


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
        """Records that look like a sample of them are read together, and the others one by one."""
        is_empty = numbers(pc.binary_length(values)) == 0
        rest, is_worth_it = np.flatnonzero(~is_empty), True
        while len(rest) >= FEW and is_worth_it:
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
        if type(document) is not dict or (not tail and ("payload" if self._is_envelope else "schema") in document):
            return None, places
        unlike = places[:0]
        if head:
            shares = mask(pc.and_(pc.starts_with(values, head), pc.ends_with(values, tail)))
            values = pc.binary_slice(values.filter(shares), len(head), -1 if tail else 2**31)
            places, unlike = places[shares], places[~shares]
        bodies, fit = like_the_sample(values, sample[len(head) : len(sample) - len(tail)])
        return Documents(places[fit], bodies, schema), np.concatenate([unlike, places[~fit]])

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
        if (text := _text(content)) is not None:
            return why_refused(text.encode())
        is_csv = self._table.source.encoding == "csv"
        return "not valid UTF-8" + ("; set source.csv.charset, such as windows-1252" if is_csv else "")
