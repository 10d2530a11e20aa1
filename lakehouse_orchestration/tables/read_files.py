"""Which landing files bronze holds. Its note lists the latest, and names the segments that list the others.

A segment is written before the commit that first names it, and never changes.
"""

from __future__ import annotations

import uuid
from collections import ChainMap
from collections.abc import Mapping
from functools import lru_cache

from pydantic import TypeAdapter

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.sources.files import FileProgress
from lakehouse_orchestration.storage.commits import copy_path
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.tables.store import TableStore

MAX_IN_NOTE = 1000
# The format of a bronze table with segments. An older release would read their files again.
FORMAT = 2
_Files = TypeAdapter(dict[str, FileProgress])


def read_files(store: TableStore) -> Mapping[str, FileProgress]:
    folder = copy_path(store.paths["bronze"]).parent
    return ChainMap(store.landed.files, _in_segments(folder, tuple(store.landed.file_segments)))


@lru_cache(32)
def _in_segments(folder: Location, names: tuple[str, ...]) -> dict[str, FileProgress]:
    found: dict[str, FileProgress] = {}
    for name in names:
        try:
            found |= _Files.validate_json((folder / name).read_bytes())
        except (FileNotFoundError, ValueError):
            raise NeedsDecision(
                f"{folder / name} is missing or damaged, and without it landing files would be read twice. "
                "Copy it back from the same table's folder under upkeep.log_backup."
            ) from None
    return found


def move_to_segment(store: TableStore) -> None:
    """The next commit to bronze makes it count."""
    name = f"files-{uuid.uuid4().hex}.json"
    write_atomically(copy_path(store.paths["bronze"]).with_name(name), _Files.dump_json(store.landed.files))
    store.landed.file_segments.append(name)
    store.landed.files.clear()
