from __future__ import annotations

import subprocess

import typer

from lakehouse_orchestration.cli.context import engine_of, project_of
from lakehouse_orchestration.config.errors import NeedsDecision, UsageError

# All arguments go to dbt as they are.
CONTEXT_SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}


def dbt(context: typer.Context) -> None:
    """Run dbt on the project's engine, with its sources.

    Example: lakehouse dbt build --select daily_revenue --full-refresh
    """
    from lakehouse_orchestration.gold.models import Gold
    from lakehouse_orchestration.gold.running import dbt_session
    from lakehouse_orchestration.gold.staging import dbt_executable
    from lakehouse_orchestration.governance import registering
    from lakehouse_orchestration.tables.audit_trail import audited

    project = project_of(context)
    if project.dbt_folder is None or not context.args:
        raise UsageError(
            "`lakehouse dbt` needs the file dbt_project/dbt_project.yml and a dbt command, as in `lakehouse dbt build`."
        )
    gold = Gold(project)
    builds = bool({"build", "run", "snapshot"} & set(context.args))
    if builds and (holds := gold.holds(gold.models)):
        raise NeedsDecision(
            f"{' '.join(holds.values())} `lakehouse sync` builds the models that do not depend on that table."
        )
    with (
        engine_of(project) as engine,
        audited(engine, "dbt", "gold", context.args[0]) as entry,
        dbt_session(engine, gold, gold.models if builds else ()),
    ):
        if builds and any(argument.startswith(("--empty", "--vars", "--sample")) for argument in context.args):
            # These leave rows that the project's own code would not give.
            gold.ask_for_refresh(gold.models)
        ended = subprocess.run(
            [dbt_executable(), *context.args, "--target-path", "runs/by_hand"], cwd=gold.folder, check=False
        )
        entry.outcome = "failed" if ended.returncode else "succeeded"
    registering.follow(project)
    raise typer.Exit(ended.returncode)
