"""The model of where a table's records come from."""

from __future__ import annotations

import datetime
import re
import unicodedata
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from lakehouse_orchestration.config.production import Place
from lakehouse_orchestration.config.units import Names
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared

MAX_RECORD_BYTES = 16 << 20
# Each is a file of that name in core/formats. A record is recognised as the first of them that accepts it.
FormatName = Literal["debezium", "debezium-mongodb", "canal", "maxwell", "dms", "goldengate", "debezium-flat", "plain"]


def header_name(cell: str) -> str:
    """`Order ID`, ` order-id ` and `OrderId` all give `order_id`."""
    text = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unicodedata.normalize("NFKC", cell))
    return re.sub(r"[\W_]+", "_", text).strip("_").lower()


class CsvDialect(Declared):
    delimiter: str | None = Field(
        None, min_length=1, max_length=1, description="The character between cells. By default it is detected."
    )
    header_line: int | None = Field(
        None, ge=1, description="The number of the line with the column names. By default it is detected."
    )
    charset: str | None = Field(
        None,
        description="The character set, such as `windows-1252`. Defaults to UTF-8, or what a byte order mark says.",
    )
    decimal_mark: Literal[".", ","] | None = Field(None, description="The decimal mark in numbers.")
    null_values: Names = Field([], description="Texts that mean NULL, besides an empty cell.")


class Source(Declared):
    topic: Names = Field([], description="A topic, or a list of them.")
    files: Place | None = Field(
        None, description="Instead of a topic: a folder or glob pattern, in the project or at `s3://`."
    )
    start: Literal["earliest", "latest"] | datetime.datetime = Field(
        "earliest", description="Where the first run starts reading: `earliest`, `latest` or a time."
    )
    format: FormatName = Field(
        "plain", description="What a record is: a row, or a change as one of these tools writes it."
    )
    encoding: Literal["json", "avro", "protobuf", "json-schema", "csv", "parquet"] = Field(
        "json", description="How a record is serialized. A `files` pattern that ends in `.csv` or `.parquet` sets it."
    )
    table: str | None = Field(
        None, description="In a topic with several source tables, the `DATABASE.TABLE` to take. It may have `*`."
    )
    binary: Literal["bytes", "base64", "base64-url-safe", "hex"] = Field(
        "bytes", description="Debezium's `binary.handling.mode`."
    )
    decimals: Literal["precise", "string", "double"] = Field(
        "precise", description="Debezium's `decimal.handling.mode`."
    )
    resnapshot: Literal["warn", "sweep"] = Field(
        "warn", description="What to do about rows that are missing from a later full snapshot. `sweep` deletes them."
    )
    order: Literal["source", "kafka"] = Field(
        "source", description="What orders a key's changes: the source's log positions, or only their order in Kafka."
    )
    unavailable_value: str = Field(
        "__debezium_unavailable_value", min_length=1, description="Debezium's `unavailable.value.placeholder`."
    )
    csv: CsvDialect = Field(CsvDialect(), description="How CSV files are written.")
    optional_columns: Names = Field(
        [], description="The columns that a CSV or Parquet file may lack. They are NULL in its rows."
    )
    batch_records: int = Field(
        500_000, ge=1, description="The most records in one batch. A batch is also limited to about 64 MB."
    )

    @model_validator(mode="before")
    @classmethod
    def _encoding_by_suffix(cls, data: Any) -> Any:
        if isinstance(data, dict) and re.search(r"(?i)\.[ct]sv(\.gz|\*)?$", str(data.get("files"))):
            return {"encoding": "csv"} | data
        if isinstance(data, dict) and str(data.get("files")).lower().endswith(".parquet"):
            return {"encoding": "parquet"} | data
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
                raise Misdeclared(f"'{topic}' is not a valid topic name: use letters, digits, '.', '_', '-'", "topic")
        if len(set(self.topic)) < len(self.topic):
            raise Misdeclared("a topic is listed twice", "topic")
        if self.uses_registry if self.files else self.encoding in ("csv", "parquet"):
            raise Misdeclared(
                "topics are json, avro, protobuf or json-schema; files are json, csv or parquet", "encoding"
            )
        if self.encoding == "parquet" and self.format not in ("plain", "dms"):
            raise Misdeclared("Parquet files are 'plain' or 'dms'", "format")
        if self.format == "canal" and self.files:
            raise Misdeclared("canal is for topics, whose offsets order its records", "format")
        if self.table and self.format not in ("canal", "maxwell", "dms", "goldengate"):
            raise Misdeclared("is for the formats canal, maxwell, dms and goldengate", "table")
        if self.encoding == "csv" and self.format != "plain":
            raise Misdeclared("CSV files are 'plain'", "format")
        if self.files and self.start != "earliest":
            raise Misdeclared("is for topics; narrow 'files' to leave files out", "start")
        if self.resnapshot == "sweep" and (self.format != "debezium" or self.order != "source"):
            raise Misdeclared("needs format: debezium, in the source's order", "resnapshot")
        return self

    @property
    def uses_registry(self) -> bool:
        return self.encoding in ("avro", "protobuf", "json-schema")

    @property
    def is_debezium(self) -> bool:
        """Whether values are spelled as Debezium spells a relational database's."""
        return self.format in ("debezium", "debezium-flat")

    @property
    def has_envelopes(self) -> bool:
        """Whether each record says what was done to its row, and where that stands in the source's log."""
        return self.format not in ("plain", "debezium-flat")

    @property
    def has_debezium_envelopes(self) -> bool:
        return self.format in ("debezium", "debezium-mongodb")
