from __future__ import annotations

from typing import Annotated

import typer

from lakehouse_orchestration.cli.building import build_gold
from lakehouse_orchestration.cli.context import engine_of, exit_for, project_of, table_names


def repair(
    context: typer.Context,
    table: Annotated[
        str,
        typer.Argument(
            metavar="TABLE", help="A declared table, or one such as gold.revenue.", autocompletion=table_names
        ),
    ],
    reread: Annotated[
        bool, typer.Option("--reread", help="If bronze cannot be restored, read what it lost from the source again.")
    ] = False,
) -> None:
    """Restore a damaged Delta log from its backup, or else rebuild the table from bronze.

    Example: lakehouse repair orders
    """
    from lakehouse_orchestration.tables.audit_trail import audited
    from lakehouse_orchestration.upkeep import repairing, targets

    project, has_acted = project_of(context), False
    chosen = targets.select(project, [table])[:1]
    owner = chosen[0].table if chosen else None
    with engine_of(project) as engine, audited(engine, "repair", table):
        layers = targets.layers_of(project, owner) if owner else chosen
        for line in repairing.repair(engine, layers, rereads=reread) if layers else ():
            print(line, flush=True)
            has_acted = True
    if not has_acted:
        print(f"{table} is sound.")
        return
    exit_for(build_gold(project, [owner.name] if owner else None))
