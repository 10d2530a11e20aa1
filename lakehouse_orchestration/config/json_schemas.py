"""JSON Schemas of the two kinds of YAML file, for completion in editors."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from lakehouse_orchestration.config.settings import Settings
from lakehouse_orchestration.config.table import Table

_FOLDER = ".lakehouse/schemas"
SETTINGS_LINE = f"# yaml-language-server: $schema={_FOLDER}/lakehouse.json\n"
TABLE_LINE = f"# yaml-language-server: $schema=../{_FOLDER}/table.json\n"
_VARIABLE = {"type": "string", "pattern": r"\$\{"}


def _as_written(model: type[BaseModel]) -> dict[str, Any]:
    """In a file, any value may be empty or a ${VAR}, and a number may stand for a text."""
    schema = model.model_json_schema()
    for part in (schema, *schema["$defs"].values()):
        for name, own in part.get("properties", {}).items():
            shown = {key: own.pop(key) for key in ("description", "default") if key in own}
            own.pop("title", None)
            choices = [each for each in own.get("anyOf", [own]) if each != {"type": "null"}]
            numbers = (
                [{"type": "number"}]
                if any(each.get("type") == "string" and "enum" not in each for each in choices)
                else []
            )
            part["properties"][name] = shown | {"anyOf": [*choices, *numbers, _VARIABLE, {"type": "null"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def table_schema() -> dict[str, Any]:
    schema = _as_written(Table)
    del schema["properties"]["name"]
    # A file that overrides a mirrored table gives only what differs.
    del schema["required"], schema["$defs"]["Column"]["required"]
    types = ["string", "bigint", "int", "boolean", "decimal(12,2)", "double", "date", "timestamp", "timestamp_ntz"]
    schema["$defs"]["Column"] = {"anyOf": [{"type": "string", "examples": types}, schema["$defs"]["Column"]]}
    return schema


def settings_schema() -> dict[str, Any]:
    schema = _as_written(Settings)
    schema["properties"]["environments"]["anyOf"][0]["additionalProperties"] = {
        "anyOf": [{"$ref": "#"}, {"type": "null"}]
    }
    # An environment gives only what differs.
    for part in schema["$defs"].values():
        part.pop("required", None)
    return schema


def write_schemas(root: Path) -> None:
    (root / _FOLDER).mkdir(parents=True, exist_ok=True)
    for name, schema in (("lakehouse", settings_schema()), ("table", table_schema())):
        (root / _FOLDER / f"{name}.json").write_text(json.dumps(schema, indent=1))
