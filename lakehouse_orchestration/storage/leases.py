"""A lock in an object store: one object, changed only by conditional writes, that its holder keeps renewing.

A rival takes it once it has seen it unchanged for `SECONDS` on its own clock, so clocks need not agree. The holder
stops writing well before that. Should it be frozen in between, Delta's guarded commits still refuse it.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable, UsageError
from lakehouse_orchestration.storage.bucket import Bucket, LostRace
from lakehouse_orchestration.storage.object_path import ObjectPath, fences
from lakehouse_orchestration.storage.processes import identify, live_process

SECONDS = 30.0
_POLL_SECONDS = 0.25
_proven: set[Bucket] = set()
# The holders in this process that are done, but could not reach the store to say so.
_abandoned: set[str] = set()


@cache
def _machine() -> str | None:
    """The same for two processes only if they can see each other. Containers may share a host name."""
    with contextlib.suppress(OSError):
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {Path('/proc/self/ns/pid').readlink()}"
    return None


def _version_of(answer: Any) -> dict[str, str]:
    """Google's store compares the version, and the others the ETag."""
    return {key: answer[key] for key in ("e_tag", "version") if answer[key]}


@dataclass(frozen=True)
class _Seen:
    record: dict[str, Any]
    version: dict[str, str]
    written_at: float

    @property
    def is_free(self) -> bool:
        if not self.record.get("holder") or self.record["holder"] in _abandoned:
            return True
        return self.record["machine"] == (_machine() or "") and not live_process(self.record["process"])


class Lease:
    def __init__(self, path: ObjectPath) -> None:
        self.path, self._holder = path, uuid.uuid4().hex
        self._wanted = path.with_name(f"{path.name}.wanted")
        self._session, self._version = "", dict[str, str]()
        self._renewed = (0.0, 0.0)
        self._ending, self._renewing = threading.Event(), threading.Lock()
        self._fences = fences.checks

    def _read(self) -> _Seen | None:
        with contextlib.suppress(FileNotFoundError), self.path.bucket.asking() as store:
            answer = store.get(self.path.key)
            meta, record = answer.meta, {}
            with contextlib.suppress(ValueError):
                record = json.loads(bytes(answer.bytes()))
            return _Seen(record, _version_of(meta), meta["last_modified"].timestamp())
        return None

    def _write(self, over: dict[str, str] | None, *, holds: bool = True) -> bool:
        record = {"holder": self._holder if holds else None, "session": self._session, "host": socket.gethostname()}
        # An ETag may be a hash of the content, so no two writes may be alike.
        record |= {"machine": _machine(), "process": identify(os.getpid()), "write": uuid.uuid4().hex}
        started = time.monotonic(), time.time()
        try:
            with self.path.bucket.asking() as store:
                answer = store.put(self.path.key, json.dumps(record).encode(), mode=over or "create")
            self._version = _version_of(answer)
        except (LostRace, FileNotFoundError):
            # An earlier try may have landed, with its answer lost.
            seen = self._read()
            if seen is None or seen.record.get("holder") != self._holder:
                return False
            self._version = seen.version
            if seen.record != record:
                return self._write(seen.version, holds=holds)
        self._renewed = started
        return True

    def is_held(self) -> bool:
        """A guess from one look. If this machine's clock is wrong it says no, and `acquire` then finds out."""
        seen = self._read()
        return seen is not None and not seen.is_free and abs(time.time() - seen.written_at) < 2 * SECONDS

    def acquire(self, session: str, *, waits: bool, seconds: float = -1) -> str | None:
        """The session that the last holder left running, or ''. None if a living holder outlasts the wait."""
        deadline = time.monotonic() + seconds if seconds >= 0 else float("inf")
        self._session, watched, since = session, None, time.monotonic()
        self._prove_store()
        self._give_way()
        while True:
            seen = self._read()
            if seen and seen.version != watched:
                if watched and (not waits or time.monotonic() > deadline) and not seen.is_free:
                    return None
                watched, since = seen.version, time.monotonic()
            if seen is None or seen.is_free or time.monotonic() - since > SECONDS:
                if self._write(seen.version if seen else None):
                    break
            elif waits and not self._wanted.is_file():
                self._wanted.write_bytes(self._holder.encode())
            time.sleep(_POLL_SECONDS)
        self._fences.append(self.check)
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        return str(seen.record.get("session", "")) if seen else ""

    def _give_way(self) -> None:
        """Else a stream, which takes its lock again at once, would keep upkeep waiting for ever."""
        if self._wanted.is_file():
            self._wanted.unlink()
            time.sleep(3 * _POLL_SECONDS + 2 * self.path.bucket.write_interval)

    def _prove_store(self) -> None:
        """Some S3-compatible stores ignore the conditions, and say that they wrote."""
        bucket = self.path.bucket
        if bucket in _proven:
            return
        probe = self.path.with_name(f"probe.{self._holder}")
        probe.write_bytes(b"first")
        try:
            for condition in ("create", {"e_tag": '"0"', "version": "1"}):
                with contextlib.suppress(LostRace), bucket.asking() as store:
                    store.put(probe.key, b"second", mode=condition)
            if probe.read_bytes() != b"first":
                raise UsageError(
                    f"{bucket.url} ignores conditional writes, so two writers could both hold a table and lose "
                    "commits. Use a store that honours If-None-Match and If-Match."
                )
        finally:
            probe.unlink()
        _proven.add(bucket)

    def _keep_renewing(self) -> None:
        while not self._ending.wait(SECONDS / 6):
            with self._renewing, contextlib.suppress(LakehouseError):
                if not self._ending.is_set() and not self._write(self._version):
                    self._renewed = (0.0, 0.0)
                    return

    def check(self) -> None:
        # The monotonic clock stands still while a machine sleeps.
        if max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1]) > SECONDS * 2 / 3:
            raise Unavailable(f"The lock {self.path} could not be renewed. Nothing is lost: run it again.")

    def release(self, *, leaves_session: bool) -> None:
        self._ending.set()
        self._fences.remove(self.check)
        self._session = self._session if leaves_session else ""
        with self._renewing:
            try:
                self._write(self._version, holds=False)
            except LakehouseError:
                # For other processes it expires.
                _abandoned.add(self._holder)
