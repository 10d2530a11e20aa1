from __future__ import annotations

import typer

from lakehouse_orchestration.cli.context import project_of


def catalog(context: typer.Context) -> None:
    """Bring the Hive Metastore or Glue in step with the stored tables. Each run also does so for its own.

    Example: lakehouse catalog --env production
    """
    from lakehouse_orchestration.governance import audit, registering

    project = project_of(context)
    audit.collect(project)
    for line in registering.register(project):
        print(line, flush=True)
    print("The catalog is in step.")
