from __future__ import annotations

import json
import logging

import typer

from lakehouse_orchestration.cli.context import AsJson, Tables, engine_of, project_of
from lakehouse_orchestration.cli.printing import harmless, print_table
from lakehouse_orchestration.project.errors import Unavailable

log = logging.getLogger(__name__)


def status(context: typer.Context, tables: Tables = None, as_json: AsJson = False) -> None:
    """Show each table's rows, lag and failed checks. Starts no server.

    Example: lakehouse status --json
    """
    from lakehouse_orchestration.engine.broker import broker_server
    from lakehouse_orchestration.pipeline.status import status_of
    from lakehouse_orchestration.sources.kafka import Kafka

    project = project_of(context)
    kafka, chosen = Kafka(project), project.select(tables)
    asks_kafka = any(table.source.topic for table in chosen) and bool(
        project.settings.kafka or broker_server(project).running()
    )
    try:
        if asks_kafka:
            kafka.topic_names()
    except Unavailable as error:
        log.warning("%s", error)
        asks_kafka = False
    with engine_of(project) as engine:
        found = [status_of(engine, table, kafka, asks_kafka=asks_kafka) for table in chosen]
    if as_json:
        print(json.dumps({"tables": {each.table: each.model_dump(mode="json") for each in found}}, indent=2))
        return
    layers = ("bronze", "silver", "quarantine")
    print_table(
        ["table", "state", *layers, "unread", "waiting", "lag (s)", "ordered by"],
        (
            [
                each.table,
                each.state,
                *(f"{each.rows.get(layer, 0):,}" for layer in layers),
                *(
                    "" if number is None else f"{number:,.0f}"
                    for number in (each.unread, each.waiting, each.lag_seconds)
                ),
                each.order or "",
            ]
            for each in found
        ),
    )
    for each in found:
        failed = [
            f"{check.name}: {check.message}"
            for check in each.checks
            if not check.passed and check.message != each.problem
        ]
        for line in filter(None, [each.problem, *failed]):
            print(f"{each.table}: {harmless(line)}")
