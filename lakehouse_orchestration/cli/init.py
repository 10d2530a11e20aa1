from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from lakehouse_orchestration.config.errors import UsageError


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path()) -> None:
    """Start a project.

    Example: lakehouse init my-lake
    """
    from lakehouse_orchestration.config.scaffold import scaffold

    if (folder / "lakehouse.yaml").exists():
        raise UsageError(
            f"{folder.resolve()} is a project already. Name another folder, or run `lakehouse status` in this one."
        )
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Name a folder.")
    scaffold(folder)
    print(f"Started a project in {folder.resolve()}. Next, in that folder:")
    print("  for a database: export its URL as DATABASE_URL, and run lakehouse mirror DATABASE_URL")
    print("  for a topic: name your broker in lakehouse.yaml; lakehouse add TOPIC; lakehouse sync")
