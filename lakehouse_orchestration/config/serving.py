"""The models of what leaves the lake: online features, and published changes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, model_validator

from lakehouse_orchestration.config.column import Column
from lakehouse_orchestration.config.types import INTEGER_DIGITS
from lakehouse_orchestration.config.units import Names, Seconds, Secret
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared, nearest


class Aggregate(Declared):
    function: Literal["count", "sum", "mean", "min", "max", "distinct_count"] = Field(
        description="The aggregate function. It skips NULLs."
    )
    column: str | None = Field(None, description="The column to aggregate. Without it, `count` counts rows.")
    window: Seconds = Field(ge=1, description="The window's length, counted back from the time of the lookup.")

    @model_validator(mode="after")
    def _has_its_column(self) -> Self:
        if self.column is None and self.function != "count":
            raise Misdeclared(f"{self.function} needs 'column'")
        return self


class FeatureSet(Declared):
    key: Names = Field(min_length=1, description="The string or integer columns that it is looked up by.")
    time: str = Field(description="The timestamp column with a row's event time. The row counts from that time on.")
    latest: Names = Field([], description="Columns of the key's latest row. Its time is always among them.")
    aggregates: dict[str, Aggregate] = Field({}, description="Aggregates over trailing windows, by the feature's name.")
    description: str | None = Field(None, description="Shown in Dagster.")

    @property
    def columns(self) -> list[str]:
        """Those that its values follow from, the time first."""
        aggregated = (each.column for each in self.aggregates.values() if each.column)
        return list(dict.fromkeys([self.time, *self.latest, *aggregated]))

    def check_against(self, columns: Mapping[str, Column], name: str) -> None:
        def refuse(problem: str, *location: str) -> Misdeclared:
            return Misdeclared(problem, "features", name, *location)

        for column in (*self.key, *self.columns):
            if column not in columns:
                raise refuse(f"'{column}' is not a column; {nearest(column, list(columns))}")
            if columns[column].data_type.is_nested:
                raise refuse(f"'{column}' is nested; use a column with a single value")
        if odd := [column for column in self.key if columns[column].type not in ("string", *INTEGER_DIGITS)]:
            raise refuse(f"'{odd[0]}' should be a string or an integer", "key")
        if columns[self.time].type != "timestamp":
            raise refuse(f"'{self.time}' should be a timestamp", "time")
        taken = {each.lower() for each in (*self.key, self.time, *self.latest)}
        for feature, aggregate in self.aggregates.items():
            if not (feature.isidentifier() and feature[0].isalpha()) or feature.lower() in taken:
                raise refuse(
                    "use a name that is not taken, starts with a letter, and has only letters, digits and _",
                    "aggregates",
                    feature,
                )
            taken.add(feature.lower())
            kind = columns[aggregate.column].data_type.name if aggregate.column else None
            if aggregate.function in ("sum", "mean") and kind not in (*INTEGER_DIGITS, "decimal", "float", "double"):
                raise refuse(f"'{aggregate.column}' is no number", "aggregates", feature)


class Publish(Declared):
    topic: str = Field(
        pattern=r"^[A-Za-z0-9._-]{1,200}$",
        description="The topic's name. If it does not exist, it is created as a compacted topic.",
    )
    format: Literal["upsert", "debezium"] = Field(
        "upsert", description="Rows and tombstones for Flink's `upsert-kafka`, or envelopes for its `debezium-json`."
    )
    key: Names = Field([], description="For a gold model: the columns that identify a row.")
    partitions: int = Field(1, ge=1, description="How many partitions the topic gets when it is created.")


class ServingSettings(Declared):
    url: Secret | None = Field(
        None, description="A Redis or Valkey server, as `redis://` or `rediss://`. Without it, SQLite files are used."
    )
    prefix: str = Field(
        "lakehouse", pattern=r"^[\w.:-]+$", description="The prefix of this project's keys in Redis or Valkey."
    )
    token: Secret | None = Field(
        None, description="The bearer token that clients of `lakehouse serve` must send. Without it, one is generated."
    )

    @model_validator(mode="after")
    def _is_redis(self) -> Self:
        if self.url and not self.url.get_secret_value().startswith(("redis://", "rediss://")):
            raise Misdeclared("expected redis://HOST:PORT, or rediss:// for TLS", "url")
        if self.token is not None and len(self.token) < 16:
            raise Misdeclared("should have at least 16 characters", "token")
        return self
