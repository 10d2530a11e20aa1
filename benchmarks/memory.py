"""The peak resident memory of some processes and their children."""

import contextlib
import threading

import psutil


def resident(process):
    total = 0
    with contextlib.suppress(psutil.Error):
        total = process.memory_info().rss
        for child in process.children(recursive=True):
            # A child that is about to become another program shows its parent's memory, and has only one thread.
            size = child.memory_info().rss
            total += size if child.num_threads() > 1 or child.cmdline() != child.parent().cmdline() else 0
    return total


class Peak(threading.Thread):
    """Samples inside a `with` block. `processes` is asked each time, since commands come and go."""

    def __init__(self, processes):
        super().__init__(daemon=True)
        self.gigabytes, self._processes, self._done = 0.0, processes, threading.Event()

    def run(self):
        while not self._done.wait(0.25):
            self.gigabytes = max(self.gigabytes, sum(map(resident, self._processes())) / 1e9)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self.join()
