from __future__ import annotations

from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import exit_for, going_on, project_of, table_names
from lakehouse_orchestration.cli.printing import print_table
from lakehouse_orchestration.config.errors import LakehouseError


def maintain(
    context: typer.Context,
    tables: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TABLE]...",
            help="A declared table, or one such as gold.revenue. Defaults to all.",
            autocompletion=table_names,
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")] = False,
) -> None:
    """Compact, order, vacuum and back up the tables that need it.

    Example: lakehouse maintain orders --dry-run
    """
    from lakehouse_orchestration.config.units import size_text
    from lakehouse_orchestration.upkeep import maintenance, targets

    project, errors = project_of(context), list[LakehouseError]()
    chosen, rows = targets.select(project, tables), []
    if not dry_run:
        from lakehouse_orchestration.orchestration import launching

        ran = launching.maintain(project, tables or [])
        if ran.told or not ran.error:
            print("\n".join(ran.told) or "Nothing needs upkeep.")
        if ran.error:
            raise ran.error
        return
    for target in chosen:
        with going_on(errors):
            tasks = maintenance.plan(project, target)
            rows += [[each.table, each.action, f"{each.files:,}", size_text(each.size), each.reason] for each in tasks]
    if rows:
        print_table(["table", "action", "files", "size", "why"], rows)
    elif not errors:
        print("Nothing needs upkeep.")
    exit_for(errors)
