"""Tells whether a process that left its name somewhere is still alive."""

from __future__ import annotations

import contextlib

import psutil


def identify(pid: int) -> str:
    """A process's identity. Its start time is part of it, since process ids are used again."""
    return f"{pid}-{round(psutil.Process(pid).create_time() - psutil.boot_time())}"


def live_process(identity: str) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error, ValueError):
        pid, started = map(int, identity.split("-"))
        process = psutil.Process(pid)
        same = abs(process.create_time() - psutil.boot_time() - started) <= 2
        if same and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
