"""Faults of the servers and of Dagster's runs. Each returns whether it found something to hit."""

import contextlib
import shutil
import subprocess
import sys
import time

import psutil

from chaos.site import family, kill
from chaos.waiting import when

_OPTIMIZE = """
import sys
from lakehouse_orchestration import connect
with connect(sys.argv[1]) as lake:
    for path in sys.argv[2:]:
        lake.spark.sql(f"OPTIMIZE delta.`{path}`")
"""


def has_lock_open(site, process, table):
    lock = str(site.project.storage / "_lakehouse" / "locks" / f"{table}.lock")
    with contextlib.suppress(psutil.Error):
        return any(file.path == lock for file in process.open_files())
    return False


def _writer_of(site, table):
    """A sensor's run, or a `sync`."""
    running = [*family(site.server("ui").process()), *site.commands()]
    return next((process for process in running if has_lock_open(site, process, table)), None)


def kill_run(site, rng, table):
    if not _writer_of(site, table):
        site.start("sync", table)
    run = when(lambda: _writer_of(site, table), 40)
    time.sleep(rng.uniform(0, 1))
    return kill(run, with_children=False)


def kill_daemon(site, *_):
    return kill(site.server("ui").process())


def kill_engine(site, *_):
    return kill(site.server("spark").process())


def kill_broker(site, *_):
    return kill(site.server("kafka").process())


def s3_outage(site, rng, _):
    site.object_store.kill()
    time.sleep(rng.uniform(0, 5))
    site.object_store.start()
    return True


def wipe_dagster_home(site, *_):
    kill(site.server("ui").process())
    home = site.project.runtime / "dagster"
    was_there = home.exists()
    shutil.rmtree(home, ignore_errors=True)
    return was_there


def optimize(site, rng, _):
    """By `maintain`, which takes turns with ingest, or from outside with no lock at all. Either may lose."""
    table = rng.choice(list(site.tables))
    if rng.random() < 0.5:
        site.start("maintain", table)
    else:
        paths = [str(site.project.storage / layer / table) for layer in ("silver", "journal", "bronze")]
        command = [sys.executable, "-c", _OPTIMIZE, str(site.root), *paths]
        site.adopt(psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=site.environment))
    return True


# Those that take long to get over are drawn less often.
ON_DISK = {
    kill_run: 16,
    kill_daemon: 3,
    kill_engine: 2,
    kill_broker: 3,
    wipe_dagster_home: 2,
    optimize: 6,
}
ON_S3 = {s3_outage: 50, kill_engine: 3, kill_broker: 5}
