"""Limits on what a declared table's old versions may take, so that its disk use does not follow the number of batches.

Upkeep drops the oldest versions of a table that is over them. Those of the last quarter of an hour always stay, for
the queries that are running, so a table that copies whole files in each batch must also be paced.
"""

from __future__ import annotations

import itertools
import time

from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.delta_protocol import features_in_use
from lakehouse_orchestration.storage.log_actions import Actions
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.tables.store import TableStore

ALWAYS_KEPT_SECONDS = 15 * 60
_LEAST_BYTES, _TIMES_LIVE_BYTES = 1 << 30, 10
# A batch's MERGE may be followed by a compaction, by progress notes and by the records of a VACUUM.
_COMMITS_AFTER_A_BATCH = 10


def max_old_bytes(log: DeltaLog) -> int:
    return max(_LEAST_BYTES, _TIMES_LIVE_BYTES * log.size)


def bytes_left_behind(actions: Actions) -> int:
    """By one commit: the files and deletion vectors that only the versions before it need, and its change files."""
    added = {action["path"] for kind, action in actions if kind == "add"}
    left = [action for kind, action in actions if kind in ("remove", "cdc")]
    vector_bytes = sum(action["deletionVector"]["sizeInBytes"] for action in left if action.get("deletionVector"))
    # Another writer may leave the size out of a `remove`. The limit on the number of versions still holds then.
    return int(vector_bytes + sum(action.get("size") or 0 for action in left if action["path"] not in added))


def pause_after_last_batch(store: TableStore) -> tuple[float, float]:
    """The seconds that the next batch is to wait after the last one, and the time of that one."""
    layers = [layer for layer in ("history", "silver") if store.has(layer)]
    if store.engine.project.settings.upkeep.max_versions is None:
        return 0.0, 0.0
    return max((_pause_after_last_merge(store[layer].log) for layer in layers), default=(0.0, 0.0))


def _pause_after_last_merge(log: DeltaLog) -> tuple[float, float]:
    if "deletionVectors" not in features_in_use(log.metadata):
        for age, info in enumerate(itertools.islice(log.infos(), _COMMITS_AFTER_A_BATCH)):
            if info.get("operation") == "MERGE":
                copied = bytes_left_behind(LogFiles(log.path).actions(log.version - age))
                return ALWAYS_KEPT_SECONDS * copied / max_old_bytes(log), info["timestamp"] / 1000
    return 0.0, 0.0


def seconds_to_rest(store: TableStore) -> float:
    """What is left of that pause. None is, by a clock that has been set back since."""
    pause, since = pause_after_last_batch(store)
    elapsed = time.time() - since
    return pause - elapsed if 0 <= elapsed < pause else 0.0
