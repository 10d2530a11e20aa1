"""The folder of a Delta log, for what delta-rs does not tell: gaps, change files, past commits."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from urllib.parse import unquote

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.storage.files import entries, names_under, remove_files
from lakehouse_orchestration.storage.log_actions import (
    Action,
    Actions,
    DataFile,
    actions_in,
    actions_in_checkpoint,
    files_in,
    open_parquet,
    replay,
)
from lakehouse_orchestration.storage.object_path import Location, ObjectPath

SIDECARS = "_sidecars"
# A compacted file sums up the commits from the first of its two versions to the second. None is ever read.
_NAME = re.compile(r"(?:\d{20}\.)?(\d{20})\.(json$|crc$|compacted(?=\.json$)|checkpoint(?=\..*(?:parquet|json)$))")
_CHECKPOINT = re.compile(r"\d{20}\.checkpoint(?:\.\d{10}\.(?P<parts>\d{10})|\.[0-9a-f-]{36})?\.(?:parquet|json)")
_REQUESTS_AT_ONCE = 32


class DamagedLog(NeedsDecision):
    cause = ""


def unreadable(path: Location, cause: str) -> DamagedLog:
    mend = f"`lakehouse repair {path.parent.name}.{path.name}`"
    error = DamagedLog(
        f"The Delta log of {path} cannot be read: {cause}. Nothing was written. Run {mend} to restore it."
    )
    error.cause = cause
    return error


class LogFiles:
    """The log's folder as it was listed on first use."""

    def __init__(self, table: Location) -> None:
        self.table, self.folder = table, table / "_delta_log"

    @cached_property
    def _objects(self) -> dict[str, Location]:
        """Each comes with its size and time. A local file is only named, since a log may have millions."""
        return {each.name: each for each in entries(self.folder)} if isinstance(self.folder, ObjectPath) else {}

    @cached_property
    def _listing(self) -> list[str]:
        if isinstance(self.folder, ObjectPath):
            return list(self._objects)
        return os.listdir(self.folder) if self.folder.is_dir() else []  # noqa: PTH208

    @cached_property
    def names(self) -> dict[str, tuple[int, str]]:
        """Each file's version and kind. A sidecar has the version of the newest checkpoint that names it."""
        matches = filter(None, map(_NAME.match, sorted(self._listing)))
        names = {match.string: (int(match[1]), match[2]) for match in matches}
        for name, (version, kind) in list(names.items()) if SIDECARS in self._listing else ():
            # A checkpoint that cannot be read is reported by `damage`.
            with contextlib.suppress(FileNotFoundError, ValueError):
                sidecars = self._sidecars_of(self.file(name)) if kind == "checkpoint" else []
                names |= dict.fromkeys(sidecars, (version, "sidecar"))
        return names

    @staticmethod
    def _sidecars_of(checkpoint: Location) -> list[str]:
        paths = (action["path"] for _, action in actions_in_checkpoint(checkpoint, ["sidecar"]))
        return [f"{SIDECARS}/{unquote(path.rpartition('/')[2])}" for path in paths]

    def file(self, name: str) -> Location:
        return self._objects.get(name) or self.folder / name

    def size_of(self, names: Iterable[str]) -> int:
        """A file that has been removed since the listing counts as empty."""
        size = 0
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                listed = self._objects.get(name)
                # A Path for each of a million files would take longer than the system calls.
                size += (listed.stat() if listed else os.stat(f"{self.folder}/{name}")).st_size  # noqa: PTH116
        return size

    @cached_property
    def commits(self) -> list[int]:
        return [version for version, kind in self.names.values() if kind == "json"]

    @cached_property
    def _whole_checkpoints(self) -> dict[int, list[str]]:
        """The files of one checkpoint for each version. One whose writer died before its last part is none."""
        attempts: dict[tuple[int, str | int], list[str]] = defaultdict(list)
        for name, (version, kind) in self.names.items():
            if kind == "checkpoint" and (match := _CHECKPOINT.fullmatch(name)):
                attempts[version, int(match["parts"]) if match["parts"] else name].append(name)
        return {version: names for (version, parts), names in attempts.items() if parts in (names[0], len(names))}

    @property
    def checkpoints(self) -> list[int]:
        return list(self._whole_checkpoints)

    @property
    def last_checkpoint(self) -> Action:
        """Its `version`, and its `size` in actions, from the hint that Delta writes. Empty without that hint."""
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            hint = json.loads((self.folder / "_last_checkpoint").read_bytes())
            return {key: int(hint[key]) for key in ("version", "size")}
        return {}

    @property
    def hinted_version(self) -> int:
        """-1 without a hint. No log is trimmed past it, so a missing commit after it is one that is yet to be made."""
        return int(self.last_checkpoint.get("version", -1))

    @property
    def hinted_checkpoint(self) -> tuple[int, Location] | None:
        """Its version and its one file. The hint spares a listing of the log, unless the checkpoint has parts."""
        version = self.hinted_version
        file = self.folder / f"{version:020}.checkpoint.parquet"
        return (version, file) if version >= 0 and file.is_file() else None

    @property
    def newest(self) -> int:
        """The last version that has a file. It is several times quicker than `names`, which parses them all."""
        return int(max(name for name in self._listing if name[0].isdecimal())[:20])

    @cached_property
    def oldest(self) -> int:
        """The first version that can be read."""
        return 0 if 0 in self.commits[:1] else next(iter(self.checkpoints), 0)

    def commit_file(self, version: int) -> Location:
        name = f"{version:020}.json"
        # One commit is not worth a listing.
        return self.file(name) if "_objects" in vars(self) else self.folder / name

    def time_of(self, version: int) -> float:
        """As Delta's time travel takes it."""
        return self.commit_file(version).stat().st_mtime

    def _commit_text(self, version: int) -> bytes:
        return self.commit_file(version).read_bytes()

    def commit_texts(self, versions: Sequence[int]) -> Iterator[bytes]:
        """In order. An object store is asked for many at once, since it takes long to answer."""
        if not isinstance(self.folder, ObjectPath):
            yield from map(self._commit_text, versions)
            return
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as asking:
            for start in range(0, len(versions), 8 * _REQUESTS_AT_ONCE):
                yield from asking.map(self._commit_text, versions[start : start + 8 * _REQUESTS_AT_ONCE])

    def _parsed(self, version: int, commit: bytes) -> Actions:
        with contextlib.suppress(ValueError):
            if actions := actions_in(commit):
                return actions
        raise unreadable(self.table, f"the commit of version {version} is damaged")

    def actions(self, version: int) -> Actions:
        return self._parsed(version, self._commit_text(version))

    def actions_of(self, versions: Sequence[int]) -> Iterator[Actions]:
        return map(self._parsed, versions, self.commit_texts(versions))

    def actions_after(self, after: int, until: int) -> Iterator[Actions]:
        return self.actions_of(range(after + 1, until + 1))

    def info(self, version: int) -> Action:
        return next((action for kind, action in self.actions(version) if kind == "commitInfo"), {})

    def changes_rows(self, after: int, until: int) -> bool:
        """True too where the commits are gone."""
        try:
            commits = self.actions_after(after, until)
            return any(action.get("dataChange") for actions in commits for _, action in actions)
        except FileNotFoundError:
            return True

    def files_named_after(self, after: int, until: int, *, if_rows_change: bool = False) -> Iterator[str]:
        for actions in self.actions_after(after, until):
            if not if_rows_change or any(action.get("dataChange") for _, action in actions):
                yield from paths_named_in(self.table, actions)

    def files_at(self, version: int) -> list[DataFile]:
        live: dict[str, DataFile] = {}
        for actions in self.actions_up_to(version, ["add"]):
            replay(self.table, live, actions)
        return list(live.values())

    def actions_up_to(self, version: int, kinds: list[str]) -> Iterator[Actions]:
        """Those of these kinds in the last checkpoint, and then all those of each later commit."""
        start, parts = self.checkpoint_for(version)
        if "add" in kinds:
            parts = [*parts, *(self.folder / name for part in parts for name in self._sidecars_of(part))]
        yield [pair for part in parts for pair in actions_in_checkpoint(part, kinds)]
        yield from self.actions_after(start, version)

    def checkpoint_for(self, version: int) -> tuple[int, list[Location]]:
        """The version and the files of a checkpoint at or before `version`."""
        if (hinted := self.hinted_checkpoint) and hinted[0] <= version:
            return hinted[0], [hinted[1]]
        for start in (each for each in reversed(self.checkpoints) if each <= version):
            if parts := self.checkpoint_files(start):
                return start, parts
        return -1, []

    def checkpoint_files(self, version: int) -> list[Location]:
        """Empty if ingest has removed it since the listing, as it does with one that it has replaced."""
        parts = [self.folder / name for name in self._whole_checkpoints.get(version, ())]
        return parts if all(part.is_file() for part in parts) else []

    def start_of(self, version: int) -> int:
        """The version of the last listed checkpoint at or before it, or 0."""
        return max((each for each in self.checkpoints if each <= version), default=0)

    def damage(self, since: int = 0) -> dict[str, str]:
        """For each file that is missing or unreadable, a sentence. Only from version `since` on are files opened."""
        if not self.names:
            return {"_delta_log": "its log is missing"}
        newest, present = max(version for version, _ in self.names.values()), set(self.commits)
        found = {}
        for version in (each for each in range(self.oldest, newest + 1) if each not in present):
            # A folder is listed in no order, so of the commits made meanwhile it may show only the later.
            if isinstance(self.folder, ObjectPath) or not self.commit_file(version).is_file():
                found[self.commit_file(version).name] = f"the commit of version {version} is missing"
        # Upkeep may have trimmed the log while it was listed.
        if found and (now := LogFiles(self.table)).oldest > self.oldest:
            return now.damage(since)
        for name, (version, kind) in self.names.items():
            is_read = kind in ("json", "sidecar") or name in self._whole_checkpoints.get(version, ())
            if is_read and version >= since and not self._is_readable(name, version, kind):
                found[name] = f"the {'commit' if kind == 'json' else kind} of version {version} is damaged"
        return dict(sorted(found.items()))

    def _is_readable(self, name: str, version: int, kind: str) -> bool:
        file = self.file(name)
        try:
            return bool(actions_in(file.read_bytes()) if file.suffix == ".json" else open_parquet(file).metadata)
        except FileNotFoundError:
            # Upkeep has trimmed it meanwhile, and a sidecar's checkpoint with it.
            return kind != "sidecar" or not self.checkpoint_files(version)
        except (ValueError, OSError):
            return False

    def before(self, version: int) -> list[Location]:
        """The files that are not needed to read `version` and those after it, oldest first."""
        start = self.start_of(version)
        return [self.file(name) for name, (own, _) in self.names.items() if own < start]


def unlink_log_files(paths: list[Location]) -> None:
    """Checkpoints go first and then the oldest commit, so that a kill leaves no gap among the readable versions."""
    checkpoints = [path for path in paths if ".checkpoint" in path.name and path.parent.name != SIDECARS]
    others = sorted(set(paths) - set(checkpoints), key=lambda path: (path.name[20:] != ".json", path.name))
    for part in (checkpoints, others[:1], others[1:]):
        remove_files(part)


def paths_named_in(table: Location, actions: Actions) -> list[str]:
    return [path for file in files_in(table, actions, "add", "remove", "cdc") for path in file.paths]


def missing_files(table: Location, files: list[DataFile]) -> list[str]:
    listed = set(names_under(table, ["_delta_log"]))
    return [name for file in files for name in file.paths if name not in listed and not (table / name).is_file()]


def summary(damage: dict[str, str]) -> str:
    sentences = list(damage.values())
    return "; ".join(sentences[:3]) + (f"; and {len(sentences) - 3} more" if len(sentences) > 3 else "")
