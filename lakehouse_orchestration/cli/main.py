"""The `lakehouse` command: its options, its log, and its exit codes."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from lakehouse_orchestration.cli import (
    access,
    add,
    backfill,
    catalog,
    check,
    compare,
    convert,
    data_docs,
    dbt,
    decisions,
    demo,
    engine,
    erase,
    init,
    maintain,
    mirror,
    monitor,
    quarantine,
    repair,
    rewind,
    serve,
    servers,
    sql,
    status,
    stream,
    sync,
    training_set,
    verify,
)
from lakehouse_orchestration.cli.context import Options, start_quickly
from lakehouse_orchestration.cli.printing import ToStandardError, signs_of_life
from lakehouse_orchestration.config.errors import LakehouseError

_INTERRUPTED = 130
# A command is a function, or the name of one that is added below.
_TASKS: dict[str, list[Callable[..., None] | str]] = {
    "Set up": [demo.demo, init.init, mirror.mirror, add.add, check.check, convert.convert],
    "Load and build": [sync.sync, stream.stream, servers.up, servers.down, "dbt"],
    "Look at tables": [status.status, sql.sql, rewind.versions, data_docs.data_docs],
    "Prove them right": [verify.verify, compare.compare],
    "Recover": [
        *(decisions.accept, decisions.skip, "quarantine", backfill.backfill),
        *(rewind.rewind, repair.repair, decisions.pause, decisions.resume),
    ],
    "Maintain and remove": [maintain.maintain, erase.erase, decisions.drop],
    "Serve models and streams": ["training-set", serve.serve, serve.flink_ddl],
    "Run in production": [catalog.catalog, "access", monitor.monitor, engine.engine, engine.jars],
}


class _ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for task, commands in _TASKS.items():
            names = [each if isinstance(each, str) else each.__name__.replace("_", "-") for each in commands]
            with formatter.section(task):
                formatter.write_dl([(f"{name:12}", self.commands[name].get_short_help_str(200)) for name in names])


app = typer.Typer(
    name="lakehouse",
    cls=_ByTask,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (each for commands in _TASKS.values() for each in commands if not isinstance(each, str)):
    app.command()(command)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(dbt.dbt)
app.add_typer(access.app, name="access")
app.add_typer(quarantine.app, name="quarantine")
app.add_typer(training_set.app, name="training-set")


@app.callback()
def _options(
    context: typer.Context,
    project: Annotated[
        Path | None, typer.Option(help="The project's folder. Else LAKEHOUSE_PROJECT, else found from here.")
    ] = None,
    env: Annotated[str | None, typer.Option(help="An environment of lakehouse.yaml. Else LAKEHOUSE_ENV.")] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Show stack traces.")] = False,
) -> None:
    """Keeps Delta tables equal to their Kafka topics. Start with `lakehouse demo`."""
    context.obj = Options(project, env)
    # These go on until they are stopped, or print as they go.
    if context.invoked_subcommand not in ("stream", "serve", "monitor", "up", "engine", "dbt"):
        context.with_resource(signs_of_life())


def _hoisted(arguments: list[str]) -> list[str]:
    """The common options may also follow the command."""
    common, rest, remaining = list[str](), list[str](), iter(arguments)
    for argument in remaining:
        if argument == "--" or (argument == "dbt" and not rest):
            rest += [argument, *remaining]
        elif argument in ("--project", "--env"):
            common += [argument, next(remaining, "")]
        else:
            (common if argument == "--debug" or argument.startswith(("--project=", "--env=")) else rest).append(
                argument
            )
    return common + rest


def run(arguments: list[str]) -> int:
    is_debug, logger, handler = (
        "--debug" in arguments,
        logging.getLogger("lakehouse_orchestration"),
        ToStandardError(),
    )
    logger.setLevel(logging.DEBUG if is_debug else logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings(action="default" if is_debug else "ignore"):
            app(_hoisted(arguments), prog_name="lakehouse")
    except SystemExit as ended:
        if ended.code == _INTERRUPTED:
            logger.warning("Interrupted. What was committed stays, and the same command goes on from there.")
        return ended.code if isinstance(ended.code, int) else 0
    except Exception as error:
        if is_debug:
            raise
        is_known = isinstance(error, LakehouseError | OSError)
        logger.error("%s", error if is_known else f"{type(error).__name__}: {error} (--debug shows where)")
        return getattr(error, "exit_code", 1)
    finally:
        logger.removeHandler(handler)
    return 0


def main() -> None:
    start_quickly()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # For the processes that libraries start.
    os.environ.setdefault("PYTHONWARNINGS", "ignore")
    logging.getLogger("lakehouse_orchestration").propagate = False
    code = run(sys.argv[1:])
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # Every session and file is closed by now, and unloading Dagster and PySpark takes half a second.
    os._exit(code)
