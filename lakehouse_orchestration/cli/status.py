from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse_orchestration.cli.context import AsJson, Tables, engine_of, project_of
from lakehouse_orchestration.cli.printing import harmless, pairs, print_table
from lakehouse_orchestration.config.plurals import counted

if TYPE_CHECKING:
    from lakehouse_orchestration.operations.mirrors.status import MirrorStatus
    from lakehouse_orchestration.operations.status import Status
    from lakehouse_orchestration.storage.project import Project
    from lakehouse_orchestration.upkeep.health import Health


def status(
    context: typer.Context,
    tables: Tables = None,
    as_json: AsJson = False,
    files: Annotated[bool, typer.Option("--files", help="Also show the files of each stored table.")] = False,
) -> None:
    """Show each table's rows and lag, with stopped tables first, and each mirror's connector. Starts no server.

    Example: lakehouse status --files
    """
    from lakehouse_orchestration.gold.windows import windows_of
    from lakehouse_orchestration.operations.mirrors.status import mirror_statuses
    from lakehouse_orchestration.operations.status import statuses_of
    from lakehouse_orchestration.upkeep import targets
    from lakehouse_orchestration.upkeep.erasure.request import Pending
    from lakehouse_orchestration.upkeep.health import health_of

    project = project_of(context)
    chosen = project.select(tables)
    with engine_of(project) as engine:
        windows = {f"gold.{each.name}": each.state for each in windows_of(engine, chosen)}
        found = statuses_of(engine, chosen) if as_json else []
    stored = {
        each.name: health_of(project, each) for each in (targets.select(project, tables) if files or as_json else ())
    }
    is_erasing = Pending.load(project) is not None
    if as_json:
        described = {
            "tables": {each.table: each.model_dump(mode="json") for each in found},
            "mirrors": {each.mirror: each.model_dump(mode="json") for each in mirror_statuses(project)},
            "health": {name: health.model_dump() for name, health in stored.items()},
            "windows": {
                name: state.model_dump(mode="json", include={"late_rows", "watermark"})
                for name, state in windows.items()
            },
            "unfinished_erasure": is_erasing,
        }
        print(json.dumps(described, indent=2))
        return
    print_statuses(project, tables)
    if stored:
        _print_health(stored)
    for name, state in windows.items():
        if state.late_rows:
            print(f"{name}: {counted(state.late_rows, 'row')} came after their window had closed.")
    if is_erasing:
        print("An erasure is unfinished. Run `lakehouse erase` to finish it.")


def print_statuses(project: Project, tables: list[str] | None) -> None:
    from lakehouse_orchestration.operations.mirrors.drafts import AS_LOG, AS_ROWS
    from lakehouse_orchestration.operations.mirrors.status import mirror_statuses, unmatched_files
    from lakehouse_orchestration.operations.status import statuses_of

    with engine_of(project) as engine:
        found = sorted(statuses_of(engine, project.select(tables)), key=lambda each: -each.urgency)
    layers = ("bronze", "silver", "quarantine")

    def cells(each: Status) -> list[str]:
        counts = (*(each.rows.get(layer, 0) for layer in layers), each.unread, each.waiting, each.lag_seconds)
        numbers = ("" if count is None else f"{count:,.0f}" for count in counts)
        return [each.table, each.state, *numbers, each.engine or "", each.order or ""]

    print_table(["table", "state", *layers, "unread", "waiting", "lag (s)", "engine", "ordered by"], map(cells, found))
    for line in (line for each in mirror_statuses(project) for line in _mirror_lines(each)):
        print(harmless(line))
    for line in unmatched_files(project):
        print(line)
    for each in found:
        failed = [
            f"{check.name}: {check.message}" + "".join(f" For one: {pairs(sample)}." for sample in check.samples[:1])
            for check in each.checks
            if not check.passed and check.message != each.problem
        ]
        on_spark = f"uses Spark, since {each.engine_reason}." if each.engine == "spark" else None
        keyless = [text for text in (AS_LOG, AS_ROWS) if text == project.tables[each.table].description]
        for line in filter(None, [each.problem, on_spark, each.advice, *failed, *keyless]):
            print(f"{each.table}: {harmless(line)}")


def _mirror_lines(mirror: MirrorStatus) -> list[str]:
    from lakehouse_orchestration.config.units import size_text

    parts = [f"{mirror.tables:,} table{'' if mirror.tables == 1 else 's'}"]
    parts += [f"its connector is {mirror.connector}"] if mirror.connector else []
    parts += [] if mirror.slot_bytes is None else [f"its slot holds back {size_text(mirror.slot_bytes)} of log"]
    waiting = (f"{topic} is waiting: {reason}" for topic, reason in mirror.waiting.items())
    return [f"mirror {mirror.mirror}: {'; '.join(parts)}.", *mirror.problems, *waiting]


def _print_health(stored: dict[str, Health]) -> None:
    from lakehouse_orchestration.config.units import size_text

    def cells(each: Health) -> list[str]:
        sizes = map(size_text, (each.bytes, each.median_file_bytes, each.log_bytes, each.disk_bytes))
        return [f"{each.files:,}", f"{each.small_files:,}", f"{each.deleted_share:.0%}", *sizes]

    print()
    names = ["stored table", "files", "small", "deleted", "size", "median file", "log", "on disk"]
    print_table(names, ([name, *cells(each)] for name, each in stored.items() if not each.problem))
    for problem in filter(None, (each.problem for each in stored.values())):
        print(problem)
