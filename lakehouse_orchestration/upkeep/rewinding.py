"""Takes a table's layers and its progress back to one of silver's versions, together."""

from __future__ import annotations

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage import restore_points
from lakehouse_orchestration.storage.delta_protocol import COLUMN_MAPPING
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.log_files import LogFiles, missing_files
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.tables.progress import SideVersion, SilverProgress
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.upkeep.targets import tended
from lakehouse_orchestration.upkeep.versions import progress_at, rewindable_points, version_at
from lakehouse_orchestration.writers.store import WritableStore, locked


def planned(store: TableStore, moment: str) -> tuple[int, SilverProgress]:
    """The version, and the progress to go back to. It refuses what could not be finished."""
    version = version_at(store, moment)
    try:
        return version, _progress_to_restore(store, version)
    except UsageError as refusal:
        # The log can outlast the files of the versions between two restore points.
        point = max((point for point in rewindable_points(store.paths["silver"]) if point < version), default=None)
        if point is None:
            raise
        if moment.isdecimal():
            raise UsageError(f"{refusal} The last restore point before it is version {point}.") from None
        return point, _progress_to_restore(store, point)


def _progress_to_restore(store: TableStore, version: int) -> SilverProgress:
    progress, expired = progress_at(store, version), store.landed.expired
    if expired.records and progress.batch < expired.last_batch:
        raise UsageError(
            f"bronze_retention has removed records that version {version} had not applied yet. Choose a later version."
        )
    own = {layer: progress.sides.get(layer, SideVersion()).version for layer in progress.side_layers} | {
        "silver": version
    }
    # Midway through an earlier rewind, the layers were not yet what its note says.
    progress.restoring = progress.restoring or own
    for layer, number in progress.restoring.items():
        if cause := _obstacle(store, layer, number, progress.sides.get(layer)):
            raise UsageError(
                f"{store.name} cannot go back to version {version}: {cause}. Choose a later version, "
                f"or leave the bad records out with `lakehouse skip {store.name} --offsets`."
            )
    return progress


def _obstacle(store: TableStore, layer: str, version: int, side: SideVersion | None) -> str | None:
    path, now = store.paths[layer], store[layer].log
    if not (restore_points.exists(path, version) or LogFiles(path).oldest <= version <= now.version):
        return f"the log of its {layer} no longer has that state"
    then = restore_points.open_version(path, version)
    if side and (then.sequence != side.sequence or side.id not in (None, now.id)):
        return f"its {layer} was created again since then"
    if then.properties.get(COLUMN_MAPPING) != now.properties.get(COLUMN_MAPPING):
        return "column mapping was turned on since"
    return f"VACUUM has removed files of its {layer}" if missing_files(path, then.files) else None


def rewind(engine: Engine, table: Table, moment: str) -> int:
    """One commit puts the old progress on record with the versions to restore, so any later writer can finish."""
    planned(TableStore(engine, table.name), moment)
    with tended(engine, table), locked(engine, table.name) as store:
        store.recover()
        version, progress = planned(store, moment)
        # Only now, since it may be refused after the wait. Before the commit, or a kill would let ingest go on.
        with audited(engine, "pause", table.name) as entry:
            write_atomically(store.pause_marker, entry.who)
        progress.revision, progress.rewrites = store.progress.revision + 1, store.progress.rewrites + 1
        progress.run = engine.run
        store.writer("silver").append([], progress.model_dump(mode="json"))
        WritableStore(engine, table.name).recover()
    return version
