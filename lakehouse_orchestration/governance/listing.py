"""A table as a catalog lists it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Protocol

from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.object_path import Location, ObjectPath
from lakehouse_orchestration.tables.declaration import fingerprint

DEFINITION, STORAGE = "lakehouse.definition", "lakehouse.storage"
# What Spark and Trino write for a Delta table. Its readers take all else from its log.
INPUT_FORMAT = "org.apache.hadoop.mapred.SequenceFileInputFormat"
OUTPUT_FORMAT = "org.apache.hadoop.hive.ql.io.HiveSequenceFileOutputFormat"
SERDE = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"
_LONGEST_COMMENT, _LONGEST_DESCRIPTION, _LONGEST_TYPE = 255, 2048, 4000


def uri_of(path: Location) -> str:
    return str(path) if isinstance(path, ObjectPath) else f"file://{path}"


def same_place(one: str, other: str) -> bool:
    return len({re.sub(r"^(s3|file)a?:/*", r"\1:", uri).rstrip("/") for uri in (one, other)}) == 1


@dataclass(frozen=True)
class Listing:
    """`columns` are names, Hive's types and comments."""

    schema: str
    name: str
    location: str
    description: str
    columns: list[tuple[str, str, str]]
    storage: str

    @classmethod
    def of(cls, schema: str, name: str, log: DeltaLog, storage: Location) -> Listing:
        comments, kinds = log.schema.comments, {name: _hive_type(str(kind)) for name, kind in log.columns.items()}
        columns = [
            (column.lower(), kind, " ".join(comments.get(column, "").split())[:_LONGEST_COMMENT])
            for column, kind in kinds.items()
            # A metastore refuses the others.
            if re.fullmatch(r"\w+", column, re.ASCII)
            and re.fullmatch(rf"[\w<>(),:]{{1,{_LONGEST_TYPE}}}", kind, re.ASCII)
        ]
        description = (log.description or "")[:_LONGEST_DESCRIPTION]
        return cls(schema, name.lower(), uri_of(log.path), description, columns, str(storage))

    @property
    def parameters(self) -> dict[str, str]:
        own = {DEFINITION: fingerprint(vars(self)), STORAGE: self.storage}
        described = {"comment": self.description} if self.description else {}
        return {"EXTERNAL": "TRUE", "spark.sql.sources.provider": "delta", "table_type": "DELTA"} | own | described


def _hive_type(kind: str) -> str:
    return re.sub(r"\btimestamp_ntz\b(?!:)", "timestamp", kind)


@dataclass(frozen=True)
class Listed:
    location: str
    parameters: dict[str, str]


class Metastore(Protocol):
    def find(self, schema: str, name: str) -> Listed | None: ...

    def names(self, schema: str) -> list[str]: ...

    def put(self, listing: Listing, *, is_new: bool) -> None: ...

    def remove(self, schema: str, name: str) -> None:
        """Its files stay."""
