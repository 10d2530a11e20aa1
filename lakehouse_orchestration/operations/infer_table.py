"""Drafts a table file from the survey of a topic, and marks what its records do not tell."""

from __future__ import annotations

import fnmatch
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.operations.survey import Survey
from lakehouse_orchestration.sources.kafka import Kafka

MARK = "CHECK"
_BY_ALL_COLUMNS = "the records have no Kafka key, so all columns are the key, and rows that are alike are one row"


@dataclass(frozen=True)
class Draft:
    text: str
    doubts: list[str]


def matches(topic: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(topic, pattern.replace("\\.", ".").replace("..*", ".*"))


def matching_topics(kafka: Kafka, pattern: str, expected: Collection[str] = ()) -> list[str]:
    """`expected` are topics that count though Kafka may not have them yet."""
    topics = [topic for topic in kafka.topic_names() if not topic.startswith("_") or topic == pattern]
    found = sorted({*expected, *(topic for topic in topics if matches(topic, pattern))})
    if not found:
        raise UsageError(f"Kafka has no topic like '{pattern}'; {nearest(pattern, topics)[:300]}")
    return found


def table_names(topics: list[str]) -> dict[str, str]:
    """A topic's last part, or as many parts as tell it from the others."""

    def name(topic: str, parts: int) -> str:
        text = re.sub(r"[^a-z0-9]+", "_", "_".join(topic.lower().split(".")[-parts:])).strip("_")
        return (text if text[:1].isalpha() else f"t_{text}")[:100]

    def shortest(topic: str) -> str:
        unique = (
            parts for parts in range(1, 5) if [name(other, parts) for other in topics].count(name(topic, parts)) == 1
        )
        return name(topic, next(unique, 5))

    return {topic: shortest(topic) for topic in topics}


def _scalar(text: str) -> str:
    """As YAML, and safe from ${VAR}."""
    is_plain = re.fullmatch(r"[A-Za-z][\w.<>-]*", text, re.ASCII) and text.lower() not in ("true", "false", "null")
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable()).replace("${", "$${")


def as_yaml(declared: Mapping[str, Any], doubts: Mapping[tuple[str, ...], str | None] | None = None) -> str:
    """Each column, and each key of the source, is on a line of its own. `doubts` are comments, by a key's path."""

    def inline(value: Any) -> str:
        if isinstance(value, dict):
            pairs = (f"{_scalar(key)}: {inline(own)}" for key, own in value.items())
            return inline(value["type"]) if list(value) == ["type"] else f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(inline, value))}]"
        return _scalar(value) if isinstance(value, str) else json.dumps(value)

    def marked(*path: str) -> str:
        return f"  # {MARK}: {doubt}" if (doubt := (doubts or {}).get(path)) else ""

    lines = []
    for key, value in declared.items():
        if isinstance(value, dict):
            lines += [
                f"{key}:",
                *(f"  {_scalar(name)}: {inline(own)}{marked(key, name)}" for name, own in value.items()),
            ]
        else:
            lines.append(f"{key}: {inline(value)}{marked(key)}")
    return "\n".join(lines) + "\n"


def likely_partitions(surveys: Mapping[str, Survey]) -> dict[str, list[str]]:
    """By a topic, those that are named after it and have its fields, as the partitions of a PostgreSQL table do."""
    changes = {topic: list(own.guesses) for topic, own in surveys.items() if own.source["format"] == "debezium"}
    found = {
        topic: [other for other, same in changes.items() if other.startswith(f"{topic}_") and same == fields]
        for topic, fields in changes.items()
    }
    return {topic: others for topic, others in found.items() if others}


def draft(found: Survey) -> Draft:
    names = found.column_names
    columns: dict[str, dict[str, Any]] = {
        names[field]: {"type": str(guess.type)} | ({} if names[field] == field else {"from": field})
        for field, guess in found.guesses.items()
    }
    key, key_doubt = [names[field] for field in found.key], found.key_doubt
    if not key and found.has_old_rows:
        key, key_doubt = list(columns), _BY_ALL_COLUMNS
        for column in columns.values():
            # A key holds single values, so a nested one is kept as JSON.
            column |= {"nullable": True} | ({"type": "string"} if parse_type(column["type"]).is_nested else {})
    declared = {"source": dict(found.source), "key": key, "columns": columns}
    doubts: dict[tuple[str, ...], str | None] = {
        ("key",): key_doubt,
        **{("columns", names[field]): own.doubt for field, own in found.guesses.items()},
    }
    return Draft(
        as_yaml(declared, doubts), [f"{_scalar(path[-1])}: {doubt}" for path, doubt in doubts.items() if doubt]
    )
