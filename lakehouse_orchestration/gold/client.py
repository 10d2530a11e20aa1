"""A project's tables for programs of your own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.table import TABLE_NAME
from lakehouse_orchestration.gold import training_sets
from lakehouse_orchestration.gold.checkpoints import checkpoints_folder
from lakehouse_orchestration.gold.training_sets import declared_features
from lakehouse_orchestration.serving.lookup import Answer, Lookup
from lakehouse_orchestration.serving.stores import open_store
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.spark.frames import read_table
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.delta_protocol import CHANGE_FEED
from lakehouse_orchestration.storage.project import load_project
from lakehouse_orchestration.tables.audit_trail import audited

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class Lakehouse:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lookups = engine, dict[str, Lookup]()

    def features(self, name: str, keys: Any) -> list[Answer]:
        """The online features of each key in the list, as of now. It starts no Spark.

        A key is a value, or for several columns a tuple or a mapping. One that has no row gives `found == False`.
        """
        if (lookup := self._lookups.get(name)) is None:
            declared_features(self._engine.project, name)
            lookup = self._lookups[name] = Lookup(name, open_store(self._engine.project, name))
        return lookup(keys if type(keys) is list else [keys] if isinstance(keys, str | int | Mapping) else list(keys))

    @property
    def spark(self) -> SparkSession:
        return self._engine.spark

    def table(self, name: str) -> DataFrame:
        """By its SQL name, such as `silver.orders`."""
        with audited(self._engine, "query", name, "read from Python"):
            return read_table(self.spark, catalog.path_of(self._engine.project, name))

    def changes(self, name: str) -> DataFrame:
        """A stream of a silver table's rows, then of its changes, each with its `_change_type`."""
        path = catalog.path_of(self._engine.project, name)
        if DeltaLog(path).properties.get(CHANGE_FEED) != "true":
            raise UsageError(f"{name} has no change feed. Add 'change_feed: true' to its table file, and sync.")
        with audited(self._engine, "query", name, "followed from Python"):
            return self.spark.readStream.format("delta").option("readChangeFeed", "true").load(str(path))

    def checkpoint(self, stream: str) -> str:
        """A checkpoint location that upkeep knows, so that VACUUM keeps what the stream has yet to read."""
        if not TABLE_NAME.fullmatch(stream):
            raise UsageError(
                f"'{stream}' is not a valid name for a stream. Start with a letter, and use only a-z, digits and _."
            )
        return str(checkpoints_folder(self._engine.project) / stream)

    def build_training_set(
        self,
        name: str,
        *,
        labels: str | Path | DataFrame,
        features: str,
        keys: Sequence[str] = (),
        label_time: str,
        feature_time: str | None = None,
        max_age: int | None = None,
    ) -> DataFrame:
        """Store as `training.NAME` each label with its key's last feature row at or before `label_time`.

        `labels` is a file, a table's SQL name or a DataFrame. A row more than `max_age` seconds old is not taken.
        `features` is a table's SQL name, or the name of online features, which say their own keys and time.
        """
        training_sets.build(
            self._engine,
            name,
            labels=labels,
            features=features,
            keys=[keys] if isinstance(keys, str) else keys,
            label_time=label_time,
            feature_time=feature_time,
            max_age=max_age,
        )
        return self.table(f"training.{name}")

    def rebuild_training_set(self, name: str) -> DataFrame:
        """The same rows again, from the versions that it first read."""
        training_sets.rebuild(self._engine, name)
        return self.table(f"training.{name}")


@contextlib.contextmanager
def connect(project: Path | str | None = None, environment: str | None = None) -> Iterator[Lakehouse]:
    """A session on the project's engine, which is started unless it runs."""
    with contextlib.closing(Engine(load_project(project, environment))) as engine:
        engine.via = "python"
        yield Lakehouse(engine)
