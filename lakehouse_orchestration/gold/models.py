"""Which gold models rest on which tables, which are due, and which must wait. Needs no JVM."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from lakehouse_orchestration.config.errors import LakehouseError, UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.gold.readings import Readings
from lakehouse_orchestration.gold.staging import staged
from lakehouse_orchestration.quality import status_checks
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog, is_table
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.declaration import fingerprint
from lakehouse_orchestration.tables.store import TableStore


class Increment(BaseModel):
    """What a model's call of `incremental_by_day` or `incremental_by_key` says."""

    by: Literal["day", "key"]
    column: str
    changes: dict[str, str]


@dataclass(frozen=True)
class Model:
    name: str
    unique_id: str
    table_name: str
    is_stored: bool
    rests_on: frozenset[str]
    increment: Increment | None = field(default=None, compare=False)


def increment_of(node: Mapping[str, Any]) -> Increment | None:
    config = node.get("config", {})
    if config.get("materialized") != "lakehouse_incremental":
        return None
    try:
        return Increment.model_validate(config["meta"].get("lakehouse"))
    except ValidationError:
        example = "incremental_by_day('day', orders='to_date(placed_at)')"
        raise UsageError(f"gold.{node['name']}: give the column and each table's changes as text: {example}") from None


def hold_of(store: TableStore, table: Table) -> str | None:
    """Why gold must not build on a table, if it must not."""
    name = table.name
    try:
        if not store.has("silver"):
            return f"{name} has not been synced yet. Run `lakehouse sync {name}`."
        if store.progress.blocked:
            return status_checks.block_message(table, store.progress.blocked)
        if store.progress.restoring:
            return f"A rewind of {name} is unfinished. Run it again."
    except LakehouseError as error:
        return str(error)
    failed = status_checks.failed_table_expectations(store, table)
    return (
        f"{name} fails {', '.join(failed)}. Fix the data or the expectation, or run `lakehouse accept {name}`."
        if failed
        else None
    )


class Gold:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.folder: Path = staged(project)
        self._record = project.state / "gold.json"
        self._lineages: dict[str, set[str]] = {}
        self._stores: dict[str, TableStore] = {}

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "target" / "manifest.json").read_bytes()))

    @cached_property
    def models(self) -> list[Model]:
        models = [
            Model(
                node["name"],
                key,
                node["alias"],
                node["config"]["materialized"] != "view",
                frozenset(self._tables_under(key)),
                increment_of(node),
            )
            for key, node in self.manifest["nodes"].items()
            if node["resource_type"] in ("model", "seed", "snapshot") and node["config"]["materialized"] != "ephemeral"
        ]
        for model in models:
            self._check(model)
        return models

    def _check(self, model: Model) -> None:
        if any(model.table_name in table.windows for table in self.project.tables.values()):
            raise UsageError(f"gold.{model.table_name} is both a dbt model and a table's windows. Rename one.")
        read = [name.removeprefix("silver.") for name in self.source_names(model.unique_id)]
        for name in model.increment.changes if model.increment else ():
            if name not in read:
                raise UsageError(f"gold.{model.name} reads no silver table '{name}'; {nearest(name, read)}")

    def _lineage(self, key: str) -> set[str]:
        """A node and all that it rests on."""
        if key not in self._lineages:
            self._lineages[key] = {key}.union(*map(self._lineage, self.manifest["parent_map"].get(key, ())))
        return self._lineages[key]

    def source_names(self, key: str) -> list[str]:
        sources = (self.manifest["sources"].get(each) for each in self._lineage(key))
        return sorted(f"{source['schema']}.{source['identifier']}" for source in sources if source)

    def _tables_under(self, key: str) -> set[str]:
        owners = {f"silver.{name}_history": name for name in self.project.tables}
        for name, table in self.project.tables.items():
            owners |= {f"{layer}.{name}": name for layer in ("bronze", "silver", "quarantine")}
            owners |= {f"gold.{window}": name for window in table.windows}
        return {owners[name] for name in self.source_names(key) if name in owners}

    def sources_of(self, model: Model) -> dict[str, Location]:
        """The stored tables under a model that are no models, by SQL name."""
        stored = catalog.all_tables(self.project)
        return {name: stored[name] for name in self.source_names(model.unique_id) if name in stored}

    def path_of(self, model: Model) -> Location:
        return self.project.storage / "gold" / model.table_name

    def logic_of(self, model: Model) -> str:
        """Changes with any code that the model's rows follow from."""
        nodes = [self.manifest["nodes"].get(key) for key in sorted(self._lineage(model.unique_id))]
        macros = self.manifest["macros"].values()
        own = sorted(each["macro_sql"] for each in macros if each["package_name"] not in ("dbt", "dbt_spark"))
        settings = json.loads((self.folder / "dbt_project.yml").read_bytes()).get("vars")
        code = " ".join([*own, *(node.get("raw_code") or "" for node in nodes if node), str(settings)])
        environment = [os.environ.get(name) for name in re.findall(r"env_var\(\s*['\"](?!LAKEHOUSE_GOLD)(\w+)", code)]
        return fingerprint([environment, [(node["checksum"], node["config"]) for node in nodes if node], own, settings])

    def parents_of(self, model: Model) -> list[Model]:
        return [each for each in self.models if each != model and each.unique_id in self._lineage(model.unique_id)]

    def store(self, name: str) -> TableStore:
        """As it stood when it was first asked for, so that what is recorded is never newer than what dbt read."""
        return self._stores.setdefault(name, TableStore(Engine(self.project), name))

    def checked(self, store: TableStore) -> None:
        self._stores[store.name] = store

    def pins(self, models: Iterable[Model]) -> dict[str, int]:
        """By SQL name, the version of each silver, history and quarantine table that the models are to read."""
        models, found = list(models), {}
        read = {name for model in models for name in self.source_names(model.unique_id)}
        for store in map(self.store, {name for model in models for name in model.rests_on}):
            for layer in ("silver", *store.progress.side_layers):
                if (name := f"{store.paths[layer].parent.name}.{store.paths[layer].name}") in read:
                    found[name] = store.published_version(layer)
        return found

    def _kept_sql(self) -> dict[str, list[str]]:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return dict(json.loads((self.project.state / "gold_sql.json").read_bytes()))
        return {}

    def keep_sql(self, compiled: Mapping[str, str]) -> None:
        """What each model was last built by, for the masks that follow into it. Call it with the gold lock held."""
        own = {
            each.name: [self.logic_of(each), compiled[each.unique_id]]
            for each in self.models
            if each.unique_id in compiled
        }
        if (kept := self._kept_sql()) != kept | own:
            write_atomically(self.project.state / "gold_sql.json", json.dumps(kept | own))

    def sql_of(self, model: Model) -> str | None:
        """None unless it has been built by its present code."""
        logic, compiled = self._kept_sql().get(model.name, ("", ""))
        return compiled if logic == self.logic_of(model) else None

    def holds(self, models: Iterable[Model]) -> dict[str, str]:
        """For each table under `models` that gold must not build on, the reason."""
        reasons = {
            name: hold_of(self.store(name), self.project.tables[name])
            for name in sorted({name for model in models for name in model.rests_on})
        }
        return {name: reason for name, reason in reasons.items() if reason}

    def inputs(self, model: Model) -> dict[str, Any]:
        """All that a model's rows follow from."""
        stores = [self.store(name) for name in sorted(model.rests_on)]
        others = {
            name: DeltaLog(catalog.path_of(self.project, name)).version
            for name in self.source_names(model.unique_id)
            if name.startswith(("gold.", "converted.")) and name in catalog.all_tables(self.project)
        }
        return {"code": self.folder.name, **others} | {
            f"silver.{store.name}": [store["silver"].log.id, store.progress.revision] for store in stores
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

    def stale_parents(self, models: Iterable[Model]) -> set[Model]:
        """The stored models under these that are behind. What is built on one is behind too."""
        built = self._built()
        parents = {each for model in models for each in self.parents_of(model) if each.is_stored}
        return {each for each in parents if built.get(each.name) != self.inputs(each)}

    def ask_for_refresh(self, models: list[Model]) -> None:
        """Their next build starts from nothing, be they incremental in dbt's own way. Call it with the lock held."""
        self.record({model.name: {"refresh": True} for model in models})
        Readings(self.project).forget(model.name for model in models)

    def needs_refresh(self, model: Model) -> bool:
        return "refresh" in self._built().get(model.name, {})

    def record(self, inputs: dict[str, dict[str, Any]]) -> None:
        """Call it with the gold lock held."""
        write_atomically(self._record, json.dumps(self._built() | inputs))
