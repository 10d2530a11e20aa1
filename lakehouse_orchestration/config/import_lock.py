"""Lets one thread at a time make a first import.

Python locks each module apart. When two threads enter a package with import cycles at different modules, it breaks
their deadlock by giving one of them a half-run module, which ends in an ImportError. Libraries import inside their
functions too, so no list of imports made before the threads start would be complete.
"""

import importlib
import os
import sys
import threading
from typing import Any

# A module that waits, while it is imported, for a thread that imports would otherwise wait for ever.
_WAIT_SECONDS = 20


def serialise_imports() -> None:
    # No public hook runs before Python takes the module's own lock, for both `import` and `import_module`.
    machinery: Any = vars(importlib)["_bootstrap"]
    find_and_load, lock = machinery._find_and_load, threading.RLock()

    def one_at_a_time(name: str, *arguments: Any) -> Any:
        if name in sys.modules:
            return find_and_load(name, *arguments)
        while not (held := lock).acquire(timeout=_WAIT_SECONDS):
            if held is lock:
                renew_lock()
        try:
            return find_and_load(name, *arguments)
        finally:
            held.release()

    def renew_lock() -> None:
        """Its holder is stuck, or was left behind by a fork."""
        nonlocal lock
        lock = threading.RLock()

    machinery._find_and_load = one_at_a_time
    os.register_at_fork(after_in_child=renew_lock)
