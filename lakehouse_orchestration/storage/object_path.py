"""A place in an object store, with as much of `pathlib.Path` as the tables' code uses."""

from __future__ import annotations

import contextlib
import fnmatch
import io
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, NamedTuple, TypeAlias

from lakehouse_orchestration.config.production import S3Settings
from lakehouse_orchestration.storage.bucket import Bucket, LostRace, bucket_at


class _Fences(threading.local):
    """Each raises once a lock of this thread is no longer sure. No object is changed before all have passed."""

    def __init__(self) -> None:
        self.checks: list[Callable[[], None]] = []

    def check(self) -> None:
        for each in self.checks:
            each()


fences = _Fences()


class ObjectStat(NamedTuple):
    st_size: int
    st_mtime: float
    e_tag: str | None

    @property
    def st_mtime_ns(self) -> int:
        # A listing has milliseconds, and a HEAD only seconds.
        return int(self.st_mtime) * 10**9


def _status(meta: Any) -> ObjectStat:
    return ObjectStat(meta["size"], meta["last_modified"].timestamp(), meta["e_tag"])


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern:
        return not parts
    if pattern[0] == "**":
        return any(_matches(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


@dataclass(frozen=True, order=True)
class ObjectPath:
    """One that comes from a listing keeps its size and time, which saves a request for each file."""

    url: str
    bucket: Bucket = field(compare=False, repr=False)
    listed: ObjectStat | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, url: str, settings: S3Settings) -> ObjectPath:
        scheme, _, rest = url.partition("://")
        name, _, key = rest.partition("/")
        bucket = bucket_at(f"{scheme}://{name}", settings)
        return cls(bucket.url, bucket) / key.strip("/")

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str | PurePosixPath | Path) -> ObjectPath:
        return self._at(str(PurePosixPath(self.key, name)))

    def _at(self, key: str, listed: ObjectStat | None = None) -> ObjectPath:
        return ObjectPath(self.bucket.url if key == "." else f"{self.bucket.url}/{key}", self.bucket, listed)

    @property
    def key(self) -> str:
        return self.url[len(self.bucket.url) + 1 :]

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return PurePosixPath(self.key).parts

    @property
    def parent(self) -> ObjectPath:
        return self._at(str(PurePosixPath(self.key).parent))

    def with_name(self, name: str) -> ObjectPath:
        return self.parent / name

    def stat(self) -> ObjectStat:
        if self.listed:
            return self.listed
        with self.bucket.asking() as store:
            return _status(store.head(self.key))

    def is_file(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return bool(self.key and self.stat())
        return False

    def is_dir(self) -> bool:
        return any(self.files())

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def _objects(self) -> Iterator[ObjectPath]:
        with self.bucket.asking() as store:
            for page in store.list(self.key or None, chunk_size=100):
                yield from (self._at(meta["path"], _status(meta)) for meta in page)

    def files(self) -> Iterator[ObjectPath]:
        """At any depth, in the order of their keys. Empty ones are left out, since folder markers look the same."""
        return (each for each in self._objects() if each.stat().st_size)

    def iterdir(self) -> Iterator[ObjectPath]:
        with self.bucket.asking() as store:
            found = store.list_with_delimiter(self.key or None)
        yield from map(self._at, found["common_prefixes"])
        yield from (self._at(meta["path"], _status(meta)) for meta in found["objects"] if meta["path"] != self.key)

    def glob(self, pattern: str) -> Iterator[ObjectPath]:
        first, _, rest = pattern.partition("/")
        if first == "**":
            wanted = pattern.split("/")
            yield from (each for each in self.files() if _matches(each.parts[len(self.parts) :], wanted))
        elif not rest:
            yield from (each for each in self.iterdir() if fnmatch.fnmatchcase(each.name, first))
        else:
            for folder in self.glob(first) if re.search(r"[*?\[]", first) else [self / first]:
                yield from folder.glob(rest)

    def read_bytes(self) -> bytes:
        with self.bucket.asking() as store:
            return bytes(store.get(self.key).bytes())

    def read_text(self) -> str:
        return self.read_bytes().decode()

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        return io.BufferedReader(_Ranges(self), 1 << 20)

    def write_bytes(self, content: bytes) -> None:
        fences.check()
        with self.bucket.asking() as store:
            store.put(self.key, content)

    def unlink(self, missing_ok: bool = True) -> None:
        fences.check()
        with contextlib.suppress(FileNotFoundError), self.bucket.asking() as store:
            store.delete(self.key)

    def remove_tree(self, sparing: ObjectPath | None = None) -> None:
        remove_objects([each for each in self._objects() if each != sparing])
        self.remove_empty_folders()

    def remove_empty_folders(self) -> None:
        for each in [each for each in self._objects() if not each.stat().st_size][::-1]:
            if not each.is_dir():
                self.bucket.remove_folder_marker(each.key)


def remove_objects(paths: Sequence[ObjectPath]) -> None:
    """They are in one bucket. S3 takes 1,000 keys in a request."""
    for start in range(0, len(paths), 1000):
        fences.check()
        try:
            with paths[0].bucket.asking() as store:
                store.delete([each.key for each in paths[start : start + 1000]])
        except FileNotFoundError:
            # Google's and Azure's stores stop at a key that is gone already.
            for each in paths[start : start + 1000]:
                each.unlink()


class _Ranges(io.RawIOBase):
    """An object that is replaced meanwhile is no longer found, so that no reader gets a mix of the two."""

    def __init__(self, path: ObjectPath) -> None:
        self._path, self._position = path, 0
        self._size, _, self._e_tag = path.stat()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = max(0, min(len(buffer), self._size - self._position))
        if length:
            wanted = {"range": (self._position, self._position + length), "if_match": self._e_tag}
            try:
                with self._path.bucket.asking() as store:
                    buffer[:length] = bytes(store.get(self._path.key, options=wanted).bytes())
            except LostRace:
                raise FileNotFoundError(f"{self._path} was replaced while it was read") from None
        self._position += length
        return length


Location: TypeAlias = Path | ObjectPath
