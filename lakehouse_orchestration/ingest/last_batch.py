"""How long a table's last sync with records took, for monitoring on any machine."""

import contextlib

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.tables.store import TableStore


class LastBatch(BaseModel):
    records: int
    seconds: float


def keep_last_batch(store: TableStore, records: int, seconds: float) -> None:
    with contextlib.suppress(OSError, LakehouseError):
        told = LastBatch(records=records, seconds=round(seconds, 3))
        write_atomically(store.state_folder / "last_batch.json", told.model_dump_json())


def last_batch(store: TableStore) -> LastBatch | None:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return LastBatch.model_validate_json((store.state_folder / "last_batch.json").read_bytes())
    return None
