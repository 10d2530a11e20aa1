from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import engine_of, project_of

log = logging.getLogger(__name__)

app = typer.Typer(
    help="Turn the roles of lakehouse.yaml into readers' rules.\n\nExample: lakehouse access plan",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def trino(
    context: typer.Context,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the rules to this file, replacing it atomically.")
    ] = None,
) -> None:
    """Print the access rules for Trino's Delta catalog.

    Example: lakehouse access trino --output /etc/trino/lakehouse-rules.json
    """
    from lakehouse_orchestration.config.access import MASK_KEY
    from lakehouse_orchestration.governance.mask_key import ensure_mask_key, has_hash_masks
    from lakehouse_orchestration.governance.registering import follow
    from lakehouse_orchestration.governance.trino import rules
    from lakehouse_orchestration.storage.files import write_atomically

    found = rules(project := project_of(context))
    if has_hash_masks(project):
        ensure_mask_key(project)
        follow(project, [MASK_KEY])
    if not found["tables"]:
        log.warning("No role in access.roles has users or groups, so these rules let nobody read anything.")
    if output:
        write_atomically(output, json.dumps(found, indent=2) + "\n")
    else:
        print(json.dumps(found, indent=2))


@app.command()
def plan(context: typer.Context) -> None:
    """Show what would change in Lake Formation.

    Example: lakehouse access plan --env production
    """
    from lakehouse_orchestration.governance.lake_formation import LakeFormation

    print("\n".join(step.said for step in LakeFormation(project_of(context)).plan()) or "Nothing would change.")


@app.command()
def apply(context: typer.Context) -> None:
    """Make those changes in Lake Formation.

    Example: lakehouse access apply --env production
    """
    from lakehouse_orchestration.governance.lake_formation import LakeFormation
    from lakehouse_orchestration.tables.audit_trail import audited

    with engine_of(project_of(context)) as engine, audited(engine, "access") as entry:
        service = LakeFormation(engine.project)
        steps = service.plan()
        entry.detail = f"{len(steps)} changes in Lake Formation"
        for step in steps:
            service.apply(step)
            print(step.said, flush=True)
    print("Lake Formation has the declared roles.")
