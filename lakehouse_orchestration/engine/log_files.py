"""A Delta log as files, for what delta-rs does not tell: gaps, deletion vectors, change files, past commits."""

from __future__ import annotations

import base64
import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from lakehouse_orchestration.project.files import (
    entries,
    files_under,
    name_in,
)
from lakehouse_orchestration.project.object_path import Location, ObjectPath

Action = dict[str, Any]
_NAME = re.compile(r"(\d{20})\.(json|crc|checkpoint(?:\.\d+\.\d+)?\.parquet)")
# Deletion vectors are named in Z85, which is Python's base 85 in another alphabet.
_FROM_Z85 = bytes.maketrans(
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
)


@dataclass(frozen=True)
class DataFile:
    path: str
    size: int
    partition: tuple[tuple[str, str | None], ...]
    rows: int
    deleted_rows: int
    vector: str | None

    @classmethod
    def of(cls, action: Action) -> DataFile:
        vector, rows = action.get("deletionVector") or {}, re.search(r'"numRecords": ?(\d+)', action.get("stats") or "")
        return cls(
            unquote(action["path"]),
            action.get("size") or 0,
            tuple(sorted(dict(action.get("partitionValues") or ()).items())),
            int(rows[1]) if rows else 0,
            vector.get("cardinality", 0),
            _vector_path(vector["pathOrInlineDv"]) if vector.get("storageType") == "u" else None,
        )

    @property
    def paths(self) -> list[str]:
        return [self.path, self.vector] if self.vector else [self.path]


def _vector_path(encoded: str) -> str:
    name = uuid.UUID(bytes=base64.b85decode(encoded[-20:].encode().translate(_FROM_Z85)))
    return f"{encoded[:-20]}/deletion_vector_{name}.bin".lstrip("/")


class LogFiles:
    """The log's folder as it was listed on first use."""

    def __init__(self, table: Location) -> None:
        self.table, self.folder = table, table / "_delta_log"

    @cached_property
    def _listed(self) -> dict[str, Location]:
        return {each.name: each for each in entries(self.folder)}

    @cached_property
    def names(self) -> dict[str, tuple[int, str]]:
        """Each file's version and kind."""
        found = map(_NAME.fullmatch, self._listed)
        return {each[0]: (int(each[1]), each[2].partition(".")[0]) for each in found if each}

    def file(self, name: str) -> Location:
        return self._listed.get(name) or self.folder / name

    def _versions(self, kind: str) -> list[int]:
        return sorted({version for version, own in self.names.values() if own == kind})

    @cached_property
    def commits(self) -> list[int]:
        return self._versions("json")

    @cached_property
    def checkpoints(self) -> list[int]:
        return self._versions("checkpoint")

    @property
    def oldest(self) -> int:
        """The first version that can be read."""
        return 0 if 0 in self.commits[:1] else next(iter(self.checkpoints), 0)

    def commit_file(self, version: int) -> Location:
        name = f"{version:020}.json"
        # One commit is not worth a listing.
        return self.file(name) if "_listed" in vars(self) else self.folder / name

    def time_of(self, version: int) -> float:
        """As Delta's time travel takes it."""
        return self.commit_file(version).stat().st_mtime

    def actions(self, version: int) -> Iterator[tuple[str, Action]]:
        for line in self.commit_file(version).read_bytes().splitlines():
            yield from json.loads(line).items()

    def info(self, version: int) -> Action:
        return next((action for kind, action in self.actions(version) if kind == "commitInfo"), {})

    def changes_rows(self, after: int, until: int) -> bool:
        """True too where the commits are gone."""
        try:
            actions = (action for version in range(after + 1, until + 1) for _, action in self.actions(version))
            return any(action.get("dataChange") for action in actions)
        except FileNotFoundError:
            return True

    def files_named_by(self, version: int) -> list[str]:
        named = (action for kind, action in self.actions(version) if kind in ("add", "remove", "cdc"))
        return [path for action in named for path in DataFile.of(action).paths]

    def files_at(self, version: int) -> list[DataFile]:
        start = max((each for each in self.checkpoints if each <= version), default=-1)
        live = {file.path: file for file in self._checkpointed(start)}
        for number in range(start + 1, version + 1):
            # A file that gains a deletion vector is removed and added in one commit.
            for kind, action in sorted(self.actions(number), key=lambda each: each[0] == "add"):
                if kind == "add":
                    live[unquote(action["path"])] = DataFile.of(action)
                elif kind == "remove":
                    live.pop(unquote(action["path"]), None)
        return list(live.values())

    def _checkpointed(self, version: int) -> Iterator[DataFile]:
        for name in (name for name, own in self.names.items() if own == (version, "checkpoint")):
            added = open_parquet(self.file(name)).read(["add"])["add"]
            yield from map(DataFile.of, added.drop_null().to_pylist())

    def damage(self, since: int = 0) -> dict[str, str]:
        """For each file that is missing or unreadable, a sentence. Only from version `since` on are files opened."""
        if not self.names:
            return {"_delta_log": "its log is missing"}
        newest, present = max(version for version, _ in self.names.values()), set(self.commits)
        found = {}
        for version in range(self.oldest, newest + 1):
            if version not in present:
                found[self.commit_file(version).name] = f"the commit of version {version} is missing"
        for name, (version, kind) in self.names.items():
            if kind != "crc" and version >= since and not self._is_readable(name, version, kind):
                found[name] = f"the {'commit' if kind == 'json' else kind} of version {version} is damaged"
        return dict(sorted(found.items()))

    def _is_readable(self, name: str, version: int, kind: str) -> bool:
        try:
            return bool(list(self.actions(version)) if kind == "json" else open_parquet(self.file(name)).metadata)
        except FileNotFoundError:
            # Upkeep has trimmed it meanwhile.
            return True
        except (ValueError, AttributeError, OSError):
            return False

    def before(self, version: int) -> list[Location]:
        """The files that are not needed to read `version` and those after it, oldest first."""
        start = max((each for each in self.checkpoints if each <= version), default=0)
        return [self.file(name) for name, (own, _) in self.names.items() if own < start]


def open_parquet(path: Location) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(path.open("rb") if isinstance(path, ObjectPath) else path)


def missing_files(table: Location, files: list[DataFile]) -> list[str]:
    listed = {name_in(table, path) for path in files_under(table)}
    return [name for file in files for name in file.paths if name not in listed and not (table / name).is_file()]


def summary(damage: dict[str, str]) -> str:
    sentences = list(damage.values())
    return "; ".join(sentences[:3]) + (f"; and {len(sentences) - 3} more" if len(sentences) > 3 else "")
