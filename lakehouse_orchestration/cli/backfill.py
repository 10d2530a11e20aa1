from __future__ import annotations

import datetime
import logging
from typing import Annotated

import typer

from lakehouse_orchestration.cli.building import build_gold
from lakehouse_orchestration.cli.context import engine_of, exit_for, going_on, project_of, table_names
from lakehouse_orchestration.cli.printing import print_table
from lakehouse_orchestration.config.errors import LakehouseError, UsageError

log = logging.getLogger(__name__)


def backfill(
    context: typer.Context,
    tables: Annotated[list[str], typer.Argument(metavar="TABLE...", autocompletion=table_names)],
    first: Annotated[
        datetime.datetime | None,
        typer.Option("--from", formats=["%Y-%m-%d"], metavar="DAY", help="By Kafka time, in UTC."),
    ] = None,
    last: Annotated[
        datetime.datetime | None, typer.Option("--to", formats=["%Y-%m-%d"], metavar="DAY", help="Included.")
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Rebuild the whole table. Readers see the old one meanwhile.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the records of each day, and change nothing.")
    ] = False,
) -> None:
    """Reprocess some days or a whole table from bronze under the current table file, and then build gold.

    Example: lakehouse backfill orders --from 2026-03-01 --to 2026-03-07
    """
    project, errors = project_of(context), list[LakehouseError]()
    chosen = project.select(tables)
    if (first or last) if full else not (first and last):
        raise UsageError("Give either --full, or both --from DAY and --to DAY.")
    if first and last and first > last:
        raise UsageError(f"--from {first:%Y-%m-%d} is after --to {last:%Y-%m-%d}.")
    from lakehouse_orchestration.operations.backfill import records_by_day
    from lakehouse_orchestration.tables.store import TableStore

    days = (first.date(), last.date()) if first and last else (datetime.date.min, datetime.date.max)
    if dry_run:
        with engine_of(project) as engine:
            found = {table.name: records_by_day(TableStore(engine, table.name), *days) for table in chosen}
        print_table(
            ["table", "day", "records"],
            ([name, str(day), f"{count:,}"] for name in found for day, count in found[name].items()),
        )
        if not any(found.values()):
            log.warning(
                "Bronze has no record from those days. A record's day comes from its Kafka timestamp, not from a "
                "column."
            )
        return
    from lakehouse_orchestration.orchestration import launching, operations

    config = {} if full else {"first_day": str(days[0]), "last_day": str(days[1])}
    for table in chosen:
        with going_on(errors):
            print(launching.operate(project, operations.REBUILD if full else operations.BACKFILL, table, **config))
    exit_for(errors or build_gold(project, tables))
