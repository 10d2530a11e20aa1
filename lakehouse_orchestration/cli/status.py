from __future__ import annotations

import json
from typing import TYPE_CHECKING

import typer

from lakehouse_orchestration.cli.context import AsJson, Tables, engine_of, project_of
from lakehouse_orchestration.cli.printing import harmless, print_table

if TYPE_CHECKING:
    from lakehouse_orchestration.upkeep.health import Health


def status(context: typer.Context, tables: Tables = None, as_json: AsJson = False) -> None:
    """Show each table's rows, lag, failed checks and file health. Starts no server.

    Example: lakehouse status --json
    """
    from lakehouse_orchestration.gold.windows import windows_of
    from lakehouse_orchestration.operations.status import statuses_of
    from lakehouse_orchestration.upkeep import targets
    from lakehouse_orchestration.upkeep.erasure.request import Pending
    from lakehouse_orchestration.upkeep.health import health_of

    project = project_of(context)
    chosen = project.select(tables)
    with engine_of(project) as engine:
        found = statuses_of(engine, chosen)
    stored = {target.name: health_of(project, target) for target in targets.select(project, tables)}
    windows = {f"gold.{each.name}": each.state for each in windows_of(engine, chosen)}
    is_erasing = Pending.load(project) is not None
    if as_json:
        described = {
            "tables": {each.table: each.model_dump(mode="json") for each in found},
            "health": {name: health.model_dump() for name, health in stored.items()},
            "windows": {
                name: state.model_dump(mode="json", include={"late_rows", "watermark"})
                for name, state in windows.items()
            },
            "unfinished_erasure": is_erasing,
        }
        print(json.dumps(described, indent=2))
        return
    layers = ("bronze", "silver", "quarantine")
    print_table(
        ["table", "state", *layers, "unread", "waiting", "lag (s)", "engine", "ordered by"],
        (
            [
                each.table,
                each.state,
                *(f"{each.rows.get(layer, 0):,}" for layer in layers),
                *(
                    "" if number is None else f"{number:,.0f}"
                    for number in (each.unread, each.waiting, each.lag_seconds)
                ),
                each.engine or "",
                each.order or "",
            ]
            for each in found
        ),
    )
    if stored:
        _print_health(stored)
    for name, state in windows.items():
        if state.late_rows:
            print(f"{name}: {state.late_rows:,} rows came after their window had closed.")
    if is_erasing:
        print("An erasure is unfinished. `lakehouse erase` goes on with it.")
    for each in found:
        failed = [
            f"{check.name}: {check.message}" + "".join(f" For one: {_pairs(sample)}." for sample in check.samples[:1])
            for check in each.checks
            if not check.passed and check.message != each.problem
        ]
        on_spark = each.engine == "spark" and f"uses Spark, since {each.engine_reason}."
        for line in filter(None, [each.problem, on_spark, each.advice, *failed]):
            print(f"{each.table}: {harmless(line)}")


def _pairs(sample: dict[str, object]) -> str:
    return ", ".join(f"{name}={harmless(value)}" for name, value in sample.items())


def _print_health(stored: dict[str, Health]) -> None:
    from lakehouse_orchestration.config.units import size_text

    def cells(each: Health) -> list[str]:
        sizes = map(size_text, (each.bytes, each.median_file_bytes, each.log_bytes))
        return [f"{each.files:,}", f"{each.small_files:,}", f"{each.deleted_share:.0%}", *sizes]

    print()
    names = ["stored table", "files", "small", "deleted", "size", "median file", "log"]
    print_table(names, ([name, *cells(each)] for name, each in stored.items() if not each.problem))
    for problem in filter(None, (each.problem for each in stored.values())):
        print(problem)
