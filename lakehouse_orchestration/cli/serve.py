"""`serve` and `flink-ddl`."""

from __future__ import annotations

import logging
from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import engine_of, project_of
from lakehouse_orchestration.config.errors import UsageError

log = logging.getLogger(__name__)


def serve(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8570,
) -> None:
    """Answer lookups of online features over HTTP, until stopped. `stream` keeps them current.

    Example: lakehouse serve --port 8570
    """
    import gc
    import socket

    import uvicorn

    from lakehouse_orchestration.config.urls import is_loopback
    from lakehouse_orchestration.serving.http import application, token_of

    project = project_of(context)
    if not any(table.features for table in project.tables.values()):
        raise UsageError(
            "No table file has 'features', so there is nothing to serve. Declare some in tables/NAME.yaml."
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not is_loopback(f"//[{host}]" if ":" in host else f"//{host}"):
        log.warning("The token and the features travel unencrypted. Put a proxy with TLS in front.")
    log.info("Serving features at http://%s:%s, with the token in %s", host, port, token_of(project)[1])
    # Its access log would have the keys, which may identify people.
    server = uvicorn.Server(uvicorn.Config(application(project), access_log=False, log_level="warning"))
    # A collection that went through all that is imported would stall a lookup.
    gc.freeze()
    server.run([listener])


def flink_ddl(
    context: typer.Context, table: Annotated[str, typer.Argument(metavar="TABLE", help="Or gold.MODEL.")]
) -> None:
    """Print the Flink SQL that reads a published table. Add the login to Kafka yourself.

    Example: lakehouse flink-ddl orders
    """
    from lakehouse_orchestration.config.yaml_files import nearest
    from lakehouse_orchestration.gold.outputs import all_outputs
    from lakehouse_orchestration.serving.messages import flink_statements
    from lakehouse_orchestration.serving.publisher import Publisher
    from lakehouse_orchestration.sources.java_clients import java_config

    with engine_of(project := project_of(context)) as engine:
        published = {each.source: each for each in all_outputs(engine) if isinstance(each, Publisher)}
        name = next((each for each in (table, f"silver.{table}", f"gold.{table}") if each in published), None)
        if name is None:
            raise UsageError(f"'{table}' has no 'publish'; {nearest(table, list(published))}")
        if (stored := (own := published[name]).newest()) is None:
            raise UsageError(f"{name} is not stored yet. Run `lakehouse sync` first.")
    shown = ("bootstrap.servers", "security.protocol", "sasl.mechanism")
    kafka = {key: value for key, value in java_config(project).items() if key in shown}
    print(flink_statements(name.partition(".")[2], own.publish, own.columns(stored), own.key, kafka))
