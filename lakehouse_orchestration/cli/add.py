from __future__ import annotations

import itertools
import logging
from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import project_of
from lakehouse_orchestration.cli.printing import harmless
from lakehouse_orchestration.config.errors import UsageError

log = logging.getLogger(__name__)


def add(
    context: typer.Context,
    topic: Annotated[str, typer.Argument(help="A topic, or a pattern with * and ?.")],
    name: Annotated[
        str | None, typer.Option(help="The table's name. Defaults to the last part of the topic's name.")
    ] = None,
    database: Annotated[
        str | None,
        typer.Option(
            envvar="LAKEHOUSE_DATABASE",
            help="The URL of the database that Debezium reads. Its catalog then gives the types and the keys.",
        ),
    ] = None,
) -> None:
    """Draft table files from the records that topics hold, or from their database's catalog.

    Example: lakehouse add 'shop.public.*'
    """
    from lakehouse_orchestration.config.json_schemas import TABLE_LINE, write_schemas
    from lakehouse_orchestration.config.table import TABLE_NAME
    from lakehouse_orchestration.ingest.context import TableContext
    from lakehouse_orchestration.operations import infer_table
    from lakehouse_orchestration.operations.catalog_drafts import listed_tables
    from lakehouse_orchestration.operations.preflight import drift
    from lakehouse_orchestration.operations.survey import survey
    from lakehouse_orchestration.sources.kafka import Kafka
    from lakehouse_orchestration.spark.session import Engine
    from lakehouse_orchestration.tables.store import TableStore

    project = project_of(context)
    write_schemas(project.root)
    kafka = Kafka(project)
    listed, surveys = listed_tables(project, topic, database), {}
    partitions = {each for own in listed.values() for each in own.topics[1:]}
    topics = [each for each in infer_table.matching_topics(kafka, topic, listed) if each not in partitions]
    if name and (len(topics) > 1 or not TABLE_NAME.fullmatch(name)):
        raise UsageError(
            "--name works only with a single topic. It must start with a letter, and contain only a-z, digits and _."
        )
    readers = {each: table.name for table in project.tables.values() for each in table.source.topic}
    for each, table in ({topics[0]: name} if name else infer_table.table_names(topics)).items():
        if each in readers and not name:
            in_force = TableContext(TableStore(Engine(project), readers[each]), project.tables[readers[each]]).table
            for difference in itertools.chain(*drift(project, in_force)):
                log.warning("%s", harmless(difference))
        try:
            if table in project.tables or (each in readers and not name):
                raise UsageError(
                    f"{each}: tables/{readers.get(each, table)}.yaml exists already. To draft the topic as "
                    "another table, give --name."
                )
            found = [] if each in listed else survey(kafka, each)
        except UsageError as error:
            if topics == [topic]:
                raise
            log.warning("%s", error)
            continue
        (project.root / "tables").mkdir(exist_ok=True)
        if each in listed:
            drafts = {table: listed[each].draft(kafka, topics)}
        elif len(found) == 1:
            drafts, surveys[each] = {table: infer_table.draft(found[0])}, found[0]
        else:
            own_names = infer_table.table_names([own.source["table"] for own in found])
            drafts = {f"{name}_" * bool(name) + own_names[own.source["table"]]: infer_table.draft(own) for own in found}
        for own_name, draft in drafts.items():
            path = project.root / "tables" / f"{own_name}.yaml"
            if own_name in project.tables or path.exists():
                log.warning(
                    "%s: tables/%s exists already. To draft the topic as another table, give --name.", each, path.name
                )
                continue
            path.write_text(TABLE_LINE + draft.text, encoding="utf-8")
            print(f"tables/{path.name} from {each}")
            for doubt in draft.doubts:
                print(f"    {infer_table.MARK} {harmless(doubt)}")
    for parent, others in infer_table.likely_partitions(surveys).items():
        log.warning(
            "%s may be partitions of the table %s. If they are, that table's own topic gets no changes: list "
            "all of these topics in its file, and delete the files of the partitions. `add --database` does "
            "this for you.",
            *(", ".join(others), parent),
        )
