from __future__ import annotations

from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import engine_of, project_of
from lakehouse_orchestration.config.plurals import counted


def convert(
    context: typer.Context,
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A folder or s3:// prefix of Parquet files. They are not moved.")
    ],
    name: Annotated[
        str | None, typer.Option(help="The table will be converted.NAME. Defaults to the folder's name.")
    ] = None,
    subject: Annotated[
        str | None,
        typer.Option(metavar="[KIND=]COLUMN", help="The column that identifies a row's person, for `lakehouse erase`."),
    ] = None,
) -> None:
    """Make a Parquet folder a Delta table that is queried and maintained with the rest.

    Example: lakehouse convert exports/old_orders
    """
    from lakehouse_orchestration.governance import registering
    from lakehouse_orchestration.upkeep import converting

    with engine_of(project_of(context)) as engine:
        table, log = converting.convert(engine, path, name, subject)
    registering.follow(engine.project)
    print(
        f"{table}: {counted(log.rows, 'row')} in {counted(len(log.files), 'file')}. From now on, write to it as Delta."
    )
