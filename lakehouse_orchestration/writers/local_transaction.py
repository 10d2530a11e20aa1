"""A transaction of the in-process writer: Parquet files, and then one Delta commit that names them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.core.comparison import Indexes, Mask, mask
from lakehouse_orchestration.core.keys import Keys, index_in
from lakehouse_orchestration.storage import commits, deletion_vectors
from lakehouse_orchestration.storage.commits import Note
from lakehouse_orchestration.storage.delta_log import DeltaLog, now_millis
from lakehouse_orchestration.storage.delta_protocol import CONSTRAINT, features_in_use, protocol_for
from lakehouse_orchestration.storage.file_cache import RECENT_FILES
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.log_actions import Action, DataFile
from lakehouse_orchestration.tables.key_search import KeySearch
from lakehouse_orchestration.tables.properties import FileOptions
from lakehouse_orchestration.tables.stored import StoredTable
from lakehouse_orchestration.writers.base import Prepared, Transaction, Written, count_rows, refuse_miscount
from lakehouse_orchestration.writers.parquet_files import FileSink

_OF_FILE = ("path", "partitionValues", "size", "deletionVector")


def file_actions(
    removed: Iterable[DataFile], added: Iterable[DataFile], *, changes_rows: bool
) -> list[tuple[str, Action]]:
    def described(file: DataFile, *keys: str) -> Action:
        return {key: file.action[key] for key in keys if file.action.get(key) is not None} | {
            "dataChange": changes_rows
        }

    tombstone = {"deletionTimestamp": now_millis(), "extendedFileMetadata": True}
    return [
        *(("remove", described(file, *_OF_FILE) | tombstone) for file in removed),
        *(("add", described(file, *_OF_FILE, "modificationTime", "stats")) for file in added),
    ]


def metadata_actions(log: DeltaLog, metadata: Action) -> list[tuple[str, Action]]:
    protocol = protocol_for(metadata, log.protocol)
    changed = [("protocol", protocol)] if protocol != log.protocol else []
    return [*changed, ("metaData", metadata)] if metadata != log.metadata else changed


class LocalTransaction(Transaction):
    def __init__(self, stored: StoredTable, options: FileOptions, replaced_by: Action | None) -> None:
        """With `replaced_by`, the new metadata, it replaces all rows."""
        self._stored, self._before, self._replaces = stored, stored.log, replaced_by is not None
        self._log = stored.log.with_metadata(replaced_by) if replaced_by else stored.log
        self._features, self._is_ordered = features_in_use(self._log.metadata), options.is_ordered
        self._sink, self._feed = FileSink(self._log, options), FileSink(self._log, options, is_change_feed=True)
        self._removed: dict[str, DataFile] = {file.path: file for file in stored.log.files} if replaced_by else {}
        self._added: dict[str, DataFile] = {}
        self._written, self._merged_on = Written(), list[str]()
        # Those of the last merge. They wait, since a commit that only inserts needs no change files.
        self._last_changes: dict[str, tuple[pa.Table, Mask]] = {}

    def append(self, rows: pa.Table) -> None:
        self._refuse_violations(rows)
        self._sink.add(rows)
        self._written.inserted += len(rows)

    def merge(self, upserts: pa.Table, deletes: pa.Table, on: Sequence[str]) -> None:
        self._refuse_violations(upserts)
        self._merged_on, search = list(on), KeySearch(self._log)
        files = [*(file for file in self._before.files if file.path not in self._removed), *self._added.values()]
        keys = (
            Keys(pa.concat_tables([upserts.select(on), deletes.select(on)])) if files else Keys(upserts[:0].select(on))
        )
        found = search.find(files, keys, None if "changeDataFeed" in self._features else on)
        successors = self._successors(found.rows, upserts)
        is_left, marked, start = np.ones(len(upserts), bool), list[tuple[DataFile, BitMap64]](), 0
        for file, numbers in found.numbers:
            own, gone = successors[start : (start := start + len(numbers))], search.deleted(file).copy()
            gone.update(numbers.tolist())
            is_marked = "deletionVectors" in self._features and 2 * len(gone) < file.rows
            if is_marked:
                marked.append((file, gone))
            else:
                # The new versions go with the copy, so that it holds the same range of keys.
                self._copy(search.pieces(file), gone, numbers[own >= 0], upserts.take(own[own >= 0]))
                is_left[own[own >= 0]] = False
            self._remove(file, stays_on_disk=is_marked)
        vectors = deletion_vectors.write(self._log.path, [gone for _, gone in marked])
        for (file, gone), vector in zip(marked, vectors, strict=True):
            marked_action = file.action | {"deletionVector": vector, "stats": _with_wide_bounds(file)}
            self._added[file.path] = DataFile(file.table, marked_action)
            search.remember_deleted(self._added[file.path], gone)
        self._sink.add(upserts if is_left.all() else upserts.filter(is_left))
        # A later part may change rows that this one has only copied.
        self._added |= {file.path: file for file in self._sink.finish()}

    def _successors(self, old: pa.Table, upserts: pa.Table) -> Indexes:
        """For each stored row, the upsert that takes its place, or -1. It also counts the changes, and keeps them."""
        found = index_in(old, upserts.select(self._merged_on))
        # Of rows that share a key, which only another writer can have made, one is updated and the others go.
        is_updated, is_new = np.zeros(len(old), bool), np.ones(len(upserts), bool)
        is_updated[np.unique(found, return_index=True)[1]] = True
        is_updated &= found >= 0
        is_new[found[is_updated]] = False
        self._written += Written(int(is_new.sum()), int(is_updated.sum()), int((~is_updated).sum()))
        if "changeDataFeed" in self._features:
            self._feed_last_changes()
            self._last_changes = {
                "update_preimage": (old, is_updated),
                "update_postimage": (upserts, ~is_new),
                "delete": (old, ~is_updated),
                "insert": (upserts, is_new),
            }
        return np.where(is_updated, found, -1)

    def _copy(self, pieces: Iterable[pa.Table], gone: BitMap64, replaced: Indexes, new: pa.Table) -> None:
        """Write a file's rows but those that are `gone`, and the `new` ones in the piece of those that they replace."""
        numbers, start = np.asarray(gone.to_array(), np.int64), 0
        for rows in pieces:
            ends, is_kept = [start, start + len(rows)], np.ones(len(rows), bool)
            is_kept[numbers[slice(*numbers.searchsorted(ends))] - start] = False
            first, last = replaced.searchsorted(ends)
            self._sink.add(pa.concat_tables([rows.filter(is_kept), new[first:last]]))
            start += len(rows)
        if self._is_ordered:
            # Mixed with other files' rows, it could not be skipped again until the next upkeep.
            self._sink.write_waiting()

    def _remove(self, file: DataFile, *, stays_on_disk: bool) -> None:
        is_own = self._added.pop(file.path, None) is not None
        if not is_own:
            self._removed[file.path] = file
        if not stays_on_disk:
            RECENT_FILES.drop(self._log, file)
            if is_own and file.path not in self._removed:
                (self._log.path / file.path).unlink()

    def _feed_last_changes(self) -> None:
        for kind, (rows, wanted) in self._last_changes.items():
            self._feed.add(rows.filter(wanted).append_column("_change_type", pa.repeat(kind, int(wanted.sum()))))

    def _refuse_violations(self, rows: pa.Table) -> None:
        log = self._log
        broken = [f"NOT NULL on {name}" for name in log.schema.required if rows[name].null_count]
        for key, condition in log.properties.items() if len(rows) else ():
            if key.startswith(CONSTRAINT):
                # Importing sqlglot is left to the tables that need it.
                from lakehouse_orchestration.core.sql.evaluate import holds

                broken += (
                    [] if mask(holds(condition, rows, log.columns, None)).all() else [key.removeprefix(CONSTRAINT)]
                )
        if broken:
            raise LakehouseError(
                f"{log.path}: a row breaks the constraint {broken[0]}, so nothing was written. "
                "Make it a rule in the table file, which quarantines such rows, or drop the constraint."
            )

    def prepared(self) -> Prepared:
        assert not self._merged_on, "two copies could each rewrite the same file"
        files = self._sink.finish()
        return Prepared([self._log.path / file.path for file in files], files)

    def take(self, prepared: Prepared) -> None:
        self._added |= {file.path: file for file in prepared.details}
        self._written.inserted += sum(file.rows for file in prepared.details)

    def commit(self, note: Note | None = None) -> Written:
        written, added = self._written, [*self._added.values(), *self._sink.finish()]
        if note is None and not (added or self._removed or self._replaces):
            return written
        removed = [] if self._replaces else self._removed.values()
        refuse_miscount(self._log.path, count_rows(removed) + written.inserted - written.deleted, count_rows(added))
        actions = metadata_actions(self._before, self._log.metadata)
        actions += file_actions(self._removed.values(), added, changes_rows=True)
        if self._removed:
            self._feed_last_changes()
            actions += [("cdc", file.action | {"dataChange": False}) for file in self._feed.finish()]
        # With no change files, readers take a commit's new files for its inserts.
        self._feed.discard()
        metrics = {"numOutputRows": sum(file.rows for file in added), "numFiles": len(added)}
        info: Action = {
            "operation": "WRITE",
            "operationParameters": {"mode": "Overwrite" if self._replaces else "Append"},
        }
        if self._merged_on and (added or self._removed):
            metrics |= {f"numTargetRows{kind.title()}": count for kind, count in vars(written).items()}
            metrics |= {"numTargetFilesAdded": len(added), "numTargetFilesRemoved": len(self._removed)}
            info = {"operation": "MERGE", "operationParameters": {"on": ", ".join(self._merged_on)}}
        info["operationMetrics"] = {name: str(count) for name, count in metrics.items()}
        info["userMetadata"] = commits.stamped(self._before, note)
        self._stored.move_to(
            commits.commit(self._before, info, actions, is_blind=not (self._merged_on or self._replaces))
        )
        if note is not None:
            write_atomically(commits.copy_path(self._log.path), info["userMetadata"])
        return written


def _with_wide_bounds(file: DataFile) -> str:
    """The statistics of a file with a deletion vector. They are not parsed, since that would round their decimals."""
    statistics = file.action["stats"] if file.has_row_count else f'{{"numRecords":{file.rows}}}'
    return '{"tightBounds":false,' + re.sub(r'"tightBounds": ?\w+,|, ?"tightBounds": ?\w+(?=\}$)', "", statistics)[1:]
