"""What every step on a table needs: its stored layers, and the declaration in force."""

from __future__ import annotations

from functools import cached_property

from lakehouse_orchestration.changes.fold import Folder
from lakehouse_orchestration.changes.transform import Transformer
from lakehouse_orchestration.layers.progress import SilverProgress
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline.declaration import fingerprint, in_force, shape_of
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality.constraints import is_broken
from lakehouse_orchestration.sources.registry import Registry


class Work:
    def __init__(self, store: TableStore, declared: Table) -> None:
        self.store = store
        self.declared = declared
        self.project = store.engine.project
        self.scales = dict(store.landed.source_scales)
        self.reload()

    def reload(self) -> None:
        """Take in what `progress` has learnt."""
        self.table = in_force(self.declared, self.progress, self.scales)
        self.transform = Transformer(self.table, self.project.root)
        self.shape = shape_of(self.table, self.transform)
        self.declaration = fingerprint(self.shape)

    def pin_scales(self) -> None:
        if self.scales != self.store.landed.source_scales:
            self.store.landed.source_scales = dict(self.scales)
            self.store.save_landed()

    @property
    def progress(self) -> SilverProgress:
        return self.store.progress

    @cached_property
    def registry(self) -> Registry | None:
        return Registry(self.project) if self.table.source.encoding == "avro" else None

    @property
    def folder(self) -> Folder:
        seen = self.progress.seen
        return Folder(
            self.table,
            self.transform,
            is_broken(self.table),
            has_incomplete=seen.incomplete,
            has_moves=seen.moves,
            has_floating=seen.last_floating is not None,
        )

    @property
    def gate(self) -> str:
        """Changes with anything that could let a blocked range through."""
        landed = self.store.landed
        expectations = [each.model_dump() for each in self.table.expectations]
        return fingerprint([self.declaration, expectations, len(landed.skips), len(landed.releases)])

    @property
    def is_blocked(self) -> bool:
        return self.progress.blocked is not None and self.progress.blocked.declaration == self.gate
