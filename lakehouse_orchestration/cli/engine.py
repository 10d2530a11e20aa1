"""`engine` and `jars`: a Spark Connect server for `spark.remote`."""

from __future__ import annotations

import logging
import os
import re
from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import project_of

log = logging.getLogger(__name__)


def engine(
    context: typer.Context,
    master: Annotated[str, typer.Option(help="Spark's master, such as spark://HOST:7077 or yarn.")] = "local[*]",
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 15002,
) -> None:
    """Run a Spark Connect server with the project's jars and settings, in the foreground.

    Example: lakehouse engine --master spark://spark.internal:7077 --env production
    """
    from lakehouse_orchestration.config.urls import is_loopback
    from lakehouse_orchestration.spark import spark_settings
    from lakehouse_orchestration.spark.connect_server import submission
    from lakehouse_orchestration.spark.servers import LOOPBACK

    project = project_of(context, with_tables=False)
    folder, given, is_local = project.runtime / f"engine-{port}", project.settings.spark, master.startswith("local")
    conf = spark_settings.anywhere(project) | (spark_settings.ONE_MACHINE if is_local else {}) | given.conf
    conf |= {"spark.connect.grpc.binding.address": host, "spark.connect.grpc.binding.port": str(port)}
    command, environment = submission(project, folder, conf | {"spark.master": master})
    if is_local or is_loopback(master):
        environment["SPARK_LOCAL_IP"] = LOOPBACK
    if token := re.search(r"token=([^;]+)", given.remote.get_secret_value() if given.remote else ""):
        environment["SPARK_CONNECT_AUTHENTICATE_TOKEN"] = token[1]
    elif not is_loopback(f"//{host}"):
        log.warning(
            "Anyone who can connect to %s:%s can run code as this user. Put a firewall in front of it.", host, port
        )
    log.info("Starting Spark Connect at sc://%s:%s", host, port)
    os.chdir(folder)
    os.execvpe(command[0], command, os.environ | environment)


def jars() -> None:
    """Fetch the jars that an engine needs for Delta, Kafka, Avro and S3, and print their paths.

    Example: spark-submit --jars "$(lakehouse jars | paste -sd,)" ...
    """
    from lakehouse_orchestration.spark import spark_settings

    print(*spark_settings.jars(with_s3=True), sep="\n")
