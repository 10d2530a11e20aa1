"""Reads a Delta table's change data feed, with no JVM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.core.arrow_types import stacked
from lakehouse_orchestration.core.comparison import Mask, is_among, same_rows, taken
from lakehouse_orchestration.core.keys import codes
from lakehouse_orchestration.storage.data_files import live_rows, stored_rows
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.log_files import LogFiles

# Past this, it is no slower to read the table itself, which can be done a piece at a time.
_MAX_BYTES = 32 << 20


@dataclass(frozen=True)
class Feed:
    """The rows that commits have removed and added, in that order for each commit."""

    rows: pa.Table
    is_added: Mask

    def net(self, key: Sequence[str]) -> tuple[pa.Table, Mask, pa.Table, Mask]:
        """For each key whose row differs in the end: its row before, whether it had one, and the same for after."""
        keys = codes([self.rows[name] for name in key])
        firsts = np.unique(keys, return_index=True)[1]
        lasts = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
        had, has = ~self.is_added[firsts], self.is_added[lasts]
        before, after = taken(self.rows, firsts), taken(self.rows, lasts)
        differs = (had != has) | (had & ~same_rows(before, after, self.rows.column_names))
        order = np.flatnonzero(differs)[np.argsort(lasts[differs])]
        return before.take(order), had[order], after.take(order), has[order]


def read_feed(log: DeltaLog, after: int, names: Sequence[str]) -> Feed | None:
    """From the commit after `after` up to the log's own. None if the feed lacks some of that, or is too large."""
    files, size = list[tuple[str, DataFile]](), 0
    parts, signs, commits = list[pa.Table](), [np.zeros(0, bool)], list[int]()
    try:
        for version in range(after + 1, log.version + 1):
            actions = LogFiles(log.path).actions(version)
            own = [(kind, DataFile(log.path, action)) for kind, action in actions if kind == "cdc"]
            own = own or [(kind, DataFile(log.path, action)) for kind, action in actions if action.get("dataChange")]
            if any(kind == "remove" for kind, _ in own) or (size := size + sum(f.size for _, f in own)) > _MAX_BYTES:
                return None
            files += own
            commits += [version] * len(own)
        for kind, file in files:
            if kind == "cdc":
                parts.append(stacked(stored_rows(log, file, names), {name: log.columns[name] for name in names}))
                with file.open() as parquet:
                    signs.append(is_among(parquet.read(["_change_type"])[0], ["insert", "update_postimage"]))
            else:
                parts.append(stacked(live_rows(log, [file], names), {name: log.columns[name] for name in names}))
                signs.append(np.ones(len(parts[-1]), bool))
    except (FileNotFoundError, NeedsDecision):
        return None
    is_added = np.concatenate(signs)
    order = np.lexsort([is_added, np.repeat(commits, list(map(len, parts))).astype(np.int64)])
    return Feed(stacked(parts, {name: log.columns[name] for name in names}).take(order), is_added[order])
