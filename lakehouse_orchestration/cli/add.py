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
    name: Annotated[str | None, typer.Option(help="The table's name. Left out: the topic's last part.")] = None,
) -> None:
    """Draft table files from the records that topics hold.

    Example: lakehouse add 'shop.public.*'
    """
    from lakehouse_orchestration.config.json_schemas import TABLE_LINE, write_schemas
    from lakehouse_orchestration.config.table import TABLE_NAME
    from lakehouse_orchestration.ingest.context import TableContext
    from lakehouse_orchestration.operations import infer_table
    from lakehouse_orchestration.operations.preflight import drift
    from lakehouse_orchestration.operations.survey import survey
    from lakehouse_orchestration.sources.kafka import Kafka
    from lakehouse_orchestration.spark.session import Engine
    from lakehouse_orchestration.tables.store import TableStore

    project = project_of(context)
    write_schemas(project.root)
    kafka = Kafka(project)
    topics = infer_table.matching_topics(kafka, topic)
    if name and (len(topics) > 1 or not TABLE_NAME.fullmatch(name)):
        raise UsageError("--name is for one topic, and has only a-z, digits and _, a letter first.")
    readers = {each: table.name for table in project.tables.values() for each in table.source.topic}
    for each, table in ({topics[0]: name} if name else infer_table.table_names(topics)).items():
        if each in readers and not name:
            in_force = TableContext(TableStore(Engine(project), readers[each]), project.tables[readers[each]]).table
            for difference in itertools.chain(*drift(project, in_force)):
                log.warning("%s", harmless(difference))
        try:
            if table in project.tables or (each in readers and not name):
                raise UsageError(
                    f"{each}: tables/{readers.get(each, table)}.yaml is there already. For another table, give --name."
                )
            found = survey(kafka, each)
        except UsageError as error:
            if topics == [topic]:
                raise
            log.warning("%s", error)
            continue
        (project.root / "tables").mkdir(exist_ok=True)
        own_names = infer_table.table_names([own.source.get("table", "") for own in found])
        for own in found:
            own_name = f"{name}_" * bool(name) + own_names[own.source["table"]] if len(found) > 1 else table
            path, draft = project.root / "tables" / f"{own_name}.yaml", infer_table.draft(own)
            if own_name in project.tables or path.exists():
                log.warning("%s: tables/%s is there already. For other names, give --name.", each, path.name)
                continue
            path.write_text(TABLE_LINE + draft.text, encoding="utf-8")
            print(f"tables/{path.name} from {each}")
            for doubt in draft.doubts:
                print(f"    {infer_table.MARK} {harmless(doubt)}")
