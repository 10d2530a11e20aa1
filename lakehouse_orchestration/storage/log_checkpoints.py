"""When the in-process writer makes a Delta checkpoint, how, and which ones it keeps.

A batch waits for its checkpoint, so the larger they get, the further apart they are.
"""

from __future__ import annotations

import json
import logging
import tempfile
import zlib
from pathlib import Path

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import remove_tree, write_atomically, write_new
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location

logger = logging.getLogger(__name__)
DRAFTS = "_checkpoint_drafts"
# In commits. Each divides the next.
_INTERVALS = (100, 500, 2_500, 10_000)
# How much of a checkpoint's work may fall to each commit.
_ACTIONS_A_COMMIT = 500


def checkpoint_interval(files: LogFiles) -> int:
    size = files.last_checkpoint.get("size", 0)
    return next((commits for commits in _INTERVALS if size <= commits * _ACTIONS_A_COMMIT), _INTERVALS[-1])


def commits_until_checkpoint(log: DeltaLog) -> int:
    return (_phase(log) - log.version) % checkpoint_interval(LogFiles(log.path))


def _phase(log: DeltaLog) -> int:
    """A table's layers commit in step, and one batch should not wait for the large checkpoints of them all."""
    return zlib.crc32(log.id.encode()) * _INTERVALS[0] % _INTERVALS[-1]


def checkpoint_if_due(log: DeltaLog) -> None:
    if log.version % _INTERVALS[0] or commits_until_checkpoint(log):
        return
    interval = checkpoint_interval(files := LogFiles(log.path))
    try:
        write_checkpoint(files, log.version)
    except (DeltaError, OSError, ValueError) as error:
        logger.warning("%s has no checkpoint of version %s: %s", log.path, log.version, str(error).splitlines()[0])
        return
    # If all were kept, a stream's checkpoints would outgrow its data. A log can be trimmed only up to one that is.
    spare, kept_interval = log.version - 2 * interval, min(5 * interval, _INTERVALS[-1])
    if (spare - _phase(log)) % kept_interval and files.commit_file(spare - 1).is_file():
        (files.folder / f"{spare:020}.checkpoint.parquet").unlink(missing_ok=True)


def write_checkpoint(files: LogFiles, version: int) -> None:
    """delta-rs makes it from a copy of the log's end, since it does not sync its files, and keeps a week's tombstones.

    A tombstone from before the log's oldest commit is left out: no version that can be read has its file.
    """
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet

    start, parts = files.checkpoint_for(version)
    name = f"{version:020}.checkpoint.parquet"
    with _scratch_folder(files.table) as scratch:
        (copy := Path(scratch, "_delta_log")).mkdir()
        for part in parts:
            (copy / part.name).write_bytes(part.read_bytes())
        later = range(start + 1, version + 1)
        for number, commit in zip(later, files.commit_texts(later), strict=True):
            (copy / f"{number:020}.json").write_bytes(commit)
        DeltaTable(scratch, version=version).create_checkpoint()
        actions = pyarrow.parquet.read_table(copy / name)
    if files.oldest:
        is_expired = pc.less(pc.struct_field(actions["remove"], "deletionTimestamp"), _millis_of_oldest(files))
        actions = actions.filter(pc.invert(is_expired.fill_null(False)))
    pyarrow.parquet.write_table(actions, content := pa.BufferOutputStream(), store_schema=False)
    write_new(files.folder / name, content.getvalue().to_pybytes())
    write_atomically(files.folder / "_last_checkpoint", json.dumps({"version": version, "size": len(actions)}))


def _scratch_folder(table: Location) -> tempfile.TemporaryDirectory[str]:
    """In the table's own folder if it has one, where an erasure finds what a killed writer has left."""
    if not isinstance(table, Path):
        return tempfile.TemporaryDirectory()
    remove_tree(table / DRAFTS)
    (table / DRAFTS).mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(dir=table / DRAFTS)


def _millis_of_oldest(files: LogFiles) -> int:
    """By the writer's clock, as a tombstone's time is. A file's own time changes when the lake is copied."""
    return int(files.info(files.oldest).get("timestamp", 0))
