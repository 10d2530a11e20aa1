"""`encoding: json-schema`: JSON whose schema in the registry gives the types, as Confluent's converter writes them."""

from __future__ import annotations

import json
from collections.abc import Hashable
from typing import Any

from lakehouse_orchestration.config.types import MAX_TYPE_DEPTH
from lakehouse_orchestration.core.json_values import parse
from lakehouse_orchestration.sources.writer_schema import WriterSchema

_TYPES = {"integer": "int64", "number": "double", "boolean": "boolean", "string": "string", "array": "array"}
_FORMATS = {"date": "IsoDate", "date-time": "ZonedTimestamp"}


class Reader:
    def __init__(self, schema: WriterSchema) -> None:
        try:
            self._documents = dict(schema.references) | {"": json.loads(schema.text)}
            self._connect = self._described(self._documents[""], "", 0)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ValueError("its schema is not valid JSON Schema") from None

    def split(self, body: bytes) -> tuple[Hashable, bytes]:
        return None, body

    def connect(self, _: Hashable) -> dict[str, Any]:
        return self._connect

    def read(self, _: Hashable, body: bytes) -> Any:
        return parse(body)

    def _described(self, node: Any, document: str, depth: int) -> dict[str, Any]:
        """As a Connect schema. It is empty where a value can be of several types."""
        if not isinstance(node, dict) or depth > 2 * MAX_TYPE_DEPTH:
            return {}
        if "$ref" in node:
            name, _, pointer = node["$ref"].partition("#")
            target = self._documents[name or document]
            for step in pointer.split("/")[1:]:
                target = target[step]
            return self._described(target, name or document, depth + 2)
        kinds = node.get("type", [])
        choices = (
            node.get("oneOf")
            or node.get("anyOf")
            or ([] if isinstance(kinds, str) else [node | {"type": kind} for kind in kinds])
        )
        if real := [each for each in choices if each.get("type") != "null"]:
            return self._described(real[0], document, depth + 1) if len(real) == 1 else {}
        found = {
            "type": node.get("connect.type") or _TYPES.get(str(kinds)),
            "parameters": node.get("connect.parameters", {}),
        }
        is_logical = str(node.get("title")).startswith(("io.debezium.", "org.apache.kafka.connect."))
        found["name"] = node["title"] if is_logical else _FORMATS.get(node.get("format", ""))
        if "properties" in node:
            own = sorted(node["properties"].items(), key=lambda each: each[1].get("connect.index", 0))
            fields = [self._described(inner, document, depth + 1) | {"field": name} for name, inner in own]
            return found | {"type": "struct", "fields": fields}
        if isinstance(values := node.get("additionalProperties"), dict):
            return found | {"type": "map", "values": self._described(values, document, depth + 1)}
        return found | ({"items": self._described(node.get("items"), document, depth + 1)} if kinds == "array" else {})
