"""Drafts a table file from a topic's real records, and marks what they do not tell."""

from __future__ import annotations

import fnmatch
import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Message

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.source import Source
from lakehouse_orchestration.config.table import MAX_COLUMNS
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.core.inference import column_name, guess_fields
from lakehouse_orchestration.ingest.samples import avro_description, sample_of, unpacked
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.sources.registry import Registry
from lakehouse_orchestration.storage.project import Project

MARK = "CHECK"
_PER_END = 200


@dataclass(frozen=True)
class Draft:
    text: str
    doubts: list[str]


def matching_topics(kafka: Kafka, pattern: str) -> list[str]:
    topics = [topic for topic in kafka.topic_names() if not topic.startswith("_") or topic == pattern]
    found = [topic for topic in topics if fnmatch.fnmatchcase(topic, pattern.replace("\\.", ".").replace("..*", ".*"))]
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


def _headers(message: Message) -> dict[str, Any]:
    return dict(message.headers() or ())


def _messages(kafka: Kafka, topic: str) -> list[Message]:
    """The oldest records and the newest, since a table's columns change."""
    state = kafka.describe([topic])[topic]
    middles = {number: max(state.starts[number], end - _PER_END) for number, end in state.ends.items()}
    oldest = {(topic, number): (state.starts[number], middle) for number, middle in middles.items()}
    newest = {(topic, number): (middle, state.ends[number]) for number, middle in middles.items()}
    return [*kafka.sample(oldest, _PER_END), *kafka.sample(newest, _PER_END)]


def _field_names(payload: Any, described: dict[str, Any]) -> list[str]:
    own = list(payload) if isinstance(payload, dict) else []
    return own or [field.get("field") for field in described.get("fields") or () if isinstance(field, dict)]


def _format_of(names: list[str]) -> str:
    if "op" in names and ("after" in names or "before" in names):
        return "debezium"
    return "debezium-flat" if {"__deleted", "__op", "__source_ts_ms"} & set(names) else "plain"


def _scalar(text: str) -> str:
    """As YAML, and safe from ${VAR}."""
    is_plain = re.fullmatch(r"[A-Za-z][\w.<>-]*", text, re.ASCII) and text.lower() not in ("true", "false", "null")
    return text if is_plain else json.dumps(text, ensure_ascii=not text.isprintable()).replace("${", "$${")


def draft(project: Project, kafka: Kafka, topic: str) -> Draft:
    registry = Registry(project) if project.settings.schema_registry else None
    messages = _messages(kafka, topic)
    values = [(value, _headers(message)) for message in messages if (value := message.value())]
    readable = [_field_names(*unpacked(value, headers.get("__value_schema_id"), registry)) for value, headers in values]
    readable = list(filter(None, readable))
    if not readable:
        advice = (
            "Produce some, and try again."
            if not values
            else "If they are Avro, give 'schema_registry' in lakehouse.yaml."
        )
        raise UsageError(f"{topic} has no JSON objects or Avro records to learn from. {advice}")
    record_format = Counter(map(_format_of, readable)).most_common(1)[0][0]
    is_avro = any(avro_description(value, headers.get("__value_schema_id"), registry) for value, headers in values)
    source = Source.model_validate({"topic": topic, "format": record_format})
    samples = [sample_of(value, headers, record_format, registry) for value, headers in values]
    guesses = {field: guess for field, guess in guess_fields(samples, source).items() if field}
    if not 0 < len(guesses) <= MAX_COLUMNS:
        raise UsageError(
            f"{topic}: its records have {len(guesses)} fields, and a table 1 to {MAX_COLUMNS}. Write its file by hand."
        )
    names: dict[str, str] = {}
    for field in guesses:
        names[field] = column_name(field, names.values())
    key, key_doubt = _key(messages, record_format, list(guesses), registry)
    lines: list[tuple[str, str | None]] = [
        ("source:", None),
        (f"  topic: {_scalar(topic)}", None),
        (f"  format: {record_format}", None),
    ]
    lines += [("  encoding: avro", None)] if is_avro else []
    lines.append((f"key: [{', '.join(_scalar(names[field]) for field in key)}]", key_doubt))
    lines.append(("columns:", None))
    for field, guess in guesses.items():
        kind = _scalar(str(guess.type))
        column = kind if names[field] == field else f"{{type: {kind}, from: {_scalar(field)}}}"
        lines.append((f"  {_scalar(names[field])}: {column}", guess.doubt))
    text = "".join(f"{line}  # {MARK}: {doubt}\n" if doubt else f"{line}\n" for line, doubt in lines)
    return Draft(text, [f"{line.strip().partition(':')[0]}: {doubt}" for line, doubt in lines if doubt])


def _key(
    messages: list[Message], record_format: str, fields: list[str], registry: Registry | None
) -> tuple[list[str], str | None]:
    keyed = [(raw, message) for message in messages if (raw := message.key())]
    shapes = Counter(
        tuple(_field_names(*unpacked(key, _headers(message).get("__key_schema_id"), registry)))
        for key, message in keyed
    )
    key = [field for field in (shapes.most_common(1)[0][0] if shapes else ()) if field in fields]
    if key and record_format != "plain":
        return key, None
    if record_format != "plain":
        return [field for field in fields if field.lower() == "id"][
            :1
        ], "the records have no Kafka key; name the primary key"
    key = key or _field_that_is_the_key(keyed, fields)
    has_deletes = any(message.value() is None for _, message in keyed)
    if key and (has_deletes or [field.lower() for field in key] in (["id"], ["key"])):
        return (key, None if has_deletes else "taken from the Kafka key; empty it if each record is a row of its own")
    hint = f"the Kafka key is {', '.join(key)}; " if key else ""
    return [], f"{hint}with no key each record is a row; name one if a record replaces an earlier one"


def _field_that_is_the_key(keyed: list[tuple[bytes, Message]], fields: list[str]) -> list[str]:
    rows = [
        (key.decode(errors="replace").strip('"'), sample_of(message.value() or b"", {}, "plain", None).row)
        for key, message in keyed
    ]
    rows = [(key, row) for key, row in rows if row]
    return [field for field in fields if rows and all(str(row.get(field)) == key for key, row in rows)][:1]
