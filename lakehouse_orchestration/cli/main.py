"""The `lakehouse` command: its options, its log, and its exit codes."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from lakehouse_orchestration.cli.context import Options, start_quickly
from lakehouse_orchestration.cli.printing import ToStandardError, signs_of_life
from lakehouse_orchestration.config.errors import LakehouseError

_INTERRUPTED = 130
# Each command, under its heading in --help, as `module.function` in this folder. `module.app` has subcommands.
_TASKS = {
    "Set up": "demo.demo init.init mirror.mirror add.add check.check convert.convert",
    "Load and build": "sync.sync stream.stream servers.up servers.down dbt.dbt",
    "Look at tables": "status.status sql.sql rewind.versions data_docs.data_docs",
    "Check that they are right": "verify.verify compare.compare",
    "Recover": "decisions.accept decisions.skip quarantine.app backfill.backfill rewind.rewind repair.repair "
    "decisions.pause decisions.resume",
    "Maintain and remove": "maintain.maintain erase.erase decisions.drop",
    "Serve models and streams": "training_set.app serve.serve serve.flink_ddl",
    "Run in production": "catalog.catalog access.app monitor.monitor engine.engine engine.jars",
}


def _name_of(command: str) -> str:
    return command.removesuffix(".app").rpartition(".")[2].replace("_", "-")


class _ByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for task, commands in _TASKS.items():
            names = map(_name_of, commands.split())
            with formatter.section(task):
                formatter.write_dl([(f"{name:12}", self.commands[name].get_short_help_str(200)) for name in names])


def _options(
    context: typer.Context,
    project: Annotated[
        Path | None,
        typer.Option(help="The project's folder. Defaults to LAKEHOUSE_PROJECT, or this folder or a parent."),
    ] = None,
    env: Annotated[
        str | None, typer.Option(help="An environment of lakehouse.yaml. Defaults to LAKEHOUSE_ENV.")
    ] = None,
    debug: Annotated[bool, typer.Option("--debug", help="Show stack traces.")] = False,
) -> None:
    """Keeps Delta tables equal to a database or to Kafka topics. Start with `lakehouse demo`."""
    # `run` passes a list, to learn of them.
    context.ensure_object(list).append(options := Options(project, env))
    context.obj = options
    # These go on until they are stopped, or print as they go.
    if context.invoked_subcommand not in ("stream", "serve", "monitor", "up", "engine", "dbt"):
        context.with_resource(signs_of_life())


def build_app(named: str | None = None) -> typer.Typer:
    """With only the command that is `named`, if there is one, since reading all of them delays each start."""
    app = typer.Typer(
        name="lakehouse",
        cls=_ByTask,
        callback=_options,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    commands = " ".join(_TASKS.values()).split()
    for command in [each for each in commands if _name_of(each) == named] or commands:
        module_name, attribute = command.split(".")
        module = importlib.import_module(f"{__package__}.{module_name}")
        if attribute == "app":
            app.add_typer(module.app, name=_name_of(command))
        else:
            app.command(context_settings=getattr(module, "CONTEXT_SETTINGS", None))(getattr(module, attribute))
    return app


def __getattr__(name: str) -> typer.Typer:
    if name == "app":
        return build_app()
    raise AttributeError(name)


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The common options, which may also follow the command, and the rest."""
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
    return common, rest


def _name_full_disk(options: list[Options], handler: ToStandardError) -> None:
    from lakehouse_orchestration.storage.full_disk import full_disk_message
    from lakehouse_orchestration.storage.project import load_project

    # The project may be what has failed.
    with contextlib.suppress(LakehouseError, OSError, IndexError):
        project = load_project(options[0].project, options[0].environment, with_tables=False)
        if message := full_disk_message("\n".join(handler.errors), project):
            logging.getLogger(__name__).error("%s Make room there, and run the command again.", message)


def run(arguments: list[str]) -> int:
    is_debug, logger, handler = (
        "--debug" in arguments,
        logging.getLogger("lakehouse_orchestration"),
        ToStandardError(),
    )
    logger.setLevel(logging.DEBUG if is_debug else logging.INFO)
    logger.addHandler(handler)
    (common, rest), options = _split(arguments), list[Options]()
    try:
        with warnings.catch_warnings(action="default" if is_debug else "ignore"):
            build_app(*rest[:1])(common + rest, prog_name="lakehouse", obj=options)
    except SystemExit as ended:
        if ended.code == _INTERRUPTED:
            logger.warning("Interrupted. What was committed stays. Run the same command again to continue.")
        elif ended.code == LakehouseError.exit_code:
            _name_full_disk(options, handler)
        return ended.code if isinstance(ended.code, int) else 0
    except Exception as error:
        if is_debug:
            raise
        is_known = isinstance(error, LakehouseError | OSError)
        logger.error("%s", error if is_known else f"{type(error).__name__}: {error} (--debug shows where)")
        _name_full_disk(options, handler)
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
