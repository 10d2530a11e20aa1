"""A real ext4 file system in a file, which can fill up and lose its power. Mounting it needs root."""

import contextlib
import fcntl
import os
import struct
import subprocess

from chaos.waiting import when

_BYTES = 4 << 30
# Linux's FS_IOC_SHUTDOWN with NOLOGFLUSH: nothing more reaches the disk, not even the file system's journal.
_SHUT_DOWN, _WITHOUT_FLUSH = 0x8004587D, 2


class Disk:
    def __init__(self, folder):
        self.folder, self._image = folder, folder.with_suffix(".img")

    def __enter__(self):
        self.folder.mkdir()
        with self._image.open("wb") as image:
            image.truncate(_BYTES)
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", self._image], check=True)
        self.mount()
        return self

    def __exit__(self, failure, *_):
        """After a failure it stays mounted, to be looked at."""
        if not failure:
            self.unmount()

    def mount(self):
        # By default ext4 syncs its journal every 5 s, and a renamed file by itself. Both would hide a missing sync.
        subprocess.run(["mount", "-o", "loop,commit=600,noauto_da_alloc", self._image, self.folder], check=True)

    def unmount(self):
        """A killed process lets go of its files a moment later."""
        command = ["umount", "--quiet", self.folder]
        assert when(lambda: subprocess.run(command, capture_output=True, check=False).returncode == 0, 60)

    def cut_power(self):
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, _SHUT_DOWN, struct.pack("I", _WITHOUT_FLUSH))
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def full(self):
        filler = self.folder / "filler"
        with filler.open("wb") as file, contextlib.suppress(OSError):
            # It keeps what it could get when it fails.
            os.posix_fallocate(file.fileno(), 0, _BYTES)
        try:
            yield
        finally:
            filler.unlink()
