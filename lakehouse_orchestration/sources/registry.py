"""A Confluent-compatible Schema Registry."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Any, TypeVar

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.sources.writer_schema import WriterSchema
from lakehouse_orchestration.storage.project import Project

Answer = TypeVar("Answer")
# Subject, version or schema not found. A bare 404 means a wrong URL instead.
_NOT_FOUND = (40401, 40402, 40403)


@cache
def _shared_client(config: tuple[tuple[str, Any], ...]) -> Any:
    """One for each process, since it keeps the schemas that it has fetched."""
    from confluent_kafka.schema_registry import SchemaRegistryClient

    return SchemaRegistryClient.new_client(dict(config))


class Registry:
    def __init__(self, project: Project) -> None:
        assert project.settings.schema_registry is not None
        self.project = project
        self.settings = project.settings.schema_registry
        self._by_tag: dict[bytes, WriterSchema] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process makes its own connection."""
        return Registry, (self.project,)

    @cached_property
    def _client(self) -> Any:
        config: dict[str, Any] = {"url": self.settings.url, "timeout": 10, "max.retries": 1}
        if self.settings.password:
            config["basic.auth.user.info"] = f"{self.settings.username}:{self.settings.password.get_secret_value()}"
        if self.settings.token:
            config["bearer.auth.credentials.source"] = "STATIC_TOKEN"
            config["bearer.auth.token"] = self.settings.token.get_secret_value()
            config |= {"bearer.auth.logical.cluster": "", "bearer.auth.identity.pool.id": ""}
        if self.settings.ssl_ca_location:
            config["ssl.ca.location"] = str(self.project.path(self.settings.ssl_ca_location))
        return _shared_client(tuple(config.items()))

    def _ask(self, question: Callable[[], Answer]) -> Answer | None:
        """None when the registry says that there is no such thing. An outage raises."""
        try:
            return question()
        except Exception as error:  # The client lets its HTTP library's errors through.
            if getattr(error, "error_code", None) in _NOT_FOUND:
                return None
            raise Unavailable(
                self.project.redact(f"The schema registry at {self.settings.url} did not answer: {error}. ")
                + "Check that it runs, and 'schema_registry' in lakehouse.yaml."
            ) from None

    def schema(self, tag: bytes) -> WriterSchema | None:
        """The schema that a record's tag names: 0x00 and an id, or 0x01 and a GUID."""
        if tag not in self._by_tag:
            if tag[0] == 1:
                found = self._ask(lambda: self._client.get_schema_by_guid(str(uuid.UUID(bytes=tag[1:]))))
            else:
                number = int.from_bytes(tag[1:], signed=True)
                found = self._ask(lambda: self._client.get_schema(number)) if number >= 0 else None
            if found is None:
                return None
            self._by_tag[tag] = self._resolved(found)
        return self._by_tag[tag]

    def seen(self) -> list[WriterSchema]:
        """The schemas that records have named so far, the newest first."""
        return [self._by_tag[tag] for tag in sorted(self._by_tag, reverse=True)]

    def latest(self, subject: str) -> WriterSchema | None:
        self._client.clear_latest_caches()
        found = self._ask(lambda: self._client.get_latest_version(subject))
        return self._resolved(found.schema) if found else None

    def _resolved(self, schema: Any) -> WriterSchema:
        kind, texts = schema.schema_type or "AVRO", dict(self._referenced(schema))
        if kind == "PROTOBUF":
            from lakehouse_orchestration.sources.proto_files import compiled

            return WriterSchema(kind, schema.schema_str, compiled(schema.schema_str, texts))
        parsed = {name: json.loads(text) for name, text in texts.items()}
        return WriterSchema(kind, schema.schema_str, list(parsed.values() if kind == "AVRO" else parsed.items()))

    def _referenced(self, schema: Any) -> Iterator[tuple[str, str]]:
        """The name and the text of each schema that it rests on, after those that this one rests on."""
        for reference in schema.references or ():
            if found := self._ask(partial(self._client.get_version, reference.subject, reference.version)):
                yield from self._referenced(found.schema)
                yield reference.name, found.schema.schema_str
