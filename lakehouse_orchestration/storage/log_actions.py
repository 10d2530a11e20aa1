"""The actions of a Delta log: how they are read from commits and checkpoints, and the data files that they describe."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import msgspec

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.storage import deletion_vectors
from lakehouse_orchestration.storage.delta_protocol import unsupported
from lakehouse_orchestration.storage.object_path import Location, ObjectPath

Action = dict[str, Any]
Actions = list[tuple[str, Action]]
# A URI, an absolute path, or one that a listing of the table's folder would spell differently.
_NOT_PLAINLY_RELATIVE = re.compile(r"^[a-zA-Z][\w+.-]*:/|(^|/)\.{0,2}/")
_LINES = msgspec.json.Decoder(dict[str, Any])


@dataclass(frozen=True)
class DataFile:
    """A file of the table in the folder `table`, as an `add` action describes it."""

    table: Location = field(compare=False)
    action: Action = field(hash=False)

    @cached_property
    def path(self) -> str:
        if _NOT_PLAINLY_RELATIVE.search(self.action["path"]):
            raise unsupported(self.table, f"a file path that is not relative to the table ({self.action['path']})")
        return unquote(self.action["path"])

    @property
    def vector(self) -> deletion_vectors.Descriptor | None:
        return self.action.get("deletionVector")

    @property
    def identity(self) -> tuple[str, str | None]:
        """The same path with another deletion vector holds other rows, even if it holds as many."""
        return self.path, deletion_vectors.unique_id(self.vector)

    @property
    def size(self) -> int:
        return int(self.action["size"])

    @cached_property
    def partition(self) -> tuple[tuple[str, str | None], ...]:
        return tuple(sorted(dict(self.action.get("partitionValues") or ()).items()))

    @cached_property
    def _statistics(self) -> dict[str, Any]:
        return dict(json.loads(self.action.get("stats") or "{}") or {})

    @property
    def has_row_count(self) -> bool:
        return self._statistics.get("numRecords") is not None

    @cached_property
    def rows(self) -> int:
        """Those that a deletion vector marks are among them. Statistics are optional, and the footer always knows."""
        if self.has_row_count:
            return int(self._statistics["numRecords"])
        with self.open() as parquet:
            return int(parquet.metadata.num_rows)

    @property
    def deleted_rows(self) -> int:
        return int(self.vector["cardinality"]) if self.vector else 0

    @property
    def live_rows(self) -> int:
        return self.rows - self.deleted_rows

    @property
    def paths(self) -> list[str]:
        vector_path = deletion_vectors.path_of(self.table, self.vector)
        return [self.path, vector_path] if vector_path else [self.path]

    def open(self) -> Any:
        try:
            return open_parquet(self.table / self.path)
        except (FileNotFoundError, ValueError):
            mend = f"`lakehouse repair {self.table.parent.name}.{self.table.name}`"
            raise NeedsDecision(f"{self.table / self.path} is missing or damaged. Run {mend} to restore it.") from None

    def may_have_null(self, column: str) -> bool:
        return (self._statistics.get("nullCount") or {}).get(column) != 0

    def bounds(self, column: str) -> tuple[Any, Any]:
        """No value is below the first or above the second. None where the statistics do not tell."""
        low, high = ((self._statistics.get(kind) or {}).get(column) for kind in ("minValues", "maxValues"))
        # The statistics of strings are cut short.
        return low, f"{high[:31]}\U0010ffff\U0010ffff" if isinstance(high, str) and len(high) > 31 else high


def files_in(table: Location, actions: Iterable[tuple[str, Action]], *kinds: str) -> list[DataFile]:
    return [DataFile(table, action) for kind, action in actions if kind in kinds]


def replay(table: Location, live: dict[str, DataFile], actions: Actions) -> None:
    """Bring the live files, which are by path, past one commit."""
    # A file that gains a deletion vector is removed and added in one commit.
    for file in files_in(table, actions, "remove"):
        if file.path in live and live[file.path].identity == file.identity:
            del live[file.path]
    for file in files_in(table, actions, "add"):
        if file.path in live and live[file.path].identity != file.identity:
            raise unsupported(table, f"a file that is live twice, with two deletion vectors ({file.path})")
        live[file.path] = file


def actions_in(commit: bytes) -> Actions:
    return [pair for line in _LINES.decode_lines(commit) for pair in line.items()]


def as_lines(actions: Iterable[tuple[str, Action]]) -> bytes:
    return "".join(json.dumps({kind: action}, separators=(",", ":")) + "\n" for kind, action in actions).encode()


def open_parquet(path: Location) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(
        path.open("rb") if isinstance(path, ObjectPath) else path, coerce_int96_timestamp_unit="us"
    )


def actions_in_checkpoint(part: Location, kinds: list[str]) -> Iterator[tuple[str, Action]]:
    """Of one file: a checkpoint, a part of one, or a sidecar. It does not follow a V2 checkpoint to its sidecars."""
    if part.suffix == ".json":
        yield from ((kind, action) for kind, action in actions_in(part.read_bytes()) if kind in kinds)
        return
    with open_parquet(part) as parquet:
        # Spark can also store statistics and partition values as typed structs, which JSON could not hold.
        columns = [
            f"{kind.name}.{child.name}"
            for kind in parquet.schema_arrow
            if kind.name in kinds
            for child in kind.type
            if not child.name.endswith("_parsed")
        ]
        for batch in parquet.iter_batches(columns=columns) if columns else ():
            for kind in batch.column_names:
                yield from ((kind, action) for action in batch[kind].drop_null().to_pylist(maps_as_pydicts="lossy"))
