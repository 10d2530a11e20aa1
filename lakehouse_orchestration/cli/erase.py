from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse_orchestration.cli.building import build_gold
from lakehouse_orchestration.cli.context import Yes, confirm, engine_of, project_of
from lakehouse_orchestration.config.errors import LakehouseError, UsageError
from lakehouse_orchestration.config.plurals import counted, stated

if TYPE_CHECKING:
    from lakehouse_orchestration.upkeep.erasure.run import Receipt

log = logging.getLogger(__name__)


def erase(
    context: typer.Context,
    subject: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[KIND=]VALUE",
            help="The person to erase. May be repeated. Without it, an interrupted erasure is finished.",
        ),
    ] = None,
    yes: Yes = False,
) -> None:
    """Remove a person from every table and every old version, keep them out, and prove it.

    Example: lakehouse erase --subject 1042
    """
    from lakehouse_orchestration.upkeep.erasure import broker, request, run

    project = project_of(context)
    subjects = request.parsed(project, subject or [])
    if not subjects and request.Pending.load(project) is None:
        raise UsageError(
            "There is no unfinished erasure to continue. To start one, name the person with --subject VALUE."
        )
    losses = request.losses(project, {kind for kind, _ in subjects})
    log.info(
        "In each table that holds the person, these versions will be removed, so time travel and rewind cannot "
        "reach them:\n  %s",
        "\n  ".join(losses) or "nothing",
    )
    for table in (table for table in project.tables.values() if table.references):
        for column in (column for column in table.subject.values() if column in table.references):
            log.info(
                "The person's rows in %s are found through its column %s, which refers to %s.",
                table.name,
                column,
                table.references[column][0],
            )
    if unreached := [table.name for table in project.tables.values() if not table.subject]:
        log.warning(
            "These tables have no 'subject' and no 'references' to a table with one, so their rows stay: %s",
            ", ".join(unreached),
        )
    if broker.has_embedded_broker(project):
        log.info("The embedded broker restarts, and drops all records of those tables once bronze has them.")
    confirm("This cannot be undone. Erase?", yes=yes, otherwise="Nothing was erased.")
    if not subjects:
        log.info("Finishing the interrupted erasure. It goes through every step again, which is safe.")
    log.info("If this is interrupted, the person is only partly erased. Run `lakehouse erase` again to finish.")

    from lakehouse_orchestration.orchestration.launching import forget_samples

    def rebuild(names: set[str]) -> None:
        # Any model may rest on a converted table.
        if build_gold(project, sorted(names) if names <= project.tables.keys() else None):
            raise LakehouseError(
                "Gold still holds the person, because it could not be rebuilt. Fix the error above, and run "
                "`lakehouse erase` again."
            )

    with engine_of(project) as engine:
        receipt = run.erase(
            engine, subjects, build_gold=rebuild, forget_shown=lambda names: forget_samples(project, names)
        )
    _print(receipt)
    if receipt.proof.rows:
        raise LakehouseError("Rows of the person remain. If another writer adds them, stop it, and run this again.")


def _print(receipt: Receipt) -> None:

    proof = receipt.proof
    print(f"\nErasure receipt, {receipt.at:%Y-%m-%d %H:%M:%S} UTC")
    for name, count in receipt.records.items():
        print(f"  {name}: {counted(count, 'record')} erased")
    if receipt.records:
        print(f"  {receipt.files_removed:,} old files removed from {', '.join(receipt.tables)}")
        texts = counted(proof.texts, "text")
        print(f"  {counted(proof.files, 'file')} scanned for the subject, and for {texts} that only they had")
        rows, files = stated(sum(proof.rows.values()), "rows name"), stated(len(proof.traces), "files have")
        print(f"  {rows} the subject; {files} such a text")
    else:
        print("  No record names the subject, so no version was removed.")
    for path in sorted(map(str, {*proof.rows, *proof.traces})):
        print(f"    {path}")
    print("  Records of the subject that come later land as stubs.\nNot reached, or not readable:")
    for line in receipt.out_of_reach:
        print(f"  {line}")
