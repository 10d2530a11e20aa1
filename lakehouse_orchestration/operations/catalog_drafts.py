"""Drafts table files from a database's catalog, for `add`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import ValidationError

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.mirror import Mirror
from lakehouse_orchestration.operations.infer_table import Draft, as_yaml, matches
from lakehouse_orchestration.operations.mirrors import drafts
from lakehouse_orchestration.operations.survey import source_by_records
from lakehouse_orchestration.sources.databases import open_database
from lakehouse_orchestration.sources.databases.base import SourceTable
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.storage.project import Project


@dataclass(frozen=True)
class Listed:
    """A table of the catalog. Its own topic comes first, and then those of its partitions."""

    table: SourceTable
    topics: list[str]

    def draft(self, kafka: Kafka, neighbours: list[str]) -> Draft:
        """With no record yet, it is taken to be written like the `neighbours`."""
        source = source_by_records(kafka, [*self.topics, *neighbours])
        found = drafts.from_catalog(
            self.table, source | {"topic": self.topics if self.table.partitions else self.topics[0]}
        )
        return Draft(as_yaml(found), [found["description"]] if "description" in found else [])


def _databases(project: Project, pattern: str, url: str | None) -> Iterator[tuple[str, Mirror]]:
    if url is None:
        known = project.settings.mirrors.items()
        yield from ((name, own) for name, own in known if own.database and pattern.startswith(f"{own.prefix}."))
        return
    try:
        yield "--database", Mirror.model_validate({"topics": [pattern], "database": url})
    except ValidationError as error:
        raise UsageError(f"--database: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def listed_tables(project: Project, pattern: str, url: str | None) -> dict[str, Listed]:
    """By their own topic. Without `url` it asks the database of a mirror whose topics have the same prefix."""
    found = {}
    for name, mirror in _databases(project, pattern, url):
        with open_database(name, mirror, project.root) as database:
            for table in database.catalog():
                topics = table.topics(mirror.prefix)
                if any(matches(topic, pattern) for topic in topics):
                    found[topics[0]] = Listed(table, topics)
        if url and not found:
            raise UsageError(
                f"The database has no table whose topic, {mirror.prefix}.SCHEMA.TABLE, is like '{pattern}'. "
                "Give the connector's topic.prefix and the schema, as in 'shop.public.*'."
            )
    return found
