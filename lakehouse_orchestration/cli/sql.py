from __future__ import annotations

import enum
import json
import re
import sys
from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import engine_of, project_of
from lakehouse_orchestration.cli.printing import print_csv, print_table


class Format(enum.StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def sql(
    context: typer.Context,
    query: Annotated[
        str, typer.Argument(help="One read-only Spark SQL statement, or - to read it from standard input.")
    ],
    output: Annotated[Format, typer.Option("--format")] = Format.table,
) -> None:
    """Query bronze, silver, quarantine, gold and audit.events.

    Example: lakehouse sql "SELECT * FROM silver.orders LIMIT 5" --format json
    """
    from lakehouse_orchestration.governance import audit
    from lakehouse_orchestration.monitoring.alerts import tolerated
    from lakehouse_orchestration.operations import querying
    from lakehouse_orchestration.spark.json_rows import json_rows, unique_names

    with engine_of(project_of(context, with_tables=False)) as engine, engine.explaining("The query failed"):
        text = sys.stdin.read().lstrip("\ufeff") if query == "-" else query
        if re.search(r"(?i)\baudit\b", text):
            with tolerated("Bringing the audit table up to date"):
                audit.collect(engine.project)
        with querying.audited_query(engine, text) as found:
            names, rows = unique_names(found.columns), json_rows(found)
            if output == Format.json:
                for row in rows:
                    print(json.dumps(row, ensure_ascii=False))
            else:
                (print_csv if output == Format.csv else print_table)(names, (row.values() for row in rows))
