"""Reads the checkpoint of a Spark stream that follows a Delta table. Needs no JVM."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass

from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import entries
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project


def checkpoints_folder(project: Project) -> Location:
    """Upkeep keeps what the streams that checkpoint here have yet to read."""
    return project.state / "checkpoints"


@dataclass(frozen=True)
class MicroBatch:
    """`offsets` has, by table id, a version and the index of the last of its files that was read."""

    number: int
    watermark_ms: int
    offsets: dict[str, tuple[int, int]]

    def read_of(self, log: DeltaLog) -> int:
        """The last version that this batch and those before it cover in full."""
        version, index = self.offsets.get(log.id, (0, -1))
        with contextlib.suppress(FileNotFoundError):
            # After a commit's change files, an offset stays on the last of them.
            changes = sum(kind == "cdc" for kind, _ in LogFiles(log.path).actions(version)) if index >= 0 else 0
            if 0 < changes <= index + 1:
                return version
        return version - 1


def micro_batches(checkpoint: Location) -> list[MicroBatch]:
    """Those that are done. Spark keeps the last hundred."""
    found = []
    for number in sorted(int(file.name) for file in entries(checkpoint, "commits/[0-9]*") if file.name.isdecimal()):
        with contextlib.suppress(FileNotFoundError):
            _, header, *sources = (checkpoint / "offsets" / str(number)).read_text().splitlines()
            offsets = [json.loads(line) for line in sources if line.startswith("{") and "reservoirId" in line]
            read = {
                # Inside its first snapshot, a stream needs all of that version.
                each["reservoirId"]: (each["reservoirVersion"], -1 if each["isStartingVersion"] else each["index"])
                for each in offsets
            }
            found.append(MicroBatch(number, json.loads(header)["batchWatermarkMs"], read))
    return found
