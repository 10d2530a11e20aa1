"""The model of a table file."""

from __future__ import annotations

import datetime
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lakehouse_orchestration.project.column import Column
from lakehouse_orchestration.project.layout import Layout
from lakehouse_orchestration.project.production import Place
from lakehouse_orchestration.project.quality import Bounds, Expectation, Rule, mentioned
from lakehouse_orchestration.project.types import INTEGER_DIGITS
from lakehouse_orchestration.project.units import Names, Seconds
from lakehouse_orchestration.project.window import Window
from lakehouse_orchestration.project.yaml_files import Declared, Misdeclared, nearest

MAX_COLUMNS = 1600
TABLE_NAME = re.compile(r"[a-z][a-z0-9_]{0,99}")
COLUMN_NAME = re.compile(r"[^\W_][^\s,;{}()=.`]*")


class CsvDialect(Declared):
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    header_line: int | None = Field(None, ge=1)
    charset: str | None = None
    decimal_mark: Literal[".", ","] | None = None
    null_values: Names = []


class Source(Declared):
    topic: Names = []
    files: Place | None = None
    start: Literal["earliest", "latest"] | datetime.datetime = "earliest"
    format: Literal["debezium", "debezium-flat", "plain"] = "plain"
    encoding: Literal["json", "avro", "csv"] = "json"
    decimals: Literal["precise", "string", "double"] = "precise"
    resnapshot: Literal["warn", "sweep"] = "warn"
    order: Literal["source", "kafka"] = "source"
    unavailable_value: str = Field("__debezium_unavailable_value", min_length=1)
    csv: CsvDialect = CsvDialect()
    batch_records: int = Field(500_000, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _csv_by_suffix(cls, data: Any) -> Any:
        if isinstance(data, dict) and re.search(r"(?i)\.[ct]sv(\.gz|\*)?$", str(data.get("files"))):
            return {"encoding": "csv"} | data
        return data

    @field_validator("start", mode="before")
    @classmethod
    def _start(cls, start: Any) -> Any:
        if start in ("earliest", "latest"):
            return start
        try:
            time = datetime.datetime.fromisoformat(str(start))
        except ValueError:
            raise ValueError("expected earliest, latest or a time such as 2026-03-01T00:00:00Z") from None
        return time if time.tzinfo else time.replace(tzinfo=datetime.UTC)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.topic) == bool(self.files):
            raise Misdeclared("give either 'topic' or 'files'")
        for topic in self.topic:
            if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
                raise Misdeclared(f"'{topic}' is no topic name: use letters, digits, '.', '_', '-'", "topic")
        if len(set(self.topic)) < len(self.topic):
            raise Misdeclared("a topic is listed twice", "topic")
        if self.encoding == ("avro" if self.files else "csv"):
            raise Misdeclared("topics are json or avro; files are json or csv", "encoding")
        if self.encoding == "csv" and self.format != "plain":
            raise Misdeclared("CSV files are 'plain'", "format")
        if self.files and self.start != "earliest":
            raise Misdeclared("is for topics; narrow 'files' to leave files out", "start")
        if self.resnapshot == "sweep" and (self.format != "debezium" or self.order != "source"):
            raise Misdeclared("needs format: debezium, in the source's order", "resnapshot")
        return self


class Transform(Declared):
    sql: dict[str, str] = {}
    python: str | None = Field(None, pattern=r"^.+:\w+$")


class Table(Declared):
    name: str
    description: str | None = None
    owners: Names = []
    source: Source
    columns: dict[str, Column] = Field(min_length=1, max_length=MAX_COLUMNS)
    key: Names = []
    unique_by: Names = []
    order_by: Names = []
    delete_when: str | None = None
    updates: Literal["full", "partial"] = "full"
    new_columns: Literal["warn", "add", "ignore", "quarantine"] = "warn"
    history: bool = False
    untracked: Names = []
    transform: Transform = Transform()
    delta_features: Annotated[
        list[Literal["type_widening", "column_mapping", "deletion_vectors"]], Field(default_factory=list)
    ]
    rules: list[Rule] = []
    expectations: list[Expectation] = []
    checks: Bounds = Bounds()
    layout: Layout = Layout()
    change_feed: bool | None = None
    windows: dict[str, Window] = {}
    bronze_retention: Seconds | None = None
    subject: Annotated[
        dict[str, str], BeforeValidator(lambda given: {"": given} if isinstance(given, str) else given)
    ] = {}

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
                if key != "untracked" and self.columns[name].data_type.children:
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
            raise Misdeclared(f"'{name}' is no column; {nearest(name, list(self.columns))}", *location)

    @model_validator(mode="after")
    def _keys_suit_each_other(self) -> Self:
        upsert_keys = {"order_by": self.order_by, "delete_when": self.delete_when, "updates": self.updates == "partial"}
        for key, is_set in (upsert_keys | {"history": self.history}).items():
            if is_set and not self.key:
                raise Misdeclared("needs 'key': without one the table is append-only", key)
            if is_set and key != "history" and self.source.format == "debezium":
                raise Misdeclared("is not for format: debezium, whose records say this themselves", key)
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
                raise Misdeclared("this names a gold table: use a-z, digits and _, a letter first", "windows", name)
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
    def _removal_suits_the_table(self) -> Self:
        if self.bronze_retention is not None and not self.key:
            raise Misdeclared("needs 'key': a rebuild of an append-only table needs every record", "bronze_retention")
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
    def is_debezium(self) -> bool:
        return self.source.format != "plain"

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
