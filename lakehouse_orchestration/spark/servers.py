"""Background processes that outlive the command that starts them."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.spark.java import cache_folder
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.processes import identify, live_process

LOOPBACK = "127.0.0.1"
_START_SECONDS = 180
_STOP_SECONDS = 20


def free_port(preferred: int = 0) -> int:
    for port in (preferred, 0):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((LOOPBACK, port))
            return int(probe.getsockname()[1])
    raise Unavailable("No free port on the loopback interface.")


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


class Server:
    """One of a project's servers, known by a record in its own folder."""

    def __init__(self, title: str, folder: Path) -> None:
        self.title = title
        self.folder = folder
        self.log = folder / "server.log"
        self._record = folder / "server.json"

    def lock(self) -> FileLock:
        """Held while the server starts or stops."""
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return FileLock(self.folder / "server.lock")

    def last_record(self) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads(self._record.read_text())
        except (FileNotFoundError, ValueError):
            return {}
        return record

    def process(self) -> psutil.Process | None:
        return live_process(self.last_record().get("process", ""))

    def running(self) -> dict[str, Any] | None:
        return self.last_record() if self.process() else None

    def choose_port(self, preferred: int) -> int:
        """A server takes seconds to bind its port, and another project's would find it free meanwhile."""
        claims = cache_folder() / "ports"
        claims.mkdir(parents=True, exist_ok=True)
        with FileLock(claims / "ports.lock"):
            claim, own = claims / str(preferred), str(self.folder)
            is_recent = claim.exists() and time.time() - claim.stat().st_mtime < _START_SECONDS
            port = free_port(0 if is_recent and claim.read_text() != own else preferred)
            if port == preferred:
                claim.write_text(own)
            return port

    def has_its_port(self) -> bool:
        with contextlib.suppress(psutil.Error):
            sockets = process.net_connections("tcp") if (process := self.process()) else []
            return any(each.laddr and each.laddr.port == self.last_record()["port"] for each in sockets)
        return False

    def start(self, command: Sequence[str], environment: Mapping[str, str], **facts: Any) -> None:
        if self.log.exists():
            self.log.replace(self.log.with_suffix(".previous.log"))
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | dict(environment),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            write_atomically(self._record, json.dumps({"process": identify(process.pid), **facts}), private=True)
        except OSError:
            # With no record it could not be stopped, and would keep the next one from its folder.
            process.kill()
            process.wait()
            raise

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if self.process() is None or time.monotonic() > deadline:
                lines = self.log.read_text(errors="replace").splitlines()
                cause = next((line for line in reversed(lines) if line and not line[0].isspace()), "")
                raise Unavailable(f"The {self.title} did not start: {cause[:300]}\nIts log is {self.log}")
            time.sleep(0.1)

    def stop(self) -> bool:
        """Stop the server and its children. False if it was not running."""
        process = self.process()
        if process is None:
            return False
        family = [process]
        with contextlib.suppress(psutil.NoSuchProcess):
            family += process.children(recursive=True)
            process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        while self.process() and time.monotonic() < deadline:
            time.sleep(0.05)
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        while self.process():
            time.sleep(0.05)
        return True
