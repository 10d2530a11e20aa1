"""`up` and `down`."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import project_of


def up(
    context: typer.Context,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Left out: 3000, if it is free.")] = None,
) -> None:
    """Start the Dagster UI and daemon, with whatever is embedded. They go on in the background.

    Example: lakehouse up --port 3001
    """
    from lakehouse_orchestration.engine.broker import ensure_broker
    from lakehouse_orchestration.engine.connect_server import ensure_engine
    from lakehouse_orchestration.orchestration.ui_server import ensure_ui

    project = project_of(context)
    spark_ui = ensure_engine(project, wait=False).ui
    broker = None if project.settings.kafka else ensure_broker(project)
    addresses = {"Dagster UI": ensure_ui(project, port), "Spark UI": spark_ui, "Kafka": broker}
    for name, address in addresses.items():
        if address:
            print(f"{name + ':':12}{address}")


def down(context: typer.Context) -> None:
    """Stop all that the project started. Tables and topics stay.

    Example: lakehouse down
    """
    from lakehouse_orchestration.engine.servers import Server
    from lakehouse_orchestration.project.loading import find_root, runtime_folder

    # The files are not read, so that a mistake in one cannot keep a server running.
    runtime = runtime_folder(find_root(context.obj.project), context.obj.environment or os.environ.get("LAKEHOUSE_ENV"))
    titles = {"traffic": "the shop's traffic", "ui": "Dagster", "spark": "Spark", "kafka": "Kafka"}
    stopped = [title for name, title in titles.items() if Server(title, runtime / name).stop()]
    print(f"Stopped {', '.join(stopped)}." if stopped else "Nothing was running.")
