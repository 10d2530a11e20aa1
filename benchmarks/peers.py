"""The product beside other pipelines, each in a process of its own, on the same records."""

import contextlib
import importlib.util
import random
import statistics
import subprocess
import sys
import time

import psutil
import pyarrow
from deltalake import DeltaTable

from benchmarks.chart import draw
from benchmarks.memory import Peak
from benchmarks.workload import COLUMNS

# Events that each pipeline gets first, since a young JVM is slow.
WARM_UP = 500_000


class Peer(contextlib.ExitStack):
    """It reads `topic count` from standard input, catches up, and prints the seconds."""

    def __init__(self, bench, name):
        super().__init__()
        self.name, self.folder = name, bench.root / name
        self.folder.mkdir(exist_ok=True)
        command = [sys.executable, "-m", f"benchmarks.{name}", bench.broker, str(self.folder)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = self.enter_context(subprocess.Popen(command, text=True, **pipes))

    def processes(self):
        return [psutil.Process(self._process.pid)]

    def catch_up(self, topic, count):
        print(topic, count, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def delta(self, topic):
        return DeltaTable(next(self.folder.glob(f"**/{topic}/_delta_log")).parent)


def rows_of(bench, table):
    rows = bench.select(table, f"SELECT {', '.join(COLUMNS)} FROM t ORDER BY id")
    return rows.cast(pyarrow.schema([(name, pyarrow.string()) for name in COLUMNS]))


def _rewritten(table):
    before = DeltaTable(table.table_uri, version=table.version() - 1)
    sizes = [
        pyarrow.table(each.get_add_actions()).select(["path", "size_bytes"]).to_pylist() for each in (before, table)
    ]
    gone = [file["size_bytes"] for file in sizes[0] if file not in sizes[1]]
    return f"{len(gone)} files, {sum(gone) / 1e6:.1f} MB"


def _race(bench, others, topic, keys, operation, ours):
    """Seconds and peak gigabytes, by pipeline."""
    bench.produce(topic, keys, operation)
    results = {}
    for label, action in ours.items():
        with Peak(bench.processes) as peak:
            results[label] = action(), peak
    for peer in others:
        with Peak(peer.processes) as peak:
            results[peer.name] = peer.catch_up(topic, len(keys)), peak
    return {label: (seconds, peak.gigabytes) for label, (seconds, peak) in results.items()}


def _show(title, races):
    print(title)
    medians = {label: statistics.median(race[label][0] for race in races) for label in races[0]}
    for label, seconds in medians.items():
        peak = max(race[label][1] for race in races)
        each = " ".join(f"{race[label][0]:.2f}" for race in races)
        speed = medians["textbook"] / seconds
        print(f"  {label:16} {seconds:5.2f} s ({each}), {speed:5.2f} times textbook, peak {peak:.1f} GB")
    return medians


def streamed(bench, name):
    """From the last record's arrival in Kafka until silver has it. The table is paused while records are produced."""
    batch, start = bench.progress(name).batch, time.perf_counter()
    bench.pause_marker(name).unlink()
    while bench.progress(name).batch == batch:
        time.sleep(0.005)
    seconds = time.perf_counter() - start
    bench.pause_marker(name).touch()
    return seconds


def peers(bench):
    rng = random.Random(1)
    names = ["textbook", "native", *(["dlt_merge"] if importlib.util.find_spec("dlt") else [])]
    with contextlib.ExitStack() as running:
        others = [running.enter_context(Peer(bench, name)) for name in names]

        def updates(topic, count, ours):
            return [_race(bench, others, topic, rng.sample(range(count), 10_000), "u", ours) for _ in range(3)]

        bench.declare("warming")
        warming = {"sync": lambda: bench.sync("warming")}
        _race(bench, others, "warming", range(WARM_UP), "c", warming)
        updates("warming", WARM_UP, warming)

        def loading(name):
            bench.declare(name)
            return _race(bench, others, name, range(1_000_000), "c", {"sync": lambda: bench.sync(name)})

        load = _show("1,000,000 events into an empty table", list(map(loading, ("first", "second", "orders"))))
        syncs = {"sync": lambda: bench.sync("orders")}
        _show("10,000 random updates into it", updates("orders", 1_000_000, syncs))
        for label, table in [("sync", bench.delta("orders")), *((peer.name, peer.delta("orders")) for peer in others)]:
            print(f"  the last merge of {label} rewrote {_rewritten(table)}")
        bench.pause_marker("orders").touch()
        with bench.streaming("orders"):
            streams = {"stream": lambda: streamed(bench, "orders")}
            by_stream = _show("The same, from produced to readable", updates("orders", 1_000_000, streams))
    expected = rows_of(bench, bench.delta("orders"))
    assert all(rows_of(bench, peer.delta("orders")).equals(expected) for peer in others)
    print("  all tables are equal")
    draw({"Load 1,000,000 changes into an empty table": load, "Stream 10,000 random updates into it": by_stream})
