from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse_orchestration.cli.context import AsJson, OneTable, engine_of, project_of
from lakehouse_orchestration.cli.printing import harmless, pairs

if TYPE_CHECKING:
    from lakehouse_orchestration.spark.session import Engine

app = typer.Typer(
    help="See why records are held, and try them again.\n\nExample: lakehouse quarantine list orders",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command("list")
def list_held(
    context: typer.Context,
    table: OneTable,
    examples: Annotated[int, typer.Option(min=1, help="For each reason.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Group the quarantined records by reason, with examples.

    Example: lakehouse quarantine list orders
    """
    project = project_of(context)
    with engine_of(project) as engine:
        print_held(engine, project.table(table).name, examples, as_json=as_json)


def print_held(engine: Engine, name: str, examples: int, *, as_json: bool = False) -> None:
    from lakehouse_orchestration.operations.querying import quarantine_groups
    from lakehouse_orchestration.tables.store import TableStore

    store = TableStore(engine, name)
    with engine.explaining(name):
        groups = quarantine_groups(store, examples) if store.has("quarantine") and store["quarantine"].log.rows else []
    if as_json:
        print(json.dumps(groups, indent=2))
        return
    for reason, count, members in (group.values() for group in groups):
        print(f"{count:,} held: {harmless(reason)}")
        for row in members:
            detail = f" ({harmless(row['detail'])})" if row["detail"] else ""
            shown = pairs(row["row"]) if "row" in row else harmless(row["value"])
            print(f"    {harmless(row['topic'])}[{row['partition']}]@{row['offset']}{detail}: {shown}")
    if not groups:
        print(f"quarantine.{name} is empty.")


@app.command()
def replay(context: typer.Context, table: OneTable) -> None:
    """Try the quarantined records again under the current table file, each in its original order.

    Example: lakehouse quarantine replay orders
    """
    from lakehouse_orchestration.orchestration import launching, operations

    project = project_of(context)
    print(launching.operate(project, operations.REPLAY, project.table(table)))
