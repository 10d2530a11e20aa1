"""`versions` and `rewind`."""

from __future__ import annotations

import itertools
import json
from typing import Annotated

import typer

from lakehouse_orchestration.cli.building import build_gold
from lakehouse_orchestration.cli.context import AsJson, OneTable, Yes, confirm, engine_of, exit_for, project_of
from lakehouse_orchestration.cli.printing import print_table
from lakehouse_orchestration.config.plurals import counted


def versions(
    context: typer.Context,
    table: OneTable,
    limit: Annotated[int, typer.Option(min=1, help="How many, from the newest.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List silver's Delta versions, with their offsets, counts and Dagster run.

    Example: lakehouse versions orders
    """
    from lakehouse_orchestration.tables.store import TableStore
    from lakehouse_orchestration.upkeep.versions import versions_of

    with engine_of(project_of(context)) as engine:
        found = list(itertools.islice(versions_of(TableStore(engine, engine.project.table(table).name)), limit))
    if as_json:
        print(json.dumps([each.model_dump(mode="json") for each in found], indent=2))
        return
    print_table(
        ["version", "time (UTC)", "operation", "inserted", "updated", "deleted", "last offsets", "run"],
        (
            [
                *(each.version, f"{each.at:%Y-%m-%dT%H:%M:%S}", each.operation),
                *(f"{count:,}" for count in (each.inserted, each.updated, each.deleted)),
                " ".join(f"{lane}@{offset}" for lane, offset in each.offsets.items()),
                each.run or "",
            ]
            for each in found
        ),
    )


def rewind(
    context: typer.Context,
    table: OneTable,
    to: Annotated[str, typer.Option(metavar="VERSION|TIME", help="A version of silver, or a time (UTC by default).")],
    yes: Yes = False,
) -> None:
    """Restore silver, history and the quarantine to an earlier version, and pause the table. Bronze stays.

    Example: lakehouse rewind orders --to 2026-03-01T12:00:00
    """
    from lakehouse_orchestration.tables.store import TableStore
    from lakehouse_orchestration.upkeep.rewinding import planned

    project = project_of(context)
    with engine_of(project) as engine:
        store = TableStore(engine, project.table(table).name)
        version, then = planned(store, to)
    undone = max(0, store.progress.records - then.records)
    question = f"Take {table} back to version {version}, undoing {counted(undone, 'record')}, and pause it?"
    confirm(question, yes=yes, otherwise="Nothing was changed.")

    from lakehouse_orchestration.orchestration import launching, operations

    print(launching.operate(project, operations.REWIND, project.table(table), to=str(version)))
    exit_for(build_gold(project, [table]))
