"""Reads the checkpoint of a Spark stream that follows a Delta table. Needs no JVM."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from lakehouse_orchestration.project.loading import Project


def checkpoints_folder(project: Project) -> Path:
    """Upkeep keeps what the streams that checkpoint here have yet to read."""
    return project.storage / "_lakehouse" / "checkpoints"


@dataclass(frozen=True)
class MicroBatch:
    """`read` has, by table id, the last version that it and the batches before it cover in full."""

    number: int
    watermark_ms: int
    read: dict[str, int]


def micro_batches(checkpoint: Path) -> list[MicroBatch]:
    """Those that are done. Spark keeps the last hundred."""
    found = []
    for number in sorted(int(file.name) for file in checkpoint.glob("commits/[0-9]*") if file.name.isdecimal()):
        with contextlib.suppress(FileNotFoundError):
            _, header, *sources = (checkpoint / "offsets" / str(number)).read_text().splitlines()
            offsets = [json.loads(line) for line in sources if line.startswith("{") and "reservoirId" in line]
            # An offset names the next version to read, or one that it is still inside.
            read = {each["reservoirId"]: each["reservoirVersion"] - 1 for each in offsets}
            found.append(MicroBatch(number, json.loads(header)["batchWatermarkMs"], read))
    return found
