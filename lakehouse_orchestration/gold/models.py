"""Which gold models rest on which tables, which are due, and which must wait. Needs no JVM."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lakehouse_orchestration.engine.delta_log import is_table
from lakehouse_orchestration.engine.files import write_atomically
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.gold.staging import staged
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.errors import LakehouseError
from lakehouse_orchestration.project.loading import Project
from lakehouse_orchestration.quality import standing


@dataclass(frozen=True)
class Model:
    name: str
    unique_id: str
    table_name: str
    is_stored: bool
    rests_on: frozenset[str]


class Gold:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.folder: Path = staged(project)
        self._record = project.storage / "_lakehouse" / "gold.json"
        self._lineages: dict[str, set[str]] = {}
        self._stores: dict[str, TableStore] = {}

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "target" / "manifest.json").read_bytes()))

    @cached_property
    def models(self) -> list[Model]:
        return [
            Model(
                node["name"],
                key,
                node["alias"],
                node["config"]["materialized"] != "view",
                frozenset(self._tables_under(key)),
            )
            for key, node in self.manifest["nodes"].items()
            if node["resource_type"] in ("model", "seed", "snapshot") and node["config"]["materialized"] != "ephemeral"
        ]

    def _lineage(self, key: str) -> set[str]:
        """A node and all that it rests on."""
        if key not in self._lineages:
            self._lineages[key] = {key}.union(*map(self._lineage, self.manifest["parent_map"].get(key, ())))
        return self._lineages[key]

    def _tables_under(self, key: str) -> set[str]:
        sources, tables = self.manifest["sources"], self.project.tables
        names = (sources[each]["identifier"] for each in self._lineage(key) if each in sources)
        return {name if name in tables else name.removesuffix("_history") for name in names} & tables.keys()

    def store(self, name: str) -> TableStore:
        """As it stood when it was first asked for, so that what is recorded is never newer than what dbt read."""
        return self._stores.setdefault(name, TableStore(Engine(self.project), name))

    def holds(self, models: Iterable[Model]) -> dict[str, str]:
        """For each table under `models` that gold must not build on, the reason."""
        reasons = {name: self._hold(name) for name in sorted({name for model in models for name in model.rests_on})}
        return {name: reason for name, reason in reasons.items() if reason}

    def _hold(self, name: str) -> str | None:
        store, table = self.store(name), self.project.tables[name]
        try:
            if not store.has("silver"):
                return f"{name} has not been synced yet. Run `lakehouse sync {name}`."
            if store.progress.blocked:
                return standing.block_message(table, store.progress.blocked)
        except LakehouseError as error:
            return str(error)
        failed = standing.failed_table_expectations(store, table)
        return f"{name} fails {', '.join(failed)}. Mend it, or run `lakehouse accept {name}`." if failed else None

    def inputs(self, model: Model) -> dict[str, Any]:
        """All that a model's rows follow from."""
        stores = [self.store(name) for name in sorted(model.rests_on)]
        return {"code": self.folder.name} | {
            f"silver.{store.name}": [store["silver"].log.table.metadata().id, store.progress.revision]
            for store in stores
        }

    def _built(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self._record.read_bytes()))
        return {}

    def due(self, tables: Iterable[str] | None = None) -> list[Model]:
        """The models that are behind, or held. With `tables`, only those that rest on one of them."""
        built, named = self._built(), None if tables is None else set(tables)
        # A model that is built on a stale parent would be recorded as up to date.
        needed = {
            key
            for model in self.models
            if named is None or named & model.rests_on
            for key in self._lineage(model.unique_id)
        }
        wanted = [model for model in self.models if model.unique_id in needed]
        held = self.holds(wanted)
        return [
            model
            for model in wanted
            if model.rests_on & held.keys()
            or built.get(model.name) != self.inputs(model)
            or (model.is_stored and not is_table(self.project.storage / "gold" / model.table_name))
        ]

    def record(self, inputs: dict[str, dict[str, Any]]) -> None:
        """Call it with the gold lock held."""
        write_atomically(self._record, json.dumps(self._built() | inputs))
