"""A disk that loses its power: of a folder, only what this process has synced is sure to be left."""

import os
import shutil
import stat
import threading


class PowerLoss(BaseException):
    pass


class Disk:
    """It notes each file's content and each folder's names as they are synced, by inode.

    The power goes at the sync with the number `fails_at`, which then does not happen.
    """

    def __init__(self, root, monkeypatch):
        self.root, self.syncs, self.fails_at, self._left = root, 0, None, None
        self._synced, self._open, self._lock = {}, {}, threading.Lock()
        monkeypatch.setattr(os, "fsync", self._sync)
        root.mkdir(exist_ok=True)
        self._sync_everything()

    def _inode(self, path):
        """It is held open, so that its number is not given to another file, and it can be read once it has no name."""
        descriptor = os.open(path, os.O_RDONLY)
        status = os.fstat(descriptor)
        if self._open.setdefault(status.st_ino, descriptor) != descriptor:
            os.close(descriptor)
        return status.st_ino

    def _state_now(self, inode):
        descriptor = self._open[inode]
        if not stat.S_ISDIR((status := os.fstat(descriptor)).st_mode):
            return os.pread(descriptor, status.st_size, 0)
        names = {}
        for name in os.listdir(descriptor):  # noqa: PTH208
            try:
                names[name] = self._inode(f"/proc/self/fd/{descriptor}/{name}")
            except FileNotFoundError:
                continue
        return names

    def _sync_everything(self):
        for descriptor in self._open.values():
            os.close(descriptor)
        self._open = {}
        self._synced = {inode: self._state_now(inode) for inode in map(self._inode, [self.root, *self.root.rglob("*")])}

    def _sync(self, descriptor):
        path = f"/proc/self/fd/{descriptor}"
        if not f"{os.path.realpath(path)}/".startswith(f"{self.root}/"):
            return
        with self._lock:
            self.syncs += 1
            if self.syncs == self.fails_at:
                self.cut_power()
            if self._left:
                raise PowerLoss
            self._synced[inode] = self._state_now(inode := self._inode(path))

    def cut_power(self):
        """What the process does while its exception unwinds no longer counts."""
        if not self._left:
            unread, self._left = list(self._open), {}
            while unread:
                if (inode := unread.pop()) not in self._left:
                    self._left[inode] = state = self._state_now(inode)
                    unread += state.values() if isinstance(state, dict) else ()

    def restart(self, rng, share_written):
        """Of the changes that were not synced, about `share_written` had reached the disk anyway, in any order."""
        self.cut_power()

        def restore(path, inode):
            latest = self._left[inode]
            if isinstance(latest, bytes):
                is_whole = rng.random() < share_written
                path.write_bytes(latest if is_whole else self._synced.get(inode, latest[: rng.choice([0, 30])]))
                status = os.fstat(self._open[inode])
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
                return
            path.mkdir()
            synced = self._synced.get(inode, {})
            for name in sorted(synced.keys() | latest.keys()):
                if child := (latest if rng.random() < share_written else synced).get(name):
                    restore(path / name, child)

        root, restored = self._inode(self.root), self.root.with_name("restored")
        restore(restored, root)
        shutil.rmtree(self.root)
        restored.rename(self.root)
        self.syncs, self.fails_at, self._left = 0, None, None
        self._sync_everything()

    def close(self):
        for descriptor in self._open.values():
            os.close(descriptor)
