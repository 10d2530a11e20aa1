"""`lakehouse sync`, killed with SIGKILL right after its commit to one layer, or while it writes there."""

import contextlib
import os
import signal
import sys
import threading

from lakehouse_orchestration.cli.main import run
from lakehouse_orchestration.storage import commits

moment, target = sys.argv[1:]
guard = commits.GuardedTable._guard


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def fatal_guard(table, spark, note):
    is_target = str(table.path).endswith(target)
    with guard(table, spark, note) as metrics:
        if is_target and moment == "during":
            threading.Timer(0.15, die).start()
        yield metrics
        if is_target:
            die()


commits.GuardedTable._guard = fatal_guard
run(["sync"])
