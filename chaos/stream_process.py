"""`lakehouse stream` with a clock that can be set wrong.

It is forked from a server that has imported its libraries, since that takes longer than most faults do.
"""

import multiprocessing
import os
import sys
import threading
import time

import time_machine

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["lakehouse_orchestration.orchestration.stream_reports", __name__])


def start_stream(root, table, environment):
    process = _CONTEXT.Process(target=_run, args=(root, table, environment))
    process.start()
    return process


def clock_file(root, table):
    """It holds the number of seconds by which the stream's clock is wrong."""
    return root / f"{table}.clock"


def _run(root, table, environment):
    from lakehouse_orchestration.cli.main import main

    os.environ.clear()
    os.environ.update(environment)
    with (root / "stream.log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    clock = time_machine.travel(time.time(), tick=True).start()
    threading.Thread(target=_follow, args=(clock, clock_file(root, table)), daemon=True).start()
    sys.argv = ["lakehouse", "--project", str(root), "stream", table]
    main()


def _follow(clock, file):
    error = 0.0
    while True:
        wanted = float(file.read_text())
        clock.shift(wanted - error)
        error = wanted
        time.sleep(0.1)
