"""`audit.events`, made from the files of the audit trail. Needs no JVM."""

from __future__ import annotations

import contextlib
import datetime
import itertools
from concurrent.futures import ThreadPoolExecutor

from deltalake import DeltaTable

from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.storage.delta_log import STAMP, DeltaLog, create_table, for_delta_rs, is_table
from lakehouse_orchestration.storage.files import entries
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.audit_trail import Entry, now, pending_folder
from lakehouse_orchestration.upkeep.targets import AUDIT_LOCK

TABLE = f"{catalog.AUDIT}.events"
_COMMENTS = {
    "who": "LAKEHOUSE_USER, or else the operating system's user.",
    "via": "A command, a stream, a sensor, a schedule or Dagster's UI.",
    "detail": "Counts, offsets, or a query without its values.",
    "outcome": "succeeded, failed, or unfinished: still running, or killed.",
}
# An action that has not ended by then was killed. If it does end, its file comes back.
_LONGEST_ACTION = datetime.timedelta(days=1)
_AT_A_TIME, _MOST_FILES = 20_000, 50


def _read(file: Location) -> Entry | None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return Entry.model_validate_json(file.read_bytes())
    return None


def collect(project: Project) -> None:
    """By id, so that a kill before the files are removed adds no row twice."""
    import pyarrow

    if not entries(pending_folder(project), "[!.]*.json"):
        return
    path = project.storage / catalog.AUDIT / "events"
    with claimed(project, AUDIT_LOCK), ThreadPoolExecutor(8) as pool:
        if not is_table(path):
            columns = {
                name: parse_type("timestamp" if name.endswith("at") else "string") for name in Entry.model_fields
            }
            create_table(path, columns, properties=STAMP, description="Who ran what, and when.", comments=_COMMENTS)
        # This refuses a damaged log, or one of a newer format, with a message that names the fix.
        DeltaLog(path)
        table, waiting = DeltaTable(**for_delta_rs(path)), iter(entries(pending_folder(project), "[!.]*.json"))
        while files := list(itertools.islice(waiting, _AT_A_TIME)):
            found = {file: entry for file, entry in zip(files, pool.map(_read, files), strict=True) if entry}
            if not found:
                continue
            rows = [entry.model_dump() for entry in found.values()]
            source = pyarrow.Table.from_pylist(rows, pyarrow.schema(table.schema().to_arrow()))
            same = f"t.id = s.id AND t.at >= '{min(entry.at for entry in found.values()).isoformat()}'"
            merge = table.merge(source, same, source_alias="s", target_alias="t")
            merge.when_matched_update_all("t.ended_at IS NULL AND s.ended_at IS NOT NULL")
            merge.when_not_matched_insert_all().execute()
            ended = [file for file, entry in found.items() if entry.ended_at or now() - entry.at > _LONGEST_ACTION]
            list(pool.map(lambda file: file.unlink(missing_ok=True), ended))
        if len(table.file_uris()) > _MOST_FILES:
            table.optimize.compact()
            table.vacuum(dry_run=False)
