"""Reads a few raw records in Python, to find out what they hold."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lakehouse_orchestration.config.source import Source
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import UPSERT
from lakehouse_orchestration.core.comparison import is_among
from lakehouse_orchestration.core.convert.field import fields_of, schema_of
from lakehouse_orchestration.core.fields import field_names
from lakehouse_orchestration.core.formats.envelope import Documents
from lakehouse_orchestration.core.formats.known import FORMATS
from lakehouse_orchestration.core.formats.registry_encoding import KINDS, Reader, reader_of, tag_and_body
from lakehouse_orchestration.core.headers import Headers
from lakehouse_orchestration.core.inference import Sample, load_json, unwrap
from lakehouse_orchestration.core.json_values import ABSENT, encode, parse
from lakehouse_orchestration.sources.registry import Registry
from lakehouse_orchestration.sources.writer_schema import TAG_LENGTHS, WriterSchema

_MOST_MESSAGES = 200


@dataclass(frozen=True)
class Opened:
    """A record's key or value, with its Connect schema. That is empty where it has none."""

    payload: Any
    schema: dict[str, Any]
    encoding: str = "json"

    @property
    def field_names(self) -> list[str]:
        return list(self.payload) if isinstance(self.payload, dict) else []


class Sampler:
    def __init__(self, registry: Registry | None) -> None:
        self._registry, self._readers = registry, dict[bytes, tuple[Reader, str] | None]()

    def _reader(self, tag: bytes) -> tuple[Reader, str] | None:
        if tag not in self._readers:
            self._readers[tag] = None
            if self._registry and (schema := self._registry.schema(tag)):
                with contextlib.suppress(ValueError):
                    self._readers[tag] = reader_of(schema), KINDS[schema.kind][0]
        return self._readers[tag]

    def open(self, content: bytes, headers: Headers, part: str = "value") -> Opened:
        tag, body = tag_and_body(content, headers, part)
        if not (found := tag and self._reader(tag)):
            return Opened(*unwrap(parse(content[TAG_LENGTHS.get(content[:1], 0) :].removeprefix(b"\xef\xbb\xbf"))))
        reader, encoding = found
        which, body = reader.split(body)
        return Opened(reader.read(which, body), reader.connect(which) or {}, encoding)


def headers_of(pairs: Sequence[tuple[str, Any]] | Mapping[str, Any] | None) -> Headers:
    """A Kafka message's headers, as bronze has them."""
    return [{"key": key, "value": value} for key, value in dict(pairs or ()).items()]


def samples_of(records: Sequence[Opened], source: Source) -> list[Sample]:
    """The rows that the records insert or update, as the source's format finds them."""
    table = Table.model_validate({"name": "sample", "source": source, "columns": {"id": "string"}})
    own, samples = FORMATS[source.format], []
    for record in (each for each in records if each.payload is not ABSENT):
        found = own.envelope(table, Documents(np.arange(1), [record.payload], record.schema or None))
        is_metadata = found.is_metadata or (lambda _: False)
        described = (each for each in found.row_fields or own.described(record.payload) if isinstance(each, dict))
        fields = [each for each in described if not is_metadata(str(each.get("field")))]
        rows = [row for row, wanted in zip(found.rows, is_among(found.operations, [UPSERT]), strict=True) if wanted]
        for row in filter(lambda row: isinstance(row, dict), rows):
            kept = {name: value for name, value in row.items() if not is_metadata(name)}
            samples.append(Sample(load_json(encode(kept)) or {}, fields))
        samples += [Sample({}, fields)] if fields and not rows else []
    return samples


def row_fields(schema: WriterSchema, table: Table) -> list[dict[str, Any]]:
    """Those of a registry's schema. Raises ValueError if it is unreadable.

    Only a record says which message of a Protobuf file it is, so that is taken to be the one with most of the columns.
    """
    reader, choices = reader_of(schema), []
    declared = {field for name, column in table.columns.items() for field in field_names(table, name, column)}
    messages: list[Hashable] = [(index,) for index in range(_MOST_MESSAGES)]
    for which in messages if schema.kind == "PROTOBUF" else [reader.split(b"")[0]]:
        fields = fields_of(reader.connect(which))
        choices.append((fields_of(schema_of(fields, "after")) if table.source.has_debezium_envelopes else fields) or [])
    return max(choices, key=lambda fields: sum(each.get("field") in declared for each in fields))
