"""Writes one declared table's Delta tables, by the rule that makes their commits one step.

A step writes the side tables first and silver last, and silver's note names the sides' versions. A side that is
ahead of that note belongs to a step that never finished, and is rolled back before anything else is done.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Mapping
from functools import cached_property

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.core.columns import BRONZE_COLUMNS
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.spark.writer_lock import exclusive
from lakehouse_orchestration.storage import restore_points
from lakehouse_orchestration.storage.commits import Note, keep_note
from lakehouse_orchestration.storage.delta_log import STAMP, create_table, remove_table
from lakehouse_orchestration.storage.delta_protocol import DELETION_VECTORS
from lakehouse_orchestration.storage.files import remove_tree
from lakehouse_orchestration.storage.locks import log_lock
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.tables import properties
from lakehouse_orchestration.tables.progress import SideVersion
from lakehouse_orchestration.tables.properties import FileOptions
from lakehouse_orchestration.tables.store import ALLOWS_VECTORS, TableStore, layer_columns
from lakehouse_orchestration.tables.stored import StoredTable
from lakehouse_orchestration.writers import choice
from lakehouse_orchestration.writers.base import Writer
from lakehouse_orchestration.writers.local import LocalWriter
from lakehouse_orchestration.writers.spark import SparkWriter

log = logging.getLogger(__name__)
BEHIND = "it ends before the records that silver has applied"


@contextlib.contextmanager
def locked(engine: Engine, name: str) -> Iterator[WritableStore]:
    with engine.explaining(name), exclusive(engine, name):
        yield WritableStore(engine, name)


def writer_of(engine: Engine, path: Location) -> Writer:
    """For a table that is no layer of a declared one. The caller holds its lock."""
    stored = StoredTable(engine, path)
    needs = [*choice.storage_needs(engine.project), *choice.writing_needs(stored.log)]
    return (SparkWriter if needs else LocalWriter)(stored, FileOptions())


def stamp(engine: Engine, path: Location) -> None:
    """For a table that Spark or dbt has made."""
    writer_of(engine, path).set_properties(STAMP)


class WritableStore(TableStore):
    """For whoever holds the table's lock."""

    # The declaration that new files follow, once it is known.
    table: Table | None = None

    @cached_property
    def _storage_need(self) -> str | None:
        return next(choice.storage_needs(self.engine.project), None)

    def writer(self, layer: str) -> Writer:
        stored, project = self[layer], self.engine.project
        need = choice.allowed(project, self.name, self._storage_need or next(choice.writing_needs(stored.log), None))
        options = properties.file_options(project, self.table, layer, stored.log)
        return (SparkWriter if need else LocalWriter)(stored, options)

    def on_spark(self, layer: str) -> SparkWriter:
        """For the changes of a table's form that only Spark makes, and for a MERGE of what a cluster has folded."""
        return SparkWriter(
            self[layer], properties.file_options(self.engine.project, self.table, layer, self[layer].log)
        )

    def _create(self, layer: str, columns: Mapping[str, DataType], table: Table) -> None:
        create_table(
            self.paths[layer],
            columns,
            required=[name for name in table.columns if not table.is_nullable(name)] if layer == "silver" else [],
            partition_by={"journal": ["_lookup"], "silver": table.layout.partition_by}.get(layer, []),
            properties={key: value for key, value in properties.properties(table, layer).items() if value}
            | self._vector_properties(layer, table)
            | STAMP,
            description=table.description,
            comments=properties.comments(table, layer),
        )

    def _vector_properties(self, layer: str, table: Table) -> dict[str, str]:
        """Bronze marks a table as new, so that a silver that is made again keeps the readers that it had."""
        if layer == "bronze":
            return {ALLOWS_VECTORS: "true"} if self.engine.project.settings.ingest.deletion_vectors else {}
        is_wanted = layer in ("silver", "history") and self.has_vectors_by_default(table)
        return {DELETION_VECTORS: "true"} if is_wanted else {}

    def _create_bronze(self, table: Table) -> None:
        if not self.has("bronze"):
            if self.progress.batch:
                raise NeedsDecision(
                    f"{self.paths['bronze']} is missing, though silver was built from it. Put it back, "
                    f"or start again from the source with `lakehouse drop {self.name}`, if it still has the records."
                )
            self._create("bronze", BRONZE_COLUMNS, table)

    def ready_bronze(self, table: Table) -> None:
        """Landing on an older bronze would use batch numbers again that silver takes as applied."""
        self._create_bronze(table)
        keep_note(self["bronze"].log)
        if self.is_ahead_of_bronze():
            raise self["bronze"].log.unreadable(BEHIND)

    def create_missing(self, table: Table, *, rebuilding: bool = False) -> None:
        self._create_bronze(table)
        if not self.has("silver"):
            # They follow from bronze, as silver does, and are made again with it.
            self.remove("journal", "quarantine", *(["history"] if table.history else []))
        for layer, columns in layer_columns(table).items():
            if not self.has(layer) and (rebuilding or layer not in self.progress.sides):
                self._create(layer, columns, table)

    def remove(self, *layers: str) -> None:
        """With their log backups."""
        for layer in layers:
            self._open.pop(layer, None)
            with log_lock(self.engine.project, self.name):
                remove_tree(self.engine.project.backup_of(f"{self.paths[layer].parent.name}.{self.paths[layer].name}"))
                remove_table(self.paths[layer])

    def recover(self, *, rebuilding: bool = False) -> None:
        for layer in ("bronze", "silver"):
            keep_note(self[layer].log)
        if self.progress.batch > self.landed.batch:
            raise self["bronze"].log.unreadable(BEHIND)
        if self.progress.restoring:
            self._finish_rewind(rebuilding=rebuilding)
            return
        saved = {layer: self.progress.sides.get(layer, SideVersion()) for layer in self.progress.side_layers}
        # Until its first step is finished, nothing says that a table has history. It may be another table's silver.
        if not self.progress.shape and not TableStore(self.engine, f"{self.name}_history").has("bronze"):
            saved["history"] = SideVersion()
        saved = {layer: side for layer, side in saved.items() if self.has(layer)}
        unfinished = [layer for layer, side in saved.items() if self[layer].log.sequence != side.sequence]
        if not unfinished:
            # Upkeep makes newer versions with the same rows, and may remove the files of the one on record.
            recorded = [(layer, side) for layer, side in self.progress.sides.items() if self.has(layer)]
            if not rebuilding and any(self[layer].log.version != side.version for layer, side in recorded):
                self.save_progress()
            return
        log.info("%s: undoing the part of a step that an earlier run did not finish", self.name)
        # This commit takes the place of the unfinished step's last, which may still be on its way.
        self.writer("silver").append([], self.progress.model_dump(mode="json"))
        for layer in unfinished:
            if self[layer].log.sequence < saved[layer].sequence:
                if rebuilding:
                    return
                raise NeedsDecision(
                    f"{self.paths[layer]} has lost commits. Run `lakehouse repair {self.name}` to restore or "
                    "rebuild it."
                )
            self.writer(layer).restore(saved[layer].version)
        self.save_progress()

    def _finish_rewind(self, *, rebuilding: bool) -> None:
        for layer, version in () if rebuilding else self.progress.restoring.items():
            writer = self.writer(layer)
            # Spark knows only the versions that the log has.
            is_point = restore_points.exists(self.paths[layer], version)
            (LocalWriter(writer.stored, writer.options) if is_point else writer).restore(version)
        self.progress.restoring = {}
        if not rebuilding:
            self.save_progress()

    def closing_note(self) -> Note:
        """The note for the silver commit that ends a step."""
        logs = {layer: self[layer].log for layer in self.progress.side_layers}
        self.progress.sides = {
            layer: SideVersion(version=side.version, sequence=side.sequence, id=side.id) for layer, side in logs.items()
        }
        return self.progress.model_dump(mode="json")

    def landed_note(self) -> Note:
        return self.landed.model_dump(mode="json")

    def save_progress(self) -> None:
        self.writer("silver").append([], self.closing_note())

    def save_landed(self) -> None:
        self.writer("bronze").append([], self.landed_note())
