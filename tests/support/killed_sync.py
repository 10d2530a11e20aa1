"""`lakehouse sync`, killed with SIGKILL right after its commit to one layer, or while it writes there.

On Spark, a kill while it writes leaves the statement running.
"""

import contextlib
import os
import signal
import sys
import threading

from lakehouse_orchestration.cli.main import run
from lakehouse_orchestration.storage import commits
from lakehouse_orchestration.writers import spark

moment, target = sys.argv[1:]
stamped, commit, configured = commits.stamped, commits.commit, spark.configured
writing = [""]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def noting_the_table(log, note):
    writing[0] = str(log.path)
    return stamped(log, note)


def fatal_commit(log, *arguments, **options):
    is_target = str(log.path).endswith(target)
    if is_target and moment == "during":
        die()
    committed = commit(log, *arguments, **options)
    return die() if is_target else committed


@contextlib.contextmanager
def fatal_statement(*arguments):
    is_target = writing[0].endswith(target)
    with configured(*arguments):
        if is_target and moment == "during":
            threading.Timer(0.15, die).start()
        yield
        if is_target:
            die()


commits.stamped, commits.commit, spark.configured = noting_the_table, fatal_commit, fatal_statement
run(["sync"])
