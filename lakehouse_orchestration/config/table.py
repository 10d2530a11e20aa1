"""The model of a table file."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lakehouse_orchestration.config.column import Column
from lakehouse_orchestration.config.layout import Layout
from lakehouse_orchestration.config.quality import Bounds, Expectation, Rule
from lakehouse_orchestration.config.serving import FeatureSet, Publish
from lakehouse_orchestration.config.source import Source
from lakehouse_orchestration.config.sql_names import mentioned
from lakehouse_orchestration.config.types import INTEGER_DIGITS
from lakehouse_orchestration.config.units import Names, Seconds
from lakehouse_orchestration.config.window import Window
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared, nearest

MAX_COLUMNS = 1600
TABLE_NAME = re.compile(r"[a-z][a-z0-9_]{0,99}")
COLUMN_NAME = re.compile(r"[^\W_][^\s,;{}()=.`]*")


def _by_kind(given: Any) -> Any:
    return {"": given} if isinstance(given, str) else given


class Transform(Declared):
    sql: dict[str, str] = Field({}, description="Maps a column to the SQL expression that computes it.")
    python: str | None = Field(
        None, pattern=r"^.+:\w+$", description="`file.py:function`, from a DataFrame to a DataFrame. It runs on Spark."
    )
    arrow: str | None = Field(
        None, pattern=r"^.+:\w+$", description="`file.py:function`, from a pyarrow Table to a Table. It needs no Spark."
    )

    @model_validator(mode="after")
    def _one_function(self) -> Self:
        if self.python and self.arrow:
            raise Misdeclared("give either 'python' or 'arrow'")
        return self

    @property
    def function(self) -> str | None:
        return self.python or self.arrow


class Table(Declared):
    name: str
    description: str | None = Field(None, description="Shown in Dagster and in catalogs.")
    owners: Names = Field([], description="E-mail addresses or teams, shown in Dagster.")
    source: Source = Field(description="Where the records come from.")
    columns: dict[str, Column] = Field(
        min_length=1,
        max_length=MAX_COLUMNS,
        description="The columns, by name. Each is a Spark SQL type, or a mapping with the keys below.",
    )
    key: Names = Field([], description="The primary key. Without one, each record is a row.")
    unique_by: Names = Field(
        [],
        description="For a table with no key: of the records that share these columns' values, only the first "
        "becomes a row.",
    )
    order_by: Names = Field(
        [],
        description="The columns that say which of a key's records is newer. Defaults to their order in "
        "Kafka. Only for `plain` and `debezium-flat`.",
    )
    delete_when: str | None = Field(
        None, description="A SQL condition that makes a record a delete. It may name fields that are not columns."
    )
    updates: Literal["full", "partial"] = Field(
        "full", description="`partial`: an absent field keeps its value, and null clears it."
    )
    new_columns: Literal["warn", "add", "ignore", "quarantine"] = Field(
        "warn", description="What to do when a record has a field that is not a column. Bronze always keeps the field."
    )
    schema_changes: Literal["evolve", "hold"] | None = Field(
        None,
        description="What to do when the records' schema changes. A mirror's tables have `evolve`. Without "
        "this key, a table stops only when the source drops one of its columns.",
    )
    history: bool = Field(False, description="Also keep `silver.NAME_history`.")
    untracked: Names = Field([], description="Columns whose changes do not start a new row in the history.")
    transform: Transform = Field(Transform(), description="Changes each row before the rules see it.")
    delta_features: list[Literal["type_widening", "column_mapping", "deletion_vectors"]] = Field(
        [], description="Delta features to turn on. `check` names the readers that cannot read a table with them."
    )
    rules: list[Rule] = Field([], description="Checks on each row.")
    expectations: list[Expectation] = Field([], description="Checks on each batch.")
    checks: Bounds = Field(Bounds(), description="When the built-in checks warn.")
    layout: Layout = Field(Layout(), description="How silver's files are arranged.")
    change_feed: bool | None = Field(
        None, description="Delta's change data feed. By default it is turned on when a model or a window needs it."
    )
    windows: dict[str, Window] = Field({}, description="Aggregates by event time, each the table `gold.NAME`.")
    features: dict[str, FeatureSet] = Field({}, description="Online features, which also make training sets.")
    publish: Publish | None = Field(None, description="Send silver's changes to a Kafka topic.")
    bronze_retention: Seconds | None = Field(
        None, description="Remove superseded records from bronze after this long. By default they are kept."
    )
    subject: Annotated[dict[str, str], BeforeValidator(_by_kind, json_schema_input_type=str | dict[str, str])] = Field(
        {},
        description="For `erase`: the column that identifies the person whom a row is about, or a mapping "
        "from kinds of person to such columns. Without it, `erase` follows `references`.",
    )

    @model_validator(mode="after")
    def _names_are_sound(self) -> Self:
        seen: set[str] = set()
        for name in self.columns:
            if not COLUMN_NAME.fullmatch(name):
                advice = "choose another name, and give the record's own with 'from'"
                problem = "a name starts with a letter or digit and has no space or any of ,;{}()=.`"
                raise Misdeclared(f"{problem}; {advice}", "columns", name)
            if name.lower() in seen:
                raise Misdeclared("Delta ignores case in names; rename one, and use 'from'", "columns", name)
            seen.add(name.lower())
        for key in ("key", "unique_by", "order_by", "untracked"):
            names: list[str] = getattr(self, key)
            if len(set(names)) < len(names):
                raise Misdeclared("a column is listed twice", key)
            for name in names:
                self._must_be_column(name, key)
                if key != "untracked" and self.columns[name].data_type.is_nested:
                    raise Misdeclared(f"'{name}' is nested; use a column with a single value", key)
                if key != "untracked" and name in self.transform.sql:
                    raise Misdeclared(f"'{name}' is in {key}, so it cannot be transformed", "transform", "sql")
        for name in self.transform.sql:
            self._must_be_column(name, "transform", "sql", name)
        self.layout.check_against(self.columns)
        rule_names = [rule.name.lower() for rule in self.rules]
        for index, name in enumerate(rule_names):
            if name in rule_names[:index]:
                raise Misdeclared("two rules have this name", "rules", index, "name")
        return self

    def _must_be_column(self, name: str, *location: str) -> None:
        if name not in self.columns:
            raise Misdeclared(f"'{name}' is not a column; {nearest(name, list(self.columns))}", *location)

    @model_validator(mode="after")
    def _keys_suit_each_other(self) -> Self:
        upsert_keys = {"order_by": self.order_by, "delete_when": self.delete_when, "updates": self.updates == "partial"}
        for key, is_set in (upsert_keys | {"history": self.history}).items():
            if is_set and not self.key:
                raise Misdeclared("needs 'key': without one the table is append-only", key)
            if is_set and key != "history" and self.source.has_envelopes:
                raise Misdeclared(f"is not for format: {self.source.format}, whose records say this themselves", key)
        if self.key and self.unique_by:
            raise Misdeclared("is for append-only tables; 'key' already keeps one row a key", "unique_by")
        if self.untracked and not self.history:
            raise Misdeclared("needs history: true", "untracked")
        if self.source.resnapshot == "sweep" and not self.key:
            raise Misdeclared("needs 'key'", "source", "resnapshot")
        return self

    @model_validator(mode="after")
    def _windows_suit_the_table(self) -> Self:
        for name, window in self.windows.items():
            if not TABLE_NAME.fullmatch(name):
                raise Misdeclared(
                    "this becomes a gold table's name, so start with a letter and use only a-z, digits and _",
                    "windows",
                    name,
                )
            if self.key or self.change_feed is False:
                raise Misdeclared("needs an append-only table (no 'key') with its change feed on", "windows", name)
            for column in (window.time, *window.by):
                self._must_be_column(column, "windows", name)
            if self.columns[window.time].type != "timestamp":
                raise Misdeclared(f"'{window.time}' should be a timestamp", "windows", name, "time")
            for column in window.aggregates:
                if not COLUMN_NAME.fullmatch(column):
                    raise Misdeclared("use letters, digits and _ in a name", "windows", name, "aggregates", column)
        return self

    @model_validator(mode="after")
    def _outputs_suit_the_table(self) -> Self:
        for name, features in self.features.items():
            if not TABLE_NAME.fullmatch(name):
                raise Misdeclared("start this name with a letter, and use only a-z, digits and _", "features", name)
            features.check_against(self.columns, name)
        if (self.features or self.publish) and self.change_feed is False:
            raise Misdeclared("must be on for 'features' and 'publish'", "change_feed")
        if self.publish and self.publish.key:
            raise Misdeclared("is for gold models; a table is published by its own key", "publish", "key")
        if self.publish and self.publish.topic in self.source.topic:
            raise Misdeclared("is the table's own source; give another", "publish", "topic")
        return self

    @model_validator(mode="after")
    def _removal_suits_the_table(self) -> Self:
        if self.bronze_retention is not None and not self.key:
            raise Misdeclared("needs 'key': a rebuild of an append-only table needs every record", "bronze_retention")
        for key in ("subject", "bronze_retention") if self.source.format == "canal" else ():
            if getattr(self, key) not in (None, {}):
                raise Misdeclared("is not for format: canal, since one of its records holds several rows", key)
        for column in self.subject.values():
            self._must_be_column(column, "subject")
            if column in self.transform.sql or self.columns[column].type not in ("string", *INTEGER_DIGITS):
                raise Misdeclared(f"'{column}' should be a string or integer column with no transform", "subject")
        return self

    @property
    def identity(self) -> list[str]:
        """The columns that two records of one row share. Empty when each record is a row."""
        return self.key or self.unique_by

    @property
    def layers(self) -> list[str]:
        """Those that users see."""
        return ["bronze", "silver", *(["history"] if self.history else []), "quarantine"]

    @property
    def has_transform(self) -> bool:
        return bool(self.transform.sql or self.transform.function)

    @property
    def is_debezium(self) -> bool:
        return self.source.is_debezium

    @property
    def has_partial_updates(self) -> bool:
        """Whether an update may leave out any column that it does not change."""
        return self.updates == "partial" or self.source.format in ("debezium-mongodb", "goldengate")

    @property
    def lends_held_values(self) -> bool:
        """Whether a later change can leave a value as a held change set it, since the source has applied that one."""
        return bool(self.key) and (self.is_debezium or (self.has_partial_updates and self.source.has_envelopes))

    def field_of(self, column: str) -> str:
        """The name that records use for a column."""
        return self.columns[column].source_field or column

    def is_nullable(self, column: str) -> bool:
        declared = self.columns[column].nullable
        return column not in self.identity if declared is None else declared

    def inputs_of(self, sql: str) -> list[str]:
        """The source columns that an expression over the transformed row rests on, as far as SQL tells."""
        return [
            source
            for name in mentioned(sql, self.columns)
            for source in (mentioned(self.transform.sql[name], self.columns) if name in self.transform.sql else [name])
        ]

    @property
    def references(self) -> dict[str, tuple[str, str]]:
        """For each referring column, the parent table and its column."""
        declared = {name: column.references for name, column in self.columns.items()}
        return {name: (to.split(".")[0], to.split(".")[1]) for name, to in declared.items() if to}
