"""Has delta-rs read a table's log too, before any of its files is removed on the strength of our own reading."""

from __future__ import annotations

from collections.abc import Collection

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.storage.bucket import is_store_error
from lakehouse_orchestration.storage.delta_log import DeltaLog, for_delta_rs
from lakehouse_orchestration.storage.delta_protocol import VACUUMED_FEATURES, unimplemented, unsupported
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.log_files import missing_files
from lakehouse_orchestration.storage.object_path import Location, ObjectPath


def live_files(table: Location, version: int) -> list[DataFile]:
    """With only their paths and deletion vectors."""
    try:
        added = pa.table(DeltaTable(**for_delta_rs(table), version=version).get_add_actions())
    except (DeltaError, OSError) as error:
        if isinstance(table, ObjectPath) and is_store_error(error):
            raise table.bucket.failure(error) from None
        raise NeedsDecision(
            f"No file of {table} was removed, since delta-rs, which has to agree, cannot read its version {version}: "
            f"{str(error).splitlines()[0]}"
        ) from None
    vectors = added["deletion_vector"].to_pylist() if "deletion_vector" in added.column_names else [None] * len(added)
    return [
        DataFile(table, {"path": path, "deletionVector": vector})
        for path, vector in zip(added["path"].to_pylist(), vectors, strict=True)
    ]


def refuse_removal(log: DeltaLog, paths: Collection[str], oldest_kept: int) -> None:
    """It passes if the table's features are known, its files are all there, and delta-rs finds none of `paths` live."""
    name = f"{log.path.parent.name}.{log.path.name}"
    for feature in unimplemented(log.protocol, VACUUMED_FEATURES):
        raise unsupported(log.path, feature)
    if lost := missing_files(log.path, log.files):
        # An old file may have the only copy of those rows, or be that file under a name that looks unused.
        raise NeedsDecision(
            f"{name} has a data file that cannot be found, {lost[0]}, so no file was removed. "
            f"Run `lakehouse repair {name}`."
        )
    for version in {oldest_kept, log.version}:
        live_paths = {path for file in live_files(log.path, version) for path in file.paths}
        if disputed := live_paths.intersection(paths):
            raise NeedsDecision(
                f"No file of {name} was removed, since delta-rs finds {min(disputed)} in its version {version}, and "
                f"this release does not. Run `lakehouse repair {name}`; if that finds nothing, report this as a bug."
            )
