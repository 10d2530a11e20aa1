"""Each fault returns whether it found something to hit."""

import contextlib
import datetime
import shutil
import subprocess
import sys
import time

import psutil

from chaos.site import TABLES, family, kill

_OPTIMIZE = """
import sys
from lakehouse_orchestration import connect
with connect(sys.argv[1]) as lake:
    for path in sys.argv[2:]:
        lake.spark.sql(f"OPTIMIZE delta.`{path}`")
"""


def when(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found


def has_lock_open(site, process, table):
    lock = str(site.project.storage / "_lakehouse" / "locks" / f"{table}.lock")
    with contextlib.suppress(psutil.Error):
        return any(file.path == lock for file in process.open_files())
    return False


def _writer_of(site, table):
    """A sensor's run, or a `sync`."""
    running = [*family(site.server("ui").process()), *site.commands()]
    return next((process for process in running if has_lock_open(site, process, table)), None)


def kill_run(site, rng):
    if not _writer_of(site, "sensed"):
        site.start("sync", "sensed")
    run = when(lambda: _writer_of(site, "sensed"), 40)
    time.sleep(rng.uniform(0, 3))
    return kill(run, with_children=False)


def kill_stream(site, _):
    return kill(site.stream, with_children=False)


def kill_daemon(site, _):
    return kill(site.server("ui").process())


def kill_engine(site, _):
    return kill(site.server("spark").process())


def kill_broker(site, _):
    return kill(site.server("kafka").process())


def full_disk(site, rng):
    """By a limit on file size, which needs no root: the engine's and the stream's writes fail part of the way."""
    writers, limit = [*family(site.server("spark").process())[:1], site.stream], rng.choice((0, 300, 3000))

    def set_limit(size):
        for writer in writers:
            with contextlib.suppress(psutil.Error):
                writer.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    set_limit(limit)
    time.sleep(rng.uniform(2, 5))
    set_limit(psutil.RLIM_INFINITY)
    return len(writers) > 1


def wipe_dagster_home(site, _):
    kill(site.server("ui").process())
    home = site.project.runtime / "dagster"
    was_there = home.exists()
    shutil.rmtree(home, ignore_errors=True)
    return was_there


def optimize(site, rng):
    """By `maintain`, which takes turns with ingest, or from outside with no lock at all. Either may lose."""
    table = rng.choice(list(TABLES))
    if rng.random() < 0.5:
        site.start("maintain", table)
    else:
        paths = [str(site.project.storage / layer / table) for layer in ("silver", "journal", "bronze")]
        command = [sys.executable, "-c", _OPTIMIZE, str(site.root), *paths]
        site.adopt(psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    return True


def freeze_stream(site, rng):
    with contextlib.suppress(psutil.Error):
        site.stream.suspend()
        time.sleep(rng.uniform(2, 12))
        site.stream.resume()
        return True
    return False


def change_schema(site, rng):
    """The source gains a column, and the stream is killed at about the time that it adds it."""
    site.traffic.add_column()
    time.sleep(rng.uniform(0.2, 1.5))
    return kill_stream(site, rng)


def jump_clock(site, rng):
    """The source's, by up to a year in either direction."""
    site.traffic.clock_error = datetime.timedelta(days=rng.uniform(-365, 365))
    return True


# Those that take long to get over are drawn less often.
WEIGHTS = {
    kill_run: 22,
    kill_stream: 28,
    kill_daemon: 5,
    kill_engine: 5,
    kill_broker: 6,
    full_disk: 16,
    wipe_dagster_home: 4,
    optimize: 14,
    freeze_stream: 8,
    change_schema: 6,
    jump_clock: 4,
}
