"""Gives a Delta table the commits and files that a stream would have left, at the times that it would have."""

import json
import os
import uuid

from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_checkpoints import write_checkpoint
from lakehouse_orchestration.storage.log_files import LogFiles

A_DAY_OF_COMMITS = 2 * 86_400
# More than upkeep keeps, so that it has some to drop.
A_FULL_LOG = 15_000
_COMMITS_A_CHECKPOINT = 2_500


def add_commits(table, count, began, ended):
    """Each adds a data file, and removes the one before it. They repeat the table's progress, and change no row."""
    log = DeltaLog(table)
    note = next((info["userMetadata"] for info in log.infos() if "userMetadata" in info), "{}")
    described, last = {"partitionValues": {}, "size": 4, "dataChange": False}, []
    for number, version in enumerate(range(log.version + 1, log.version + count + 1), 1):
        at = began + (ended - began) * number / count
        lines = [{"commitInfo": {"timestamp": int(at * 1000), "operation": "WRITE", "userMetadata": note}}]
        lines += [{"remove": described | {"path": name, "deletionTimestamp": int(at * 1000)}} for name in last]
        last = [f"part-{uuid.uuid4()}.parquet"] * (number < count)
        lines += [{"add": described | {"path": name, "modificationTime": 0}} for name in last]
        for name in last:
            _write(table / name, "", at)
        _write(table / "_delta_log" / f"{version:020}.json", "\n".join(map(json.dumps, lines)), at)
        # Upkeep reads no checkpoint but those of the end, so the others are far apart.
        left = count - number
        if left % (_COMMITS_A_CHECKPOINT if left < A_FULL_LOG else 10 * _COMMITS_A_CHECKPOINT) == 0:
            write_checkpoint(LogFiles(table), version)


def date_back(folder, at):
    """For files that were written under a clock that was set back to `at`."""
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            if os.stat(path).st_mtime > at:  # noqa: PTH116
                os.utime(path, (at, at))


def _write(path, text, at):
    path.write_text(text)
    os.utime(path, (at, at))
