"""Turns a table's expectations into a flat list with unique names, reading suite files on the way."""

import json
import re
from pathlib import Path
from typing import Any

from lakehouse_orchestration.config.quality import Expectation
from lakehouse_orchestration.config.yaml_files import Misdeclared


def flatten(declared: list[Expectation], root: Path) -> list[Expectation]:
    flat: dict[str, Expectation] = {}
    for index, entry in enumerate(declared):
        members = _suite(entry, root / entry.suite, index) if entry.suite else [entry]
        for member in members:
            if member.name in flat:
                raise Misdeclared("two expectations have this name", "expectations", index, "name")
            stem = member.name or re.sub(
                r"[^A-Za-z0-9]+", "_", f"{member.type} {member.arguments.get('column', '')}"
            ).strip("_")
            name, count = stem, 1
            while name in flat:
                count += 1
                name = f"{stem}_{count}"
            flat[name] = member.model_copy(update={"name": name})
    return list(flat.values())


def _suite(entry: Expectation, path: Path, index: int) -> list[Expectation]:
    def member(stored: dict[str, Any]) -> Expectation:
        # Suites from before Great Expectations 1.0 say `expectation_type`.
        kind = stored.get("type") or stored["expectation_type"]
        own = {"type": kind, "on_fail": entry.on_fail, "scope": entry.scope}
        return Expectation.model_validate(stored.get("kwargs", {}) | own)

    try:
        return [member(stored) for stored in json.loads(path.read_bytes())["expectations"]]
    except OSError as error:
        problem = f"cannot read {path}: {error.strerror}"
    except json.JSONDecodeError as error:
        problem = f"{path}:{error.lineno} is not valid JSON: {error.msg}"
    except (KeyError, TypeError, AttributeError, ValueError):
        problem = f"{path} is not a Great Expectations suite: it needs 'expectations', each with 'type' and 'kwargs'"
    raise Misdeclared(problem, "expectations", index, "suite")
