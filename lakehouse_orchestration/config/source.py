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


def header_name(cell: str) -> str:
    """`Order ID`, ` order-id ` and `OrderId` all give `order_id`."""
    text = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", unicodedata.normalize("NFKC", cell))
    return re.sub(r"[\W_]+", "_", text).strip("_").lower()


class CsvDialect(Declared):
    delimiter: str | None = Field(None, min_length=1, max_length=1, description="Else it is found.")
    header_line: int | None = Field(None, ge=1, description="Else it is found.")
    charset: str | None = Field(None, description="Such as `windows-1252`. Else UTF-8, or what a byte order mark says.")
    decimal_mark: Literal[".", ","] | None = Field(None, description="Of numbers.")
    null_values: Names = Field([], description="Texts that mean NULL, besides an empty cell.")


class Source(Declared):
    topic: Names = Field([], description="A topic, or a list of them.")
    files: Place | None = Field(None, description="Or a folder or pattern, in the project or at `s3://`.")
    start: Literal["earliest", "latest"] | datetime.datetime = Field(
        "earliest", description="For the first run only: `earliest`, `latest` or a time."
    )
    format: Literal["debezium", "debezium-flat", "plain"] = Field(
        "plain", description="What a record is: a row, or one of Debezium's changes."
    )
    encoding: Literal["json", "avro", "csv"] = Field("json", description="A `.csv` pattern implies `csv`.")
    decimals: Literal["precise", "string", "double"] = Field(
        "precise", description="Debezium's `decimal.handling.mode`."
    )
    resnapshot: Literal["warn", "sweep"] = Field(
        "warn", description="`sweep` removes the rows that a later full snapshot lacks."
    )
    order: Literal["source", "kafka"] = Field("source", description="`kafka` ignores Debezium's log positions.")
    unavailable_value: str = Field(
        "__debezium_unavailable_value", min_length=1, description="Debezium's `unavailable.value.placeholder`."
    )
    csv: CsvDialect = Field(CsvDialect(), description="How CSV files are written.")
    batch_records: int = Field(500_000, ge=1, description="A batch is also bounded at about 64 MB.")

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
