"""`up` and `down`."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse_orchestration.cli.context import project_of
from lakehouse_orchestration.config.errors import Unavailable

if TYPE_CHECKING:
    from lakehouse_orchestration.storage.project import Project


def up(
    context: typer.Context,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The UI's port. Defaults to 3000, if that is free.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address of the UI, which has no login.")] = "127.0.0.1",
    wait: Annotated[bool, typer.Option("--wait", help="Stay until Dagster ends, as a container needs.")] = False,
) -> None:
    """Start the Dagster UI, its daemon and the embedded servers in the background.

    Example: lakehouse up --port 3001
    """
    from lakehouse_orchestration.orchestration.ui_server import ensure_ui, ui_server
    from lakehouse_orchestration.sources.broker import ensure_broker
    from lakehouse_orchestration.spark.connect_server import ensure_engine

    project = project_of(context)
    spark_ui = ensure_engine(project, wait=False).ui
    broker = None if project.settings.kafka else ensure_broker(project)
    addresses = {"Dagster UI": ensure_ui(project, port, host), "Spark UI": spark_ui, "Kafka": broker}
    addresses["Metrics"] = _ensure_monitor(project)
    for name, address in addresses.items():
        if address:
            print(f"{name + ':':12}{address}", flush=True)
    if wait:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            while ui_server(project).running():
                time.sleep(1)
            raise Unavailable(f"Dagster has ended. Its log is {ui_server(project).log}")
        down(context)


def _ensure_monitor(project: Project) -> str | None:
    from lakehouse_orchestration.spark.servers import Server

    address, server = project.settings.monitoring.prometheus, Server("monitor", project.runtime / "monitor")
    if address is None:
        return None
    with server.lock():
        if not server.running():
            environment = {"LAKEHOUSE_PROJECT": str(project.root), "LAKEHOUSE_ENV": project.environment or ""}
            server.start([sys.executable, "-m", "lakehouse_orchestration", "monitor"], environment)
    server.wait_until(lambda: "Measuring" in server.log.read_text())
    return f"http://{address}/metrics"


def down(
    context: typer.Context, ui_only: Annotated[bool, typer.Option("--ui-only", help="Stop only Dagster.")] = False
) -> None:
    """Stop every server that the project started. Tables and topics stay.

    Example: lakehouse down
    """
    from lakehouse_orchestration.spark.servers import Server
    from lakehouse_orchestration.storage.project import find_root, runtime_folder

    # The files are not read, so that a mistake in one cannot keep a server running.
    runtime = runtime_folder(find_root(context.obj.project), context.obj.environment or os.environ.get("LAKEHOUSE_ENV"))
    titles = {
        "traffic": "the shop's traffic",
        "ui": "Dagster",
        "monitor": "the monitor",
        "spark": "Spark",
        **{f"connect/{each.name}": f"the connector of {each.name}" for each in sorted(runtime.glob("connect/*"))},
        "kafka": "Kafka",
    }
    stopped = [
        title
        for name, title in titles.items()
        if (name == "ui" or not ui_only) and Server(title, runtime / name).stop()
    ]
    print(f"Stopped {', '.join(stopped)}." if stopped else "Nothing was running.")
