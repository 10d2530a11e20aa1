"""What a topic's real records tell of its tables: the format, the encoding, the types and the key."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Message

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.source import Source
from lakehouse_orchestration.config.table import MAX_COLUMNS
from lakehouse_orchestration.core.convert.field import fields_of
from lakehouse_orchestration.core.formats import debezium_mongodb
from lakehouse_orchestration.core.formats.known import FORMATS, formats_of
from lakehouse_orchestration.core.inference import Guess, Sample, column_name, guess_fields, load_json
from lakehouse_orchestration.core.json_values import encode, field_of, text_of
from lakehouse_orchestration.core.toast import WITHOUT_PLACEHOLDER, lacks_placeholder
from lakehouse_orchestration.ingest.samples import Opened, Sampler, headers_of, samples_of
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.sources.registry import Registry

_PER_END = 200


@dataclass(frozen=True)
class Survey:
    """Of one source table. `guesses` and `key` are by the records' names for the fields."""

    source: dict[str, Any]
    guesses: dict[str, Guess]
    key: list[str]
    key_doubt: str | None
    # The fields of the newest record's own schema. Empty if it has none.
    described: list[dict[str, Any]]
    # Whether updates and deletes name their row by all of its old values.
    has_old_rows: bool = False

    @property
    def column_names(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for field in self.guesses:
            names[field] = column_name(field, names.values())
        return names


@dataclass(frozen=True)
class _Record:
    value: Opened
    key: Opened | None
    raw_key: bytes | None


def _messages(kafka: Kafka, topic: str, per_end: int) -> list[Message]:
    """The oldest records and the newest, since a table's columns change."""
    if (state := kafka.describe([topic]).get(topic)) is None:
        return []
    middles = {number: max(state.starts[number], end - per_end) for number, end in state.ends.items()}
    oldest = {(topic, number): (state.starts[number], middle) for number, middle in middles.items()}
    newest = {(topic, number): (middle, state.ends[number]) for number, middle in middles.items()}
    found = [*kafka.sample(oldest, per_end), *kafka.sample(newest, per_end)]
    return sorted(found, key=lambda message: message.timestamp()[1])


def survey(kafka: Kafka, topic: str, per_end: int = _PER_END) -> list[Survey]:
    """One for each source table that the sampled records name. Raises UsageError if they tell nothing."""
    sampler = Sampler(Registry(kafka.project) if kafka.project.settings.schema_registry else None)
    messages, records = _messages(kafka, topic, per_end), []
    for message in messages:
        value, key, headers = message.value(), message.key(), headers_of(message.headers())
        if value and (opened := sampler.open(value, headers)).field_names:
            records.append(_Record(opened, sampler.open(key, headers, "key") if key else None, key))
    if not records:
        advice = "If they are Avro or Protobuf, give 'schema_registry' in lakehouse.yaml."
        advice = advice if any(message.value() for message in messages) else "Produce some, and try again."
        raise UsageError(f"{topic} has no JSON objects, Avro or Protobuf records to learn from. {advice}")
    formats = formats_of([each.value.payload for each in records]).to_pylist()
    record_format = Counter(formats).most_common(1)[0][0]
    source = {"topic": topic, "format": record_format}
    if encodings := [each.value.encoding for each in records if each.value.encoding != "json"]:
        source["encoding"] = encodings[-1]
    by_table: dict[str, list[_Record]] = defaultdict(list)
    for record in (each for each, own in zip(records, formats, strict=True) if own == record_format):
        parts = (text_of(field_of(record.value.payload, *path)) for path in FORMATS[record_format].table_name)
        by_table[".".join(map(str, parts))].append(record)
    has_deletes = any(message.key() and message.value() is None for message in messages)
    found = [
        _of_table(source | ({"table": name} if len(by_table) > 1 else {}), own, has_deletes=has_deletes)
        for name, own in by_table.items()
    ]
    if usable := [each for each in found if 0 < len(each.guesses) <= MAX_COLUMNS]:
        return usable
    count = len(found[0].guesses)
    raise UsageError(
        f"{topic}: its records have {count} fields, and a table must have 1 to {MAX_COLUMNS} columns. Write "
        "its table file by hand."
    )


def source_by_records(kafka: Kafka, topics: list[str]) -> dict[str, Any]:
    """The format and the encoding of the first of these topics that has records to tell them."""
    existing = set(kafka.topic_names())
    for topic in [each for each in topics if each in existing][:5]:
        with contextlib.suppress(UsageError):
            return {key: value for key, value in survey(kafka, topic, 1)[0].source.items() if key != "table"}
    return {"format": "debezium"}


def _of_table(given: dict[str, Any], records: list[_Record], *, has_deletes: bool) -> Survey:
    source = Source.model_validate(given)
    samples, keys = samples_of([each.value for each in records], source), [each.key for each in records if each.key]
    guesses = {field: guess for field, guess in guess_fields(samples, source).items() if field}
    if source.is_debezium and keys and keys[-1].field_names:
        # A router puts the shard's name in the key alone.
        in_key = Sample(load_json(encode(keys[-1].payload)), fields_of(keys[-1].schema) or [])
        guesses |= {field: guess for field, guess in guess_fields([in_key], source).items() if field not in guesses}
    if field_of(records[-1].value.payload, "source", "connector") == "postgresql":
        lacking = {field: guess for field, guess in guesses.items() if lacks_placeholder(guess.type)}
        guesses |= {
            field: Guess(guess.type, "; ".join(filter(None, (guess.doubt, WITHOUT_PLACEHOLDER))))
            for field, guess in lacking.items()
        }
    described = next((each.fields for each in reversed(samples) if each.fields), [])
    old_rows = (field_of(each.value.payload, "before") for each in records if source.format == "debezium")
    has_old_rows = any(isinstance(row, dict) and row.keys() == guesses.keys() for row in old_rows)
    key, key_doubt = _key(records, source.format, list(guesses), has_deletes=has_deletes)
    return Survey(given, guesses, key, key_doubt, described, has_old_rows)


def _key(
    records: list[_Record], record_format: str, fields: list[str], *, has_deletes: bool
) -> tuple[list[str], str | None]:
    if record_format == "debezium-mongodb":
        return [debezium_mongodb.KEY], None
    listed = (field_of(each.value.payload, FORMATS[record_format].key_names or "") for each in records)
    shapes = Counter(tuple(map(str, names)) for names in listed if isinstance(names, list) and names)
    shapes = shapes or Counter(tuple(each.key.field_names) for each in records if each.key)
    key = [field for field in (shapes.most_common(1)[0][0] if shapes else ()) if field in fields]
    if record_format != "plain":
        by_name = [field for field in fields if field.lower() == "id"][:1]
        return (key, None) if key else (by_name, "the records have no Kafka key; name the primary key")
    key = key or _field_that_is_the_key(records, fields)
    if key and (has_deletes or [field.lower() for field in key] in (["id"], ["key"])):
        return key, None if has_deletes else "taken from the Kafka key; empty it if each record is a row of its own"
    hint = f"the Kafka key is {', '.join(key)}; " if key else ""
    return [], f"{hint}with no key each record is a row; name one if a record replaces an earlier one"


def _field_that_is_the_key(records: list[_Record], fields: list[str]) -> list[str]:
    rows = [(each.raw_key.decode(errors="replace").strip('"'), each.value.payload) for each in records if each.raw_key]
    return [field for field in fields if rows and all(text_of(row.get(field)) == key for key, row in rows)][:1]
