"""One declared table's Delta tables, and the rule that makes their commits one step.

A step writes the side tables first and silver last, and silver's note names the sides' versions. A side that is
ahead of that note belongs to a step that never finished, and is rolled back before anything else is done.
"""

from __future__ import annotations

import logging
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lakehouse_orchestration.changes import schema
from lakehouse_orchestration.changes.intervals import history_columns
from lakehouse_orchestration.engine.commits import GuardedTable
from lakehouse_orchestration.engine.delta_log import FORMAT_PROPERTY, STAMP, create_table, is_table, remove_table
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.layers import arrangement
from lakehouse_orchestration.layers.progress import BronzeProgress, SideVersion, SilverProgress
from lakehouse_orchestration.project.errors import NeedsDecision
from lakehouse_orchestration.project.files import (
    remove_tree,
)
from lakehouse_orchestration.project.object_path import Location
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.project.types import DataType, parse_type

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)
_BEHIND = "it ends before the records that silver has applied"
_BRONZE = {
    "topic": "string",
    "partition": "int",
    "offset": "bigint",
    "timestamp": "timestamp",
    "key": "binary",
    "value": "binary",
    "headers": "array<struct<key:string,value:binary>>",
    "topic_id": "string",
    "batch": "bigint",
    "order_time": "timestamp",
    "size": "int",
}
BRONZE_COLUMNS = {name: parse_type(kind) for name, kind in _BRONZE.items()}
QUARANTINE_COLUMNS = BRONZE_COLUMNS | {"reason": parse_type("string"), "detail": parse_type("string")}


def layer_columns(table: Table) -> dict[str, dict[str, DataType]]:
    """The layers that follow from bronze, in the order in which a step commits them."""
    return {
        "journal": schema.change_columns(table) | {"_lookup": parse_type("boolean")},
        "quarantine": QUARANTINE_COLUMNS,
        **({"history": history_columns(table)} if table.history else {}),
        "silver": schema.row_columns(table),
    }


class TableStore:
    """A view of the stored table as of its first use. Writers hold the table's lock around it."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        storage = engine.project.storage
        self.paths = {layer: storage / layer / name for layer in ("bronze", "journal", "quarantine", "silver")}
        self.paths["history"] = storage / "silver" / f"{name}_history"
        self.state_folder: Location = engine.project.state / "tables" / name
        self._open: dict[str, GuardedTable] = {}

    def has(self, layer: str) -> bool:
        return layer in self._open or is_table(self.paths[layer])

    def __getitem__(self, layer: str) -> GuardedTable:
        if layer not in self._open:
            if not self.has(layer):
                raise NeedsDecision(f"{self.paths[layer]} is missing. {self.rebuild_advice}")
            table = GuardedTable(self.paths[layer])
            if FORMAT_PROPERTY not in table.log.properties:
                raise NeedsDecision(f"{table.path} is a Delta table from elsewhere. Move it, or rename the table.")
            self._open[layer] = table
        return self._open[layer]

    @property
    def rebuild_advice(self) -> str:
        return f"`lakehouse backfill {self.name} --full` rebuilds the table from bronze."

    @cached_property
    def landed(self) -> BronzeProgress:
        return BronzeProgress.model_validate(self["bronze"].note() if self.has("bronze") else {})

    @cached_property
    def progress(self) -> SilverProgress:
        return SilverProgress.model_validate(self["silver"].note() if self.has("silver") else {})

    def create(self, layer: str, columns: dict[str, DataType], table: Table) -> None:
        properties = {key: value for key, value in arrangement.properties(table, layer).items() if value}
        create_table(
            self.paths[layer],
            columns,
            required=[name for name in table.columns if not table.is_nullable(name)] if layer == "silver" else [],
            partition_by={"journal": ["_lookup"], "silver": table.layout.partition_by}.get(layer, []),
            properties=properties | STAMP,
            description=table.description,
            comments=arrangement.comments(table, layer),
        )

    def create_bronze(self, table: Table) -> None:
        if not self.has("bronze"):
            if self.progress.batch:
                raise NeedsDecision(
                    f"{self.paths['bronze']} is missing, though silver was built from it. Put it back, "
                    f"or start again from the source with `lakehouse drop {self.name}`."
                )
            self.create("bronze", BRONZE_COLUMNS, table)

    def is_ahead_of_bronze(self) -> bool:
        """False too where silver cannot be read, since bronze goes on without it."""
        try:
            applied = self.progress.batch
        except NeedsDecision:
            return False
        return applied > self.landed.batch

    def ready_bronze(self, table: Table) -> None:
        """Landing on an older bronze would use batch numbers again that silver takes as applied."""
        self.create_bronze(table)
        self["bronze"].keep_note()
        if self.is_ahead_of_bronze():
            raise self["bronze"].log.unreadable(_BEHIND)

    def create_missing(self, table: Table, *, rebuilding: bool = False) -> None:
        self.create_bronze(table)
        if not self.has("silver"):
            # They follow from bronze, as silver does, and are made again with it.
            self.remove("journal", "quarantine", *(["history"] if table.history else []))
        for layer, columns in layer_columns(table).items():
            if not self.has(layer) and (rebuilding or layer not in self.progress.sides):
                self.create(layer, columns, table)

    def write_as_declared(self, table: Table) -> None:
        for layer in layer_columns(table):
            stored = self[layer]
            stored.settings = arrangement.parquet_settings(table, layer)
            if rows := arrangement.rows_a_file(table, layer, stored.log):
                stored.settings["spark.sql.files.maxRecordsPerFile"] = str(rows)

    def remove(self, *layers: str) -> None:
        """With their log backups."""
        project = self.engine.project
        for layer in layers:
            self._open.pop(layer, None)
            remove_tree(project.backup_of(f"{self.paths[layer].parent.name}.{self.paths[layer].name}"))
            remove_table(self.paths[layer])

    def unfinished_sides(self) -> list[str]:
        sides = self.progress.sides
        return [
            layer
            for layer in self.progress.side_layers
            if self.has(layer) and self[layer].log.sequence != sides.get(layer, SideVersion()).sequence
        ]

    def recover(self, *, rebuilding: bool = False) -> None:
        for layer in ("bronze", "silver"):
            self[layer].keep_note()
        if self.progress.batch > self.landed.batch:
            raise self["bronze"].log.unreadable(_BEHIND)
        if self.progress.restoring:
            self._finish_rewind(rebuilding=rebuilding)
            return
        unfinished = self.unfinished_sides()
        if not unfinished:
            # Upkeep makes newer versions with the same rows, and may remove the files of the one on record.
            sides = [(layer, saved) for layer, saved in self.progress.sides.items() if self.has(layer)]
            if not rebuilding and any(self[layer].log.version != saved.version for layer, saved in sides):
                self.save_progress()
            return
        log.info("%s: undoing the part of a step that an earlier run did not finish", self.name)
        spark = self.engine.spark
        # This commit takes the place of the unfinished step's last, which may still be on its way.
        self["silver"].commit_note(spark, self.progress.model_dump(mode="json"))
        for layer in unfinished:
            saved = self.progress.sides.get(layer, SideVersion())
            if self[layer].log.sequence < saved.sequence:
                if rebuilding:
                    return
                raise NeedsDecision(f"{self.paths[layer]} has lost commits. `lakehouse repair {self.name}` mends it.")
            self[layer].restore(spark, saved.version)
        self.save_progress()

    def _finish_rewind(self, *, rebuilding: bool) -> None:
        for layer, version in () if rebuilding else self.progress.restoring.items():
            self[layer].restore(self.engine.spark, version)
        self.progress.restoring = {}
        if not rebuilding:
            self.save_progress()

    def closing_note(self) -> dict[str, Any]:
        """The note for the silver commit that ends a step."""
        logs = {layer: self[layer].log for layer in self.progress.side_layers}
        self.progress.sides = {
            layer: SideVersion(version=side.version, sequence=side.sequence, id=side.id) for layer, side in logs.items()
        }
        return self.progress.model_dump(mode="json")

    def save_progress(self) -> None:
        self["silver"].commit_note(self.engine.spark, self.closing_note())

    def save_landed(self) -> None:
        self["bronze"].commit_note(self.engine.spark, self.landed.model_dump(mode="json"))

    def pin(self) -> None:
        """Go on reading every layer as it is now, once the lock is free again."""
        for layer in ("bronze", *self.progress.side_layers, "silver"):
            self[layer].pinned_version = self[layer].log.version

    def read(self, layer: str) -> DataFrame:
        return self[layer].read(self.engine.spark)

    @property
    def pause_marker(self) -> Location:
        return self.state_folder / "paused"

    @property
    def is_paused(self) -> bool:
        return self.pause_marker.is_file()
