"""One declared table's Delta tables and their progress, for reading. `writers/store.py` writes them."""

from __future__ import annotations

from functools import cached_property

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import DataType, parse_type
from lakehouse_orchestration.core import columns
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.commits import newest_note
from lakehouse_orchestration.storage.delta_log import FORMAT_PROPERTY, is_table
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.tables.progress import BronzeProgress, SilverProgress
from lakehouse_orchestration.tables.stored import StoredTable

# On the bronze of a table that was made while deletion vectors were the default.
ALLOWS_VECTORS = "lakehouse.allowsDeletionVectors"


def layer_columns(table: Table) -> dict[str, dict[str, DataType]]:
    """The layers that follow from bronze, in the order in which a step commits them."""
    return {
        "journal": columns.change_columns(table) | {"_lookup": parse_type("boolean")},
        "quarantine": columns.QUARANTINE_COLUMNS,
        **({"history": columns.history_columns(table)} if table.history else {}),
        "silver": columns.row_columns(table),
    }


class TableStore:
    """A view of each layer as of its first use."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        storage = engine.project.storage
        self.paths = {layer: storage / layer / name for layer in ("bronze", "journal", "quarantine", "silver")}
        self.paths["history"] = storage / "silver" / f"{name}_history"
        self.state_folder: Location = storage / "_lakehouse" / "tables" / name
        self._open: dict[str, StoredTable] = {}

    def has(self, layer: str) -> bool:
        return layer in self._open or is_table(self.paths[layer])

    def __getitem__(self, layer: str) -> StoredTable:
        if layer not in self._open:
            if not self.has(layer):
                raise NeedsDecision(f"{self.paths[layer]} is missing. {self.rebuild_advice}")
            table = StoredTable(self.engine, self.paths[layer])
            if FORMAT_PROPERTY not in table.log.properties:
                raise NeedsDecision(f"{table.path} is a Delta table from elsewhere. Move it, or rename the table.")
            self._open[layer] = table
        return self._open[layer]

    def has_vectors_by_default(self, table: Table) -> bool:
        """Whether its silver and history get deletion vectors when they are made."""
        is_allowed = not self.has("bronze") or ALLOWS_VECTORS in self["bronze"].log.properties
        return bool(table.key) and is_allowed and self.engine.project.settings.ingest.deletion_vectors

    @property
    def rebuild_advice(self) -> str:
        return f"`lakehouse backfill {self.name} --full` rebuilds the table from bronze."

    @cached_property
    def landed(self) -> BronzeProgress:
        return BronzeProgress.model_validate(newest_note(self["bronze"].log) if self.has("bronze") else {})

    @cached_property
    def progress(self) -> SilverProgress:
        return SilverProgress.model_validate(newest_note(self["silver"].log) if self.has("silver") else {})

    def is_ahead_of_bronze(self) -> bool:
        """False too where silver cannot be read, since bronze goes on without it."""
        try:
            applied = self.progress.batch
        except NeedsDecision:
            return False
        return applied > self.landed.batch

    def pin(self) -> None:
        """Go on reading every layer as it is now, once the lock is free again."""
        for layer in ("bronze", *self.progress.side_layers, "silver"):
            _ = self[layer].log.files

    def published_version(self, layer: str) -> int:
        """The version that goes with silver's. A later one may belong to a step that is under way, or was killed."""
        log, side = self[layer].log, self.progress.sides.get(layer)
        return side.version if side and log.sequence > side.sequence else log.version

    @property
    def pause_marker(self) -> Location:
        return self.state_folder / "paused"

    @property
    def is_paused(self) -> bool:
        return self.pause_marker.is_file()
