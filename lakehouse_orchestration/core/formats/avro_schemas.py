"""An Avro schema as it is to be read, and as Kafka Connect would describe it.

Logical types are taken out, so that a decoded record looks like Connect's JSON and one converter serves both.
"""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass
from typing import Any

from lakehouse_orchestration.sources.writer_schema import WriterSchema

_PRIMITIVES = {
    "null": "string",
    "boolean": "boolean",
    "int": "int32",
    "long": "int64",
    "float": "float",
    "double": "double",
    "bytes": "bytes",
    "string": "string",
}
_LOGICAL = {
    "decimal": "Decimal",
    "date": "Date",
    "time-millis": "Time",
    "time-micros": "MicroTime",
    "timestamp-millis": "Timestamp",
    "timestamp-micros": "MicroTimestamp",
    "timestamp-nanos": "NanoTimestamp",
}


@dataclass(frozen=True)
class AvroLayout:
    physical: Any
    connect: dict[str, Any]


def layout(schema: WriterSchema) -> AvroLayout:
    """Raises ValueError, with the reason, for a schema that cannot be read."""
    walker = _Walker()
    try:
        for reference in schema.references:
            walker.walk(reference, "", ())
        return AvroLayout(*walker.walk(json.loads(schema.text), "", ()))
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError):
        raise ValueError("its schema is not valid Avro") from None


class _Walker:
    def __init__(self) -> None:
        self._named: dict[str, tuple[Any, str]] = {}
        self._count = 0

    def walk(self, node: Any, namespace: str, inside: tuple[str, ...]) -> tuple[Any, dict[str, Any]]:
        if isinstance(node, list):
            members = [self.walk(member, namespace, inside) for member in node]
            real = [connect for physical, connect in members if physical != "null"]
            return [physical for physical, _ in members], real[0] | {"optional": len(members) > 1} if len(
                real
            ) == 1 else {}
        if isinstance(node, str):
            if node in _PRIMITIVES:
                return node, {"type": _PRIMITIVES[node]}
            node, namespace = self._named.get(f"{namespace}.{node}") or self._named[node]
        kind = node["type"]
        if kind in ("record", "enum", "fixed"):
            physical, connect = self._named_type(node, namespace, inside)
        elif kind in ("array", "map"):
            slot = "items" if kind == "array" else "values"
            inner, described = self.walk(node[slot], namespace, inside)
            physical, connect = {"type": kind, slot: inner}, {"type": kind, slot: described}
        else:
            physical, connect = self.walk(kind, namespace, inside)
        logical = node.get("logicalType", "")
        if name := node.get("connect.name") or _LOGICAL.get(logical.removeprefix("local-")):
            parameters = {"scale": node.get("scale", 0)} if logical == "decimal" else {}
            parameters |= {"connect.decimal.precision": node["precision"]} if "precision" in node else {}
            connect = connect | {"name": name, "parameters": parameters | node.get("connect.parameters", {})}
            connect["zoned"] = logical.startswith("timestamp")
        return physical, connect

    def _named_type(self, node: dict[str, Any], namespace: str, inside: tuple[str, ...]) -> tuple[Any, dict[str, Any]]:
        own_namespace, _, name = node["name"].rpartition(".")
        inner_namespace = own_namespace or node.get("namespace", namespace) or ""
        full_name = f"{inner_namespace}.{name}".lstrip(".")
        if full_name in inside:
            raise ValueError(f"its schema is recursive ({full_name}), which no column can hold")
        self._named[full_name] = (node, namespace)
        # Each use is written out under a name of its own.
        self._count += 1
        physical: dict[str, Any] = {"type": node["type"], "name": f"type_{self._count}"}
        if node["type"] == "enum":
            return physical | {"symbols": node["symbols"]}, {"type": "string"}
        if node["type"] == "fixed":
            return physical | {"size": node["size"]}, {"type": "bytes"}
        physical["fields"], described = [], []
        for field in node["fields"]:
            inner, connect = self.walk(field["type"], inner_namespace, (*inside, full_name))
            physical["fields"].append({"name": field["name"], "type": inner})
            default = field.get("default")
            if isinstance(default, str) and connect.get("type") == "bytes":
                default = base64.b64encode(default.encode("latin-1")).decode()
            described.append(connect | {"field": field["name"], "default": default})
        if len({field["name"].lower() for field in node["fields"]}) < len(described):
            raise ValueError(f"fields of {full_name} differ only by case")
        return physical, {"type": "struct", "fields": described}
