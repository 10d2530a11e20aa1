"""Reads a few raw records in Python, to find out what they hold."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from lakehouse_orchestration.core.formats.avro_schemas import layout, row_fields
from lakehouse_orchestration.core.inference import Sample, load_json, unwrap
from lakehouse_orchestration.sources.registry import Registry

_TAG_LENGTHS = {0: 5, 1: 17}


def avro_description(content: bytes, header: bytes | None, registry: Registry | None) -> dict[str, Any] | None:
    """The Connect schema of an Avro record, or None for any other."""
    tagged = header or content
    length = _TAG_LENGTHS.get(tagged[0], 0) if tagged else 0
    if registry and 0 < length <= len(tagged) and (found := registry.schema(tagged[:length])):
        with contextlib.suppress(ValueError):
            return layout(found).connect
    return None


def unpacked(content: bytes, header: bytes | None, registry: Registry | None) -> tuple[Any, dict[str, Any]]:
    """A record's payload and schema. An Avro record's schema says all, so its payload is left empty."""
    described = avro_description(content, header, registry)
    return ({}, described) if described is not None else unwrap(load_json(content))


def sample_of(
    value: bytes, headers: Mapping[str, bytes | None], record_format: str, registry: Registry | None
) -> Sample:
    payload, described = unpacked(value, headers.get("__value_schema_id"), registry)
    is_envelope = record_format == "debezium"
    row = payload.get("after") if is_envelope and isinstance(payload, dict) else payload
    sample = Sample(row if isinstance(row, dict) else {}, row_fields(described, is_envelope=is_envelope))
    if record_format != "debezium-flat":
        return sample
    own = {name: value for name, value in sample.row.items() if not name.startswith("__")}
    return Sample(own, [each for each in sample.fields if not str(each.get("field")).startswith("__")])
